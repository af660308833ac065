//! Ties the committed object to the sources that it was built from, with no BPF toolchain.

use std::path::Path;

use anyhow::{Result, ensure};

use super::OBJECTS;
use crate::digest::sha256;
use crate::files;

const STAMP: &str = "agent/node/ebpf/sources.sha256";

/// A listing of the hash and path of every source file.
pub(super) fn sources(root: &Path) -> Result<String> {
    let mut listing = String::new();
    for package in ["common", "ebpf"] {
        for (path, contents) in files::read_tree(&root.join(package))? {
            if path
                .extension()
                .is_some_and(|extension| extension == "rs" || extension == "toml")
            {
                listing += &format!("{}  {package}/{}\n", sha256(contents), path.display());
            }
        }
    }
    Ok(listing)
}

fn stamp(root: &Path, sources: &str) -> Result<String> {
    let objects = OBJECTS
        .iter()
        .map(|(_, path)| Ok(sha256(files::read(&root.join(path))?)));
    Ok(sha256(format!("{sources}{}", objects.collect::<Result<String>>()?)) + "\n")
}

pub(super) fn write(root: &Path, sources: &str) -> Result<()> {
    files::write(&root.join(STAMP), stamp(root, sources)?)
}

pub(super) fn check(root: &Path) -> Result<()> {
    ensure!(
        files::read(&root.join(STAMP))? == stamp(root, &sources(root)?)?.as_bytes(),
        "agent/node/ebpf was not built from what is in ebpf/ and common/: run `cargo xtask build-ebpf`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_added_source_or_another_object_is_stale() {
        let [main, trace] = OBJECTS.map(|it| it.1);
        for changed in [
            "ebpf/src/main.rs",
            "ebpf/src/new.rs",
            "common/Cargo.toml",
            main,
            trace,
        ] {
            let dir = tempfile::tempdir().unwrap();
            let root = dir.path();
            for path in ["ebpf/src/main.rs", "common/Cargo.toml", main, trace] {
                files::write(&root.join(path), "before").unwrap();
            }
            write(root, &sources(root).unwrap()).unwrap();
            check(root).unwrap();

            files::write(&root.join(changed), "after").unwrap();
            assert!(check(root).is_err(), "{changed}");
        }
    }
}
