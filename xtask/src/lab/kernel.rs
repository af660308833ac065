//! The guest's kernel and the modules that it needs, taken from Debian's package.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Kernel;
use crate::digest::sha256;
use crate::run::Run;
use crate::{files, tools};

/// The guest loads these at boot, and has no others.
const MODULES: &str =
    "virtio_pci virtio_blk virtio_net crc32c_generic ext4 overlay veth 9pnet_virtio 9p";

/// A folder with `vmlinuz`, and `modules/`, whose names sort in the order of loading.
pub(super) fn fetch(kernel: Kernel) -> Result<PathBuf> {
    files::cached(&format!("linux-{kernel}-{:.12}", sha256(MODULES)), |dir| {
        let package = package(kernel)?;
        eprintln!("Fetching {package}");
        let root = dir.join("package");
        unpack(&package, &root)?;
        let release = package.trim_start_matches("linux-image-");
        files::copy(
            &root.join(format!("boot/vmlinuz-{release}")),
            &dir.join("vmlinuz"),
        )?;
        copy_modules(&root, release, &dir.join("modules"))?;
        files::remove_dir(&root)
    })
}

/// The newest package of the series.
fn package(kernel: Kernel) -> Result<String> {
    let series = match kernel {
        Kernel::V6_1 => "linux-image-amd64",
        Kernel::V6_12 => "linux-image-6.12-amd64",
    };
    let advice = || format!("apt has no Linux {kernel} in {series}: add Debian 12's sources");
    tools::apt_update();
    let depends = Command::new("apt-cache")
        .args(["depends", series])
        .read()
        .with_context(advice)?;
    let prefix = format!("linux-image-{kernel}.");
    let package = depends
        .split_whitespace()
        .find(|word| word.starts_with(&prefix));
    Ok(package.with_context(advice)?.to_owned())
}

fn unpack(package: &str, root: &Path) -> Result<()> {
    files::create_dir(root)?;
    Command::new("apt-get")
        .args(["download", package])
        .current_dir(root)
        .read()?;
    let archive = root
        .read_dir()?
        .next()
        .context("`apt-get download` left no file")??
        .path();
    Command::new("dpkg-deb")
        .arg("--extract")
        .arg(archive)
        .arg(root)
        .read()
        .map(drop)
}

fn copy_modules(root: &Path, release: &str, to: &Path) -> Result<()> {
    let base = if root.join("lib/modules").exists() {
        root.to_owned()
    } else {
        root.join("usr")
    };
    Command::new("depmod")
        .arg("--basedir")
        .arg(&base)
        .arg(release)
        .read()?;
    let plan = Command::new("modprobe")
        .args([
            "--config=/dev/null",
            "--show-depends",
            "--set-version",
            release,
            "--dirname",
        ])
        .arg(&base)
        .arg("--all")
        .args(MODULES.split(' '))
        .read()?;
    let mut seen = HashSet::new();
    let modules = plan
        .lines()
        .filter_map(|line| line.strip_prefix("insmod "))
        .map(str::trim);
    for (index, module) in modules.filter(|module| seen.insert(*module)).enumerate() {
        let name = module.rsplit('/').next().unwrap_or(module);
        let copy = to.join(format!("{index:02}-{name}"));
        files::copy(Path::new(module), &copy)?;
        if name.ends_with(".xz") {
            Command::new("xz").arg("--decompress").arg(copy).read()?;
        }
    }
    Ok(())
}
