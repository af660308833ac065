//! Compiles the `ebpf/` package for the BPF target, reproducibly.
//!
//! The same sources must give the same bytes on every machine, so no local path may reach an
//! object's symbols or its BTF (the type information that the kernel reads).

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::toolchain;
use crate::cargo::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

const PACKAGE: &str = "plimsoll-ebpf";
const PROFILE: &str = "ebpf";
const TARGET: &str = "bpfel-unknown-none";
/// The character that separates the flags in `CARGO_ENCODED_RUSTFLAGS`.
const RUSTFLAGS_SEPARATOR: &str = "\x1f";

/// Builds one binary of the package, and returns the contents of its object file.
pub(super) fn compile(binary: &str) -> Result<Vec<u8>> {
    toolchain::require_linker()?;
    cargo_for_bpf("build")?.args(["--bin", binary]).run()?;

    // The linker derives BTF from DWARF, and nothing reads the DWARF afterwards.
    let linked = target_dir().join(TARGET).join(PROFILE).join(binary);
    let stripped = linked.with_extension("o");
    Command::new(toolchain::objcopy()?)
        .arg("--strip-debug")
        .arg(linked)
        .arg(&stripped)
        .run_quietly()?;

    files::read(&stripped)
}

/// Returns a Cargo command, such as `build` or `clippy`, for the package on the BPF target.
pub(super) fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let mut command = cargo(&[subcommand, "--package", PACKAGE, "--profile", PROFILE]);
    let rust_source = allow_build_std(&mut command)?;
    let flags = rustflags(&rust_source)?;

    command
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join(RUSTFLAGS_SEPARATOR));
    Ok(command)
}

/// Lets a command of stable Cargo take `-Zbuild-std`. Returns the standard library's source.
pub(crate) fn allow_build_std(command: &mut Command) -> Result<PathBuf> {
    let rust_source = link_rust_source()?;
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &rust_source);
    Ok(rust_source)
}

/// Returns the build folder. Whatever `CARGO_TARGET_DIR` says, it lies inside the checkout, as
/// [`link_rust_source`] requires.
fn target_dir() -> PathBuf {
    workspace().join("target/bpf")
}

/// Links the standard library's source into the checkout, and returns the link.
///
/// Cargo hashes a package's path into its symbols, but relative to the workspace where it can.
/// Reaching `core` through a link inside the workspace gives the same symbols on every machine.
fn link_rust_source() -> Result<PathBuf> {
    let source = toolchain::rust_source()?;
    let link = target_dir().join("library");

    let is_up_to_date = link.read_link().is_ok_and(|target| target == source);
    if !is_up_to_date {
        files::remove_dir(&link)?;
        files::symlink(&source, &link)?;
    }
    Ok(link)
}

fn rustflags(rust_source: &Path) -> Result<Vec<String>> {
    let mut flags = vec![
        // Only `pt_regs` accessors depend on the architecture, and the programs use none.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];

    // BTF records source paths. Where several prefixes match, the last one wins, so the link to
    // Rust's source must follow the workspace that contains it.
    flags.push(remap_path_prefix(workspace(), "plimsoll"));
    flags.push(remap_path_prefix(rust_source, "rust"));
    for registry in registry_source_dirs()? {
        flags.push(remap_path_prefix(&registry, "crates"));
    }
    Ok(flags)
}

fn remap_path_prefix(from: &Path, to: &str) -> String {
    format!("--remap-path-prefix={}={to}", from.display())
}

/// Returns the folders in which Cargo unpacks dependencies. Building xtask has created them.
fn registry_source_dirs() -> Result<Vec<PathBuf>> {
    let Ok(entries) = cargo_home()?.join("registry/src").read_dir() else {
        return Ok(Vec::new());
    };

    let mut dirs: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    dirs.sort();
    Ok(dirs)
}

fn cargo_home() -> Result<PathBuf> {
    if let Some(cargo_home) = env::var_os("CARGO_HOME") {
        return Ok(cargo_home.into());
    }
    let home = env::home_dir().context("cannot find Cargo's folder: set CARGO_HOME")?;
    Ok(home.join(".cargo"))
}
