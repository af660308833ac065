//! Earlier releases of Plimsoll, built from the repository's history for the upgrade tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::cargo::build_with_test_features;
use crate::files::{self, workspace};
use crate::run::Run;

/// The commit of the first release.
pub const FIRST: &str = "25d6c97";
/// The commit of the second release.
pub const SECOND: &str = "2865e21";

/// The extensions of compiled libraries and their dependency lists in Cargo's `deps` folder.
const LIBRARY_EXTENSIONS: [&str; 4] = ["d", "rlib", "rmeta", "so"];

/// Returns a folder with the `plimsoll` binary and the `deploy/` of the release at `commit`.
/// The release is built on first use, and then cached.
pub fn build(commit: &str) -> Result<PathBuf> {
    cache::get_or_fill(&format!("released-{commit}"), |dir| build_in(dir, commit))
}

fn build_in(dir: &Path, commit: &str) -> Result<()> {
    eprintln!("Building the release {commit}");
    let target_dir = dir.join("target");
    copy_compiled_dependencies(&files::target().join("debug"), &target_dir.join("debug"))?;
    unpack_source(commit, dir)?;

    build_with_test_features(&["--locked", "--bin=plimsoll"])
        .current_dir(dir)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_INCREMENTAL", "0")
        .run()?;

    files::copy(&target_dir.join("debug/plimsoll"), &dir.join("plimsoll"))?;
    files::remove_dir(&target_dir)
}

/// Writes the files of `commit` into `dir`.
fn unpack_source(commit: &str, dir: &Path) -> Result<()> {
    let archive_path = dir.join("source.tar");
    Command::new("git")
        .current_dir(workspace())
        .args(["archive", commit, "--output"])
        .arg(&archive_path)
        .run_quietly()
        .context("the clone lacks the release; run `git fetch --unshallow`")?;

    let contents = files::read(&archive_path)?;
    let mut archive = tar::Archive::new(contents.as_slice());
    // If the sources kept the commit's old date, Cargo would mistake the copies of the checkout's
    // own crates for fresh builds of the release's.
    archive.set_preserve_mtime(false);
    archive
        .unpack(dir)
        .with_context(|| format!("cannot unpack {}", archive_path.display()))
}

/// Copies the libraries that Cargo has compiled, so that it builds only those that differ.
/// Sharing the folder instead would overwrite the checkout's own crates, which have the same names.
fn copy_compiled_dependencies(from: &Path, to: &Path) -> Result<()> {
    let deps_dir = from.join("deps");
    if !deps_dir.exists() {
        return Ok(());
    }

    let mut relative_paths = vec![PathBuf::from(".fingerprint"), PathBuf::from("build")];
    for entry in deps_dir.read_dir()? {
        let path = Path::new("deps").join(entry?.file_name());
        if is_library_file(&path) {
            relative_paths.push(path);
        }
    }

    files::create_dir(to)?;
    // Cargo decides what is fresh by the files' times, which `--archive` keeps.
    Command::new("cp")
        .args(["--archive", "--parents", "--reflink=auto"])
        .arg("--target-directory")
        .arg(to)
        .args(relative_paths)
        .current_dir(from)
        .run()
}

fn is_library_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    LIBRARY_EXTENSIONS.iter().any(|wanted| extension == *wanted)
}
