//! Finds or installs what stable Rust lacks to build for BPF: the source of `core`, the linker,
//! and an `objcopy`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::cargo;
use crate::run::Run;
use crate::tools;

const LINKER_VERSION: &str = "0.13.0";
/// The name of the standard library's source, as a rustup component and as a conda package.
const RUST_SRC: &str = "rust-src";
/// Where that source lies in a sysroot or a conda prefix.
const RUST_SRC_DIR: &str = "lib/rustlib/src/rust/library";

/// Returns the folder of the standard library's source. If the toolchain lacks it, it is installed
/// by rustup, or else from conda-forge.
pub(super) fn rust_source() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let in_sysroot = Path::new(sysroot.trim()).join(RUST_SRC_DIR);
    if in_sysroot.exists() {
        return Ok(in_sysroot);
    }

    // A copy from conda-forge shows that rustup has failed before.
    let rust_version = rustc_version_field("release")?;
    if !tools::is_conda_installed(RUST_SRC, &rust_version)? {
        let rustup_result = Command::new("rustup")
            .args(["component", "add", RUST_SRC])
            .run_quietly();
        if rustup_result.is_ok() && in_sysroot.exists() {
            return Ok(in_sysroot);
        }
    }

    let prefix = tools::conda_install(RUST_SRC, &[RUST_SRC], &rust_version)
        .context("the source of `core` is missing: run `rustup component add rust-src`")?;
    Ok(prefix.join(RUST_SRC_DIR))
}

/// Installs `bpf-linker` if it is missing, built against the LLVM whose bitcode this Rust writes.
pub(super) fn require_linker() -> Result<()> {
    if tools::is_on_path("bpf-linker") {
        return Ok(());
    }

    // This names Debian's package and folder, and also the linker's Cargo feature.
    let llvm = format!("llvm-{}", llvm_major_version()?);
    let llvm_dir = Path::new("/usr/lib").join(&llvm);
    if !llvm_dir.join("include/llvm-c").exists() {
        tools::apt_install(&[&format!("{llvm}-dev")])
            .context("bpf-linker is not on PATH, and building it needs LLVM")?;
    }

    cargo(&["install", "bpf-linker", "--locked"])
        .args(["--version", LINKER_VERSION])
        .args(["--no-default-features", "--features", &llvm])
        .env("PATH", tools::path_with(&llvm_dir.join("bin"))?)
        .run()
}

/// Returns LLVM's `objcopy`, since GNU's cannot read BPF objects on most hosts.
pub(super) fn objcopy() -> Result<PathBuf> {
    let version = llvm_major_version()?;
    let versioned_name = format!("llvm-objcopy-{version}");

    for name in [versioned_name.as_str(), "llvm-objcopy"] {
        if let Ok(path) = which::which(name) {
            return Ok(path);
        }
    }

    let package = format!("llvm-{version}");
    tools::require(&[(&versioned_name, &package)])?;
    Ok(versioned_name.into())
}

/// Returns the major version of the LLVM in rustc, such as `22`.
fn llvm_major_version() -> Result<String> {
    let version = rustc_version_field("LLVM version")?;
    let major = version.split('.').next().unwrap_or(&version);
    Ok(major.to_owned())
}

/// Returns the value of one `name: value` line of `rustc -vV`.
fn rustc_version_field(name: &str) -> Result<String> {
    let output = Command::new("rustc").arg("-vV").read()?;
    let prefix = format!("{name}: ");

    let value = output
        .lines()
        .find_map(|line| line.strip_prefix(&prefix))
        .with_context(|| format!("`rustc -vV` prints no {name}"))?;
    Ok(value.to_owned())
}
