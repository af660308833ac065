//! `cargo xtask image`: container images, written as archives with no container daemon.
//!
//! Each image has one layer, assembled from programs of the host. The lab imports them into its
//! guests. A release is built by the `Dockerfile` instead.

mod archive;
mod rootfs;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

pub(crate) use self::rootfs::Rootfs;
use crate::run::Run;
use crate::{cargo, files, tools};

const PLIMSOLL_IMAGE: &str = concat!("localhost/plimsoll:", env!("CARGO_PKG_VERSION"));

/// Builds the agent with Cargo's `profile`, and returns the path of its image's archive.
pub fn build(profile: &str) -> Result<PathBuf> {
    let binary = cargo::build_agent(profile)?;
    let archive_path = files::target().join("image/plimsoll.tar");
    write_plimsoll(&binary, &archive_path)?;
    Ok(archive_path)
}

/// Writes the archive of `localhost/plimsoll`, with a stripped copy of `binary` as its entry point.
pub(crate) fn write_plimsoll(binary: &Path, archive_path: &Path) -> Result<()> {
    tools::require(&[("strip", "binutils")])?;
    let scratch = tempfile::tempdir()?;
    let stripped = scratch.path().join("plimsoll");
    Command::new("strip")
        .arg("-o")
        .arg(&stripped)
        .arg(binary)
        .run_quietly()?;

    let mut rootfs = Rootfs::default();
    rootfs.add_program("usr/bin/plimsoll", &stripped)?;

    let run_config = json!({ "Entrypoint": ["/usr/bin/plimsoll"] });
    archive::write(archive_path, PLIMSOLL_IMAGE, &rootfs, run_config)
}

/// Writes `busybox.tar`, for workloads, and `pause.tar`, for pod sandboxes, into `dir`.
pub(crate) fn write_lab_images(dir: &Path) -> Result<()> {
    let rootfs = Rootfs::busybox()?;
    let write_image = |name: &str, command: &[&str]| {
        let archive_path = dir.join(format!("{name}.tar"));
        let image = format!("localhost/{name}:latest");
        archive::write(&archive_path, &image, &rootfs, json!({ "Cmd": command }))
    };

    write_image("busybox", &["sh"])?;
    write_image("pause", &["sleep", "inf"])
}
