//! A checksum that ties the committed eBPF objects to the sources that they were built from.
//!
//! The checksum covers both the sources and the objects. Verifying it needs no BPF toolchain, so
//! an ordinary unit test can tell that the objects are stale.

use std::path::Path;

use anyhow::{Result, ensure};

use super::objects::OBJECTS;
use crate::digest::sha256;
use crate::files;

const CHECKSUM_FILE: &str = "agent/node/ebpf/sources.sha256";
/// The folders of the packages that are compiled into the objects.
const SOURCE_DIRS: [&str; 2] = ["common", "ebpf"];

/// Returns a line with the hash and the path of each source file in the checkout at `root`.
pub(super) fn hash_sources(root: &Path) -> Result<String> {
    let mut source_hashes = String::new();
    for dir in SOURCE_DIRS {
        for (path, contents) in files::read_tree(&root.join(dir))? {
            if is_source_file(&path) {
                source_hashes += &format!("{}  {dir}/{}\n", sha256(contents), path.display());
            }
        }
    }
    Ok(source_hashes)
}

fn is_source_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "rs" || extension == "toml")
}

/// Records that the present objects were built from the sources with these hashes.
pub(super) fn write(root: &Path, source_hashes: &str) -> Result<()> {
    files::write(&root.join(CHECKSUM_FILE), compute(root, source_hashes)?)
}

/// Fails if a source or an object has changed since [`write()`].
pub(super) fn verify(root: &Path) -> Result<()> {
    let recorded = files::read(&root.join(CHECKSUM_FILE))?;
    let current = compute(root, &hash_sources(root)?)?;

    ensure!(
        recorded == current.as_bytes(),
        "agent/node/ebpf was not built from what is in ebpf/ and common/: \
         run `cargo xtask build-ebpf`"
    );
    Ok(())
}

/// Returns the contents of the checksum file: one hash over those of the sources and the objects.
fn compute(root: &Path, source_hashes: &str) -> Result<String> {
    let mut all_hashes = source_hashes.to_owned();
    for object in OBJECTS {
        let contents = files::read(&root.join(object.path))?;
        all_hashes += &sha256(contents);
    }
    Ok(sha256(all_hashes) + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_source_a_new_source_or_a_changed_object_fails_verification() {
        let [main_object, trace_object] = OBJECTS.map(|object| object.path);
        let existing_files = [
            "ebpf/src/main.rs",
            "common/Cargo.toml",
            main_object,
            trace_object,
        ];
        let new_file = "ebpf/src/new.rs";

        for changed_file in existing_files.into_iter().chain([new_file]) {
            let checkout = tempfile::tempdir().unwrap();
            let root = checkout.path();
            for path in existing_files {
                files::write(&root.join(path), "before").unwrap();
            }
            write(root, &hash_sources(root).unwrap()).unwrap();
            verify(root).unwrap();

            files::write(&root.join(changed_file), "after").unwrap();

            assert!(verify(root).is_err(), "{changed_file}");
        }
    }
}
