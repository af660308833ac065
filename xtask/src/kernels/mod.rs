//! `cargo xtask kernels`: boots Debian's stock kernels, and tries the real agent on each.
//!
//! A guest here has no disk, no network and no kubelet, so it boots in seconds. It runs the rig's
//! `plimsoll-kernel-check`, and powers off.

mod debian;
mod machine;
mod programs;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::machine::Machine;
use crate::lab::write_cpio_archive;
use crate::run::Run;
use crate::{files, tools};

/// The guest puts this before each line of the check's output, to set it apart from the kernel's.
const OUTPUT_PREFIX: &str = "check: ";
/// The guest's last line of output if the check has passed.
const PASSED: &str = "passed";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    machines: Vec<Machine>,
}

pub fn run(options: &Options) -> Result<()> {
    let machines = match options.machines.as_slice() {
        [] => Machine::value_variants(),
        named => named,
    };

    let mut failures = 0;
    for &machine in machines {
        if let Err(error) = check(machine) {
            println!("  FAILED: {error:#}");
            failures += 1;
        }
    }
    ensure!(
        failures == 0,
        "{failures} of {} machines failed",
        machines.len()
    );
    Ok(())
}

fn check(machine: Machine) -> Result<()> {
    tools::require(&[("cpio", "cpio"), machine.architecture().emulator()])?;
    let kernel = debian::fetch_kernel(machine.kernel())?;
    let scratch = tempfile::tempdir_in(files::target())?;
    let initramfs = build_initramfs(machine, scratch.path())?;

    let console = machine.qemu_command(&kernel, &initramfs).read()?;
    let output: Vec<_> = console
        .lines()
        .filter_map(|line| line.trim_end().strip_prefix(OUTPUT_PREFIX))
        .collect();

    println!("{machine:?}");
    for line in &output {
        println!("  {line}");
    }
    ensure!(output.last() == Some(&PASSED), "the console:\n{console}");
    Ok(())
}

fn build_initramfs(machine: Machine, scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("root");
    let architecture = machine.architecture();
    files::copy(
        &debian::fetch_busybox(architecture)?,
        &root.join("bin/busybox"),
    )?;
    programs::install(architecture, &root)?;

    let flags = if machine.counts_wake_ups() {
        "--wake-ups"
    } else {
        ""
    };
    let script = include_str!("init")
        .replace("@FLAGS@", flags)
        .replace("@PREFIX@", OUTPUT_PREFIX)
        .replace("@PASSED@", PASSED);
    let init = root.join("init");
    files::write(&init, script)?;
    fs::set_permissions(&init, Permissions::from_mode(0o755))?;

    let archive = scratch.join("initramfs.cpio");
    write_cpio_archive(&root, &archive)?;
    Ok(archive)
}
