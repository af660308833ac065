//! A small root file system, assembled from programs of the host.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tar::{Builder, EntryType, Header};

use crate::run::Run;
use crate::{files, tools};

enum Entry {
    Dir { mode: u32 },
    File(Vec<u8>),
    Link(PathBuf),
}

/// Entries by relative path, which sorts each folder before its contents.
#[derive(Default)]
pub(crate) struct Rootfs(BTreeMap<PathBuf, Entry>);

impl Rootfs {
    /// Busybox, with a link in `/bin` for each applet.
    pub(crate) fn busybox() -> Result<Self> {
        tools::require(&[("busybox", "busybox-static")])?;
        let busybox = which::which("busybox")?;
        let mut rootfs = Self::default();
        for applet in Command::new(&busybox).arg("--list").read()?.lines() {
            rootfs.add(&format!("bin/{applet}"), Entry::Link("busybox".into()));
        }
        rootfs.add_program("bin/busybox", &busybox)?;
        rootfs.add("tmp", Entry::Dir { mode: 0o1777 });
        Ok(rootfs)
    }

    /// Adds the host's `program` at `path`, with the shared libraries that it loads.
    pub(crate) fn add_program(&mut self, path: &str, program: &Path) -> Result<()> {
        self.add(path, Entry::File(files::read(program)?));
        // `ldd` fails on a static program, which is no failure here.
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
        for library in listing
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            self.add(library, Entry::File(files::read(Path::new(library))?));
        }
        Ok(())
    }

    fn add(&mut self, path: &str, entry: Entry) {
        let path = Path::new(path.trim_start_matches('/'));
        for parent in path
            .ancestors()
            .skip(1)
            .filter(|parent| !parent.as_os_str().is_empty())
        {
            self.0
                .entry(parent.to_owned())
                .or_insert(Entry::Dir { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), entry);
    }

    pub(crate) fn to_tar(&self) -> Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            match entry {
                Entry::Dir { mode } => tar.append_data(
                    &mut header(EntryType::Directory, *mode, 0),
                    path,
                    io::empty(),
                ),
                Entry::File(data) => {
                    let mut header = header(EntryType::Regular, 0o755, data.len());
                    tar.append_data(&mut header, path, data.as_slice())
                }
                Entry::Link(to) => {
                    tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, to)
                }
            }?;
        }
        Ok(tar.into_inner()?)
    }
}

/// Owned by root and undated, so that the same contents give the same digest.
pub(super) fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
