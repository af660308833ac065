//! The disk image that the lab's guests boot from: Debian with systemd, containerd and kubelet.
//!
//! The image has no settings and no keys, so that all guests and all labs can share it. Those come
//! with each guest's initramfs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::digest::sha256;
use crate::run::Run;
use crate::{cache, files};

const IMAGE_FILE: &str = "disk.img";
const DEBIAN_SUITE: &str = "bookworm";
const DISK_SIZE: &str = "8G";
const MMDEBSTRAP_FLAGS: [&str; 4] = [
    "--variant=minbase",
    "--include=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iproute2,\
     openssh-server,bpftool,busybox-static",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    // This links only the applets that Debian has no program for.
    r#"--customize-hook=chroot "$1" busybox --install -s /usr/bin"#,
];

/// Returns the path of the image. On first use it is built, with the kubelet in `kubernetes_dir`.
pub(super) fn image(kubernetes_dir: &Path, kubernetes_version: &str) -> Result<PathBuf> {
    // A change to any input gives another cache entry.
    let inputs = format!("{DEBIAN_SUITE} {DISK_SIZE} {MMDEBSTRAP_FLAGS:?} {kubernetes_version}");
    let cache_key = format!("disk-{:.12}", sha256(inputs));

    let dir = cache::get_or_fill(&cache_key, |dir| build_image(dir, kubernetes_dir))?;
    Ok(dir.join(IMAGE_FILE))
}

fn build_image(dir: &Path, kubernetes_dir: &Path) -> Result<()> {
    eprintln!("Building the guest's disk");
    let root = dir.join("root");

    // In a mount namespace of its own, the mounts under the new root go with the process, even if
    // it is killed.
    Command::new("unshare")
        .args(["--mount", "mmdebstrap"])
        .args(MMDEBSTRAP_FLAGS)
        .args(host_apt_flags()?)
        .arg(DEBIAN_SUITE)
        .arg(&root)
        .run_quietly()?;
    let kubelet = kubernetes_dir.join("kubelet");
    files::copy(&kubelet, &root.join("usr/bin/kubelet"))?;

    Command::new("mkfs.ext4")
        .args(["-q", "-O", "^has_journal", "-E", "lazy_itable_init=0"])
        .arg("-d")
        .arg(&root)
        .arg(dir.join(IMAGE_FILE))
        .arg(DISK_SIZE)
        .run_quietly()?;
    files::remove_dir(&root)
}

/// Returns flags that give mmdebstrap the host's download settings. It ignores the host's apt
/// configuration, yet may need these to reach the same mirror.
fn host_apt_flags() -> Result<Vec<String>> {
    let keys = [
        "Acquire::http::Proxy",
        "Acquire::Check-Valid-Until",
        "Acquire::Check-Date",
    ];
    let settings = Command::new("apt-config").arg("dump").args(keys).read()?;

    let flags = settings
        .lines()
        .map(|setting| format!("--aptopt={setting}"));
    Ok(flags.collect())
}
