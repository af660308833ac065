//! Generates the CRDs in `deploy/` from the agent's types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

const CRDS: &str = "deploy/crds";

/// Replaces the committed CRDs.
pub fn write() -> Result<()> {
    let generated = generate()?;
    let dir = workspace().join(CRDS);
    files::remove_dir(&dir)?;
    generated.iter().try_for_each(|(path, contents)| files::write(&dir.join(path), contents))
}

/// Fails if a committed CRD is stale, missing or left over.
pub fn check() -> Result<()> {
    let (generated, committed) = (generate()?, files::read_tree(&workspace().join(CRDS))?);
    let paths = generated.keys().chain(committed.keys());
    let stale: BTreeSet<_> =
        paths.filter(|path| generated.get(*path) != committed.get(*path)).collect();
    ensure!(stale.is_empty(), "stale in {CRDS}: {stale:?}: run `cargo xtask manifests`");
    Ok(())
}

fn generate() -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let dir = tempfile::tempdir()?;
    Command::new(cargo::build_agent("dev")?).args(["crds", "--out"]).arg(dir.path()).read()?;
    files::read_tree(dir.path())
}
