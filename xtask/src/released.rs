//! Earlier releases, built from the repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::build_as_for_tests;
use crate::files::{self, workspace};
use crate::run::Run;

/// The commit of the first release.
pub const FIRST: &str = "25d6c97";
/// The commit of the second release.
pub const SECOND: &str = "2865e21";

/// A folder with the `plimsoll` and the `deploy/` of the release at `commit`.
pub fn build(commit: &str) -> Result<PathBuf> {
    files::cached(&format!("released-{commit}"), |dir| {
        eprintln!("Building the release {commit}");
        let target = dir.join("target");
        copy_dependencies(&files::target().join("debug"), &target.join("debug"))?;
        unpack(commit, dir)?;

        build_as_for_tests(&["--locked", "--bin=plimsoll"])
            .current_dir(dir)
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_INCREMENTAL", "0")
            .run()?;
        files::copy(&target.join("debug/plimsoll"), &dir.join("plimsoll"))?;
        files::remove_dir(&target)
    })
}

fn unpack(commit: &str, dir: &Path) -> Result<()> {
    let path = dir.join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(workspace())
        .args(["archive", commit, "--output"])
        .arg(&path);
    git.read()
        .context("the clone lacks the release; run `git fetch --unshallow`")?;

    let contents = files::read(&path)?;
    let mut archive = tar::Archive::new(contents.as_slice());
    // With the commit's old date, Cargo would take the checkout's crates for the release's.
    archive.set_preserve_mtime(false);
    archive
        .unpack(dir)
        .with_context(|| format!("cannot unpack {}", path.display()))
}

/// Copies the libraries that Cargo has compiled, so that it builds only those that differ.
/// Sharing the folder instead would overwrite the checkout's own crates, which have the same names.
fn copy_dependencies(from: &Path, to: &Path) -> Result<()> {
    if !from.join("deps").exists() {
        return Ok(());
    }
    let mut paths = vec![PathBuf::from(".fingerprint"), PathBuf::from("build")];
    for entry in from.join("deps").read_dir()? {
        let path = Path::new("deps").join(entry?.file_name());
        let extension = path.extension().unwrap_or_default();
        if ["d", "rlib", "rmeta", "so"]
            .iter()
            .any(|wanted| extension == *wanted)
        {
            paths.push(path);
        }
    }

    files::create_dir(to)?;
    // Cargo judges what is fresh by the files' times, which `--archive` keeps.
    Command::new("cp")
        .args([
            "--archive",
            "--parents",
            "--reflink=auto",
            "--target-directory",
        ])
        .arg(to)
        .args(paths)
        .current_dir(from)
        .run()
}
