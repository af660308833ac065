//! Builds the kernel programs into the objects that the agent embeds.

mod stamp;
mod toolchain;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

const PACKAGE: &str = "plimsoll-ebpf";
/// Each binary of that package, and its object.
const OBJECTS: [(&str, &str); 2] = [
    (PACKAGE, "agent/node/ebpf/plimsoll.bpf.o"),
    ("trace", "agent/node/ebpf/trace.bpf.o"),
];
const TARGET: &str = "bpfel-unknown-none";

/// Rebuilds the committed objects and their stamp.
pub fn build() -> Result<()> {
    // Read first, so that an edit made during the build leaves the object stale.
    let sources = stamp::sources(workspace())?;
    for (binary, path) in OBJECTS {
        let object = compile(binary)?;
        files::write(&workspace().join(path), &object)?;
        eprintln!("Wrote {path} ({} bytes)", object.len());
    }
    stamp::write(workspace(), &sources)
}

/// Fails if the sources changed after the committed object was built. Compiles nothing.
pub fn check_fresh() -> Result<()> {
    stamp::check(workspace())
}

/// Fails unless a new build gives the committed object, byte for byte.
pub fn check_reproduces() -> Result<()> {
    check_fresh()?;
    for (binary, path) in OBJECTS {
        ensure!(
            compile(binary)? == files::read(&workspace().join(path))?,
            "this toolchain builds a different {path}: run `cargo xtask build-ebpf`"
        );
    }
    Ok(())
}

/// Runs Clippy on the kernel programs.
pub(crate) fn lint() -> Result<()> {
    cargo_for_bpf("clippy")?
        .args(["--", "-D", "warnings"])
        .run()
}

/// Builds the probes that the benchmark compares with.
pub(crate) fn baselines() -> Result<Vec<u8>> {
    compile("baselines")
}

fn compile(binary: &str) -> Result<Vec<u8>> {
    toolchain::require_linker()?;
    cargo_for_bpf("build")?.args(["--bin", binary]).run()?;
    let linked = target_dir().join(TARGET).join("ebpf").join(binary);
    let stripped = linked.with_extension("o");
    // The linker derives BTF from DWARF, and nothing reads the DWARF afterwards.
    Command::new(toolchain::objcopy()?)
        .arg("--strip-debug")
        .arg(linked)
        .arg(&stripped)
        .read()?;
    files::read(&stripped)
}

/// Always inside the checkout: see [`linked_rust_source`].
fn target_dir() -> PathBuf {
    workspace().join("target/bpf")
}

/// Cargo hashes a package's path into its symbols, but relative to the workspace where it can.
/// Reaching `core` through a link inside the workspace gives the same symbols on every machine.
fn linked_rust_source() -> Result<PathBuf> {
    let source = toolchain::rust_source()?;
    let link = target_dir().join("library");
    if link.read_link().ok().as_ref() != Some(&source) {
        files::create_dir(&target_dir())?;
        files::remove_dir(&link)?;
        std::os::unix::fs::symlink(source, &link)
            .with_context(|| format!("cannot create {}", link.display()))?;
    }
    Ok(link)
}

fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let library = linked_rust_source()?;
    let mut flags = vec![
        // Only `pt_regs` accessors depend on this, and the programs use none.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    // BTF records source paths. Where several prefixes match, the last one wins.
    let mut prefixes = vec![
        (workspace().to_owned(), "plimsoll"),
        (library.clone(), "rust"),
    ];
    prefixes.extend(
        registries()?
            .into_iter()
            .map(|registry| (registry, "crates")),
    );
    flags.extend(
        prefixes
            .iter()
            .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );

    let mut command = cargo(&[subcommand, "--package", PACKAGE, "--profile", "ebpf"]);
    command
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir())
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// The folders in which Cargo unpacks dependencies. Building xtask has created them.
fn registries() -> Result<Vec<PathBuf>> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("cannot find Cargo's folder: set CARGO_HOME")?;
    let entries = home
        .join("registry/src")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let mut registries: Vec<_> = entries.map(|entry| entry.path()).collect();
    registries.sort();
    Ok(registries)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_object_is_fresh() {
        super::check_fresh().unwrap();
    }
}
