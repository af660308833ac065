//! A small root file system, assembled in memory from programs of the host.
//!
//! Both the container images and the initramfs of the lab's guests are made of one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tar::{Builder, EntryType, Header};

use crate::run::Run;
use crate::{files, tools};

/// What lies at one path of the file system.
enum Entry {
    Directory { mode: u32 },
    Executable { contents: Vec<u8> },
    Symlink { target: PathBuf },
}

/// A root file system in which everything belongs to root.
#[derive(Default)]
pub(crate) struct Rootfs {
    /// The entries by relative path. That order puts each folder before its contents.
    entries: BTreeMap<PathBuf, Entry>,
}

impl Rootfs {
    /// Returns a file system with busybox, a link in `/bin` for each of its applets, and `/tmp`.
    pub(crate) fn busybox() -> Result<Self> {
        tools::require(&[("busybox", "busybox-static")])?;
        let busybox = which::which("busybox")?;
        let applets = Command::new(&busybox).arg("--list").read()?;

        let mut rootfs = Self::default();
        for applet in applets.lines() {
            let target = PathBuf::from("busybox");
            rootfs.insert(&format!("bin/{applet}"), Entry::Symlink { target });
        }
        rootfs.add_program("bin/busybox", &busybox)?;
        rootfs.insert("tmp", Entry::Directory { mode: 0o1777 });
        Ok(rootfs)
    }

    /// Adds the host's `program` at `path`. The shared libraries that it loads are added too, at
    /// the paths that they have on the host.
    pub(crate) fn add_program(&mut self, path: &str, program: &Path) -> Result<()> {
        let contents = files::read(program)?;
        self.insert(path, Entry::Executable { contents });

        for library in shared_libraries(program)? {
            let contents = files::read(Path::new(&library))?;
            self.insert(&library, Entry::Executable { contents });
        }
        Ok(())
    }

    /// Puts `entry` at `path` in place of any earlier one, and adds the folders above it.
    fn insert(&mut self, path: &str, entry: Entry) {
        let path = Path::new(path.trim_start_matches('/'));

        for parent in path.ancestors().skip(1) {
            let is_root = parent.as_os_str().is_empty();
            if !is_root {
                self.entries
                    .entry(parent.to_owned())
                    .or_insert(Entry::Directory { mode: 0o755 });
            }
        }
        self.entries.insert(path.to_owned(), entry);
    }

    /// Returns the file system as an uncompressed tar archive.
    pub(crate) fn to_tar(&self) -> Result<Vec<u8>> {
        let mut archive = Builder::new(Vec::new());
        for (path, entry) in &self.entries {
            match entry {
                Entry::Directory { mode } => {
                    let mut header = tar_header(EntryType::Directory, *mode, 0);
                    archive.append_data(&mut header, path, io::empty())?;
                }
                Entry::Executable { contents } => {
                    let mut header = tar_header(EntryType::Regular, 0o755, contents.len());
                    archive.append_data(&mut header, path, contents.as_slice())?;
                }
                Entry::Symlink { target } => {
                    let mut header = tar_header(EntryType::Symlink, 0o777, 0);
                    archive.append_link(&mut header, path, target)?;
                }
            }
        }
        Ok(archive.into_inner()?)
    }
}

/// Returns the absolute paths of the shared libraries that `program` loads.
fn shared_libraries(program: &Path) -> Result<Vec<String>> {
    // The exit status is ignored, because `ldd` fails on a static program.
    let output = Command::new("ldd")
        .arg(program)
        .output()
        .context("cannot start `ldd`")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(
        !listing.contains("not found"),
        "{} lacks a library:\n{listing}",
        program.display()
    );

    let paths = listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    Ok(paths.map(String::from).collect())
}

/// Returns a header that is owned by root and undated, so that the same contents always give the
/// same digest.
pub(super) fn tar_header(entry_type: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(entry_type);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
