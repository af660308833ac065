//! What stable Rust lacks to build for BPF: the linker, and the source of `core`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::cargo;
use crate::run::Run;
use crate::tools;

const LINKER_VERSION: &str = "0.13.0";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder of the standard library's source.
pub(super) fn rust_source() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let own = Path::new(sysroot.trim()).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    let release = rustc_fact("release")?;
    let name = "rust-src";
    if !tools::conda_has(name, &release)? {
        let added = Command::new("rustup")
            .args(["component", "add", name])
            .read();
        if added.is_ok() && own.exists() {
            return Ok(own);
        }
    }
    let prefix = tools::conda(name, &[name], &release)
        .context("the source of `core` is missing: run `rustup component add rust-src`")?;
    Ok(prefix.join(LIBRARY))
}

/// Installs `bpf-linker`, against the LLVM whose bitcode this Rust writes.
pub(super) fn require_linker() -> Result<()> {
    if which::which("bpf-linker").is_ok() {
        return Ok(());
    }
    let llvm = llvm()?;
    let home = Path::new("/usr/lib").join(&llvm);
    if !home.join("include/llvm-c").exists() {
        tools::apt_install(&[&format!("{llvm}-dev")])
            .context("bpf-linker is not on PATH, and building it needs LLVM")?;
    }
    cargo(&[
        "install",
        "bpf-linker",
        "--locked",
        "--version",
        LINKER_VERSION,
    ])
    .args(["--no-default-features", "--features", &llvm])
    .env("PATH", tools::path_with(&home.join("bin"))?)
    .run()
}

/// An `objcopy` that knows BPF objects, which GNU's does not on most hosts.
pub(super) fn objcopy() -> Result<PathBuf> {
    let llvm = llvm()?;
    let versioned = llvm.replace('-', "-objcopy-");
    which::which(&versioned)
        .or_else(|_| which::which("llvm-objcopy"))
        .or_else(|_| {
            tools::require(&[(&versioned, &llvm)])?;
            Ok(versioned.into())
        })
}

/// For example `llvm-22`.
fn llvm() -> Result<String> {
    let version = rustc_fact("LLVM version")?;
    Ok(format!(
        "llvm-{}",
        version.split('.').next().unwrap_or(&version)
    ))
}

fn rustc_fact(name: &str) -> Result<String> {
    let facts = Command::new("rustc").arg("-vV").read()?;
    let value = facts
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value
        .with_context(|| format!("`rustc -vV` prints no {name}"))?
        .to_owned())
}
