//! Container images, made with no container daemon.

mod archive;
mod rootfs;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::run::Run;
use crate::{cargo, files, tools};
pub(crate) use rootfs::Rootfs;

/// Builds the agent with Cargo's `profile`, and returns the archive of its image.
pub fn build(profile: &str) -> Result<PathBuf> {
    let path = files::target().join("image/plimsoll.tar");
    write_plimsoll(&cargo::build_agent(profile)?, &path)?;
    Ok(path)
}

/// Writes the archive of `localhost/plimsoll`, with this binary.
pub(crate) fn write_plimsoll(binary: &Path, path: &Path) -> Result<()> {
    tools::require(&[("strip", "binutils")])?;
    let scratch = tempfile::tempdir()?;
    let stripped = scratch.path().join("plimsoll");
    Command::new("strip")
        .arg("-o")
        .arg(&stripped)
        .arg(binary)
        .read()?;

    let mut rootfs = Rootfs::default();
    rootfs.add_program("usr/bin/plimsoll", &stripped)?;
    let process = json!({ "Entrypoint": ["/usr/bin/plimsoll"] });
    archive::write(
        path,
        concat!("localhost/plimsoll:", env!("CARGO_PKG_VERSION")),
        &rootfs,
        process,
    )
}

/// Writes `busybox.tar`, for workloads, and `pause.tar`, for pod sandboxes, into `dir`.
pub(crate) fn write_lab_images(dir: &Path) -> Result<()> {
    let rootfs = Rootfs::busybox()?;
    for (name, command) in [
        ("busybox", json!(["sh"])),
        ("pause", json!(["sleep", "inf"])),
    ] {
        let (path, tag) = (
            dir.join(format!("{name}.tar")),
            format!("localhost/{name}:latest"),
        );
        archive::write(&path, &tag, &rootfs, json!({ "Cmd": command }))?;
    }
    Ok(())
}
