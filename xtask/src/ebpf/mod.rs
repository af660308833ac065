//! `cargo xtask build-ebpf`: builds the kernel programs into the objects that the agent embeds.
//!
//! The objects are committed, so that the agent builds with stable Rust alone. A checksum beside
//! them shows whether the sources have changed since.

mod checksum;
mod compile;
mod objects;
mod toolchain;

use anyhow::{Result, ensure};

pub(crate) use self::compile::allow_build_std;
use self::compile::compile;
use self::objects::{OBJECTS, Object};
use crate::files::{self, workspace};
use crate::run::Run;

/// Rebuilds the committed objects and their checksum.
pub fn build() -> Result<()> {
    // The sources are hashed first, so that an edit made during the build leaves the objects stale.
    let source_hashes = checksum::hash_sources(workspace())?;

    for Object { binary, path } in OBJECTS {
        let contents = compile(binary)?;
        files::write(&workspace().join(path), &contents)?;
        eprintln!("Wrote {path} ({} bytes)", contents.len());
    }

    checksum::write(workspace(), &source_hashes)
}

/// Fails if the sources changed after the committed objects were built. Nothing is compiled.
pub(crate) fn check_fresh() -> Result<()> {
    checksum::verify(workspace())
}

/// Fails unless a new build gives the committed objects, byte for byte.
pub fn check_reproduces() -> Result<()> {
    check_fresh()?;

    for Object { binary, path } in OBJECTS {
        let rebuilt = compile(binary)?;
        let committed = files::read(&workspace().join(path))?;
        ensure!(
            rebuilt == committed,
            "this toolchain builds a different {path}: run `cargo xtask build-ebpf`"
        );
    }
    Ok(())
}

/// Runs Clippy on the kernel programs.
pub(crate) fn lint() -> Result<()> {
    compile::cargo_for_bpf("clippy")?
        .args(["--", "-D", "warnings"])
        .run()
}

/// Builds the probes that the benchmark compares Plimsoll's with, and returns their object.
pub(crate) fn baselines() -> Result<Vec<u8>> {
    compile("baselines")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_object_is_fresh() {
        super::check_fresh().unwrap();
    }
}
