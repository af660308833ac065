//! The guest's disk: Debian with systemd, containerd and kubelet. Settings come at boot.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::digest::sha256;
use crate::files;
use crate::run::Run;

const SUITE: &str = "bookworm";
const SIZE: &str = "8G";
const RECIPE: [&str; 4] = [
    "--variant=minbase",
    "--include=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iproute2,\
     openssh-server,bpftool,busybox-static",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    // This links only the applets that Debian has no program for.
    r#"--customize-hook=chroot "$1" busybox --install -s /usr/bin"#,
];

/// The disk image, built on first use with the kubelet in `kubernetes`.
pub(super) fn image(kubernetes: &Path, version: &str) -> Result<PathBuf> {
    let key = sha256(format!("{SUITE} {SIZE} {RECIPE:?} {version}"));
    let dir = files::cached(&format!("disk-{key:.12}"), |dir| build(dir, kubernetes))?;
    Ok(dir.join("disk.img"))
}

fn build(dir: &Path, kubernetes: &Path) -> Result<()> {
    eprintln!("Building the guest's disk");
    let root = dir.join("root");
    // Unshared, the mounts in the new root go with the process, even if it is killed.
    Command::new("unshare")
        .args(["--mount", "mmdebstrap"])
        .args(RECIPE)
        .args(
            host_download_settings()?
                .lines()
                .map(|setting| format!("--aptopt={setting}")),
        )
        .arg(SUITE)
        .arg(&root)
        .read()?;
    files::copy(&kubernetes.join("kubelet"), &root.join("usr/bin/kubelet"))?;
    Command::new("mkfs.ext4")
        .args(["-q", "-O", "^has_journal", "-E", "lazy_itable_init=0", "-d"])
        .args([&root, &dir.join("disk.img")])
        .arg(SIZE)
        .read()?;
    files::remove_dir(&root)
}

/// mmdebstrap ignores the host's apt settings, yet may need these to reach the same mirror.
fn host_download_settings() -> Result<String> {
    let keys = [
        "Acquire::http::Proxy",
        "Acquire::Check-Valid-Until",
        "Acquire::Check-Date",
    ];
    Command::new("apt-config").arg("dump").args(keys).read()
}
