//! The kernel that the lab's guests boot, and the modules that they need.
//!
//! Both are taken from Debian's package, which is unpacked into the cache and never installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::options::Kernel;
use crate::digest::sha256;
use crate::run::Run;
use crate::{cache, files, tools};

/// The modules that a guest loads at boot, with their dependencies. It has no others.
const MODULES: &str =
    "virtio_pci virtio_blk virtio_net crc32c_generic ext4 overlay veth 9pnet_virtio 9p";

/// Returns a folder with `vmlinuz` and `modules/`. The modules' file names sort in the order in
/// which they must be loaded.
pub(super) fn fetch(kernel: Kernel) -> Result<PathBuf> {
    let cache_key = format!("linux-{kernel}-{:.12}", sha256(MODULES));
    cache::get_or_fill(&cache_key, |dir| fetch_into(dir, kernel))
}

fn fetch_into(dir: &Path, kernel: Kernel) -> Result<()> {
    let package = newest_package(kernel)?;
    eprintln!("Fetching {package}");
    let package_root = dir.join("package");
    download_and_extract(&package, &package_root)?;

    let release = package.trim_start_matches("linux-image-");
    let vmlinuz = package_root.join(format!("boot/vmlinuz-{release}"));
    files::copy(&vmlinuz, &dir.join("vmlinuz"))?;
    copy_modules(&package_root, release, &dir.join("modules"))?;

    files::remove_dir(&package_root)
}

/// Returns the name of the newest package of a series, on which the series' metapackage depends.
fn newest_package(kernel: Kernel) -> Result<String> {
    let metapackage = match kernel {
        Kernel::V6_1 => "linux-image-amd64",
        Kernel::V6_12 => "linux-image-6.12-amd64",
    };
    let advice = || format!("apt has no Linux {kernel} in {metapackage}: add Debian 12's sources");

    tools::apt_update();
    let dependencies = Command::new("apt-cache")
        .args(["depends", metapackage])
        .read()
        .with_context(advice)?;

    let prefix = format!("linux-image-{kernel}.");
    let package = dependencies
        .split_whitespace()
        .find(|word| word.starts_with(&prefix))
        .with_context(advice)?;
    Ok(package.to_owned())
}

fn download_and_extract(package: &str, dir: &Path) -> Result<()> {
    files::create_dir(dir)?;
    Command::new("apt-get")
        .args(["download", package])
        .current_dir(dir)
        .run_quietly()?;

    // The folder was empty, so its only file is the download.
    let first_entry = dir.read_dir()?.next();
    let download = first_entry.context("`apt-get download` left no file")??;
    Command::new("dpkg-deb")
        .arg("--extract")
        .arg(download.path())
        .arg(dir)
        .run_quietly()
}

/// Copies the needed modules out of the package, uncompressed, each with its place in the order
/// of loading in front of its name.
fn copy_modules(package_root: &Path, release: &str, destination: &Path) -> Result<()> {
    let modules = modules_in_load_order(package_root, release)?;

    for (position, module) in modules.iter().enumerate() {
        let file_name = module.file_name().unwrap_or_default().to_string_lossy();
        let copy = destination.join(format!("{position:02}-{file_name}"));
        files::copy(module, &copy)?;

        if file_name.ends_with(".xz") {
            Command::new("xz")
                .arg("--decompress")
                .arg(copy)
                .run_quietly()?;
        }
    }
    Ok(())
}

/// Returns the files of [`MODULES`] and of their dependencies, each after those that it needs.
fn modules_in_load_order(package_root: &Path, release: &str) -> Result<Vec<PathBuf>> {
    // A package has its modules in either `lib/modules` or `usr/lib/modules`.
    let base_dir = if package_root.join("lib/modules").exists() {
        package_root.to_owned()
    } else {
        package_root.join("usr")
    };

    Command::new("depmod")
        .arg("--basedir")
        .arg(&base_dir)
        .arg(release)
        .run_quietly()?;
    let load_commands = Command::new("modprobe")
        .args(["--config=/dev/null", "--show-depends"])
        .args(["--set-version", release])
        .arg("--dirname")
        .arg(&base_dir)
        .arg("--all")
        .args(MODULES.split(' '))
        .read()?;

    // A dependency is listed again for each module that needs it.
    let mut modules = Vec::new();
    for line in load_commands.lines() {
        if let Some(path) = line.strip_prefix("insmod ") {
            let module = PathBuf::from(path.trim());
            if !modules.contains(&module) {
                modules.push(module);
            }
        }
    }
    Ok(modules)
}
