//! The first release, built from the repository's history.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

const COMMIT: &str = "25d6c97";

/// A folder with its `plimsoll` and its `deploy/`.
pub fn build() -> Result<PathBuf> {
    files::cached(&format!("released-{COMMIT}"), |dir| {
        let archive = dir.join("source.tar");
        let mut git = Command::new("git");
        git.current_dir(workspace()).args(["archive", COMMIT, "--output"]).arg(&archive);
        git.read().context("the clone lacks the release; run `git fetch --unshallow`")?;
        tar::Archive::new(files::read(&archive)?.as_slice()).unpack(dir)?;
        let target = dir.join("target");
        cargo(&["build", "--locked", "--package=plimsoll"])
            .current_dir(dir)
            .env("CARGO_TARGET_DIR", &target)
            .run()?;
        files::copy(&target.join("debug/plimsoll"), &dir.join("plimsoll"))?;
        files::remove_dir(&target)
    })
}
