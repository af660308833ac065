//! Facts about the machine and the build that the rig runs in.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

/// Fails, saying what to do, unless this process is root.
pub fn require_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root, to create cgroups of its own and load eBPF programs: \
         run it again under `sudo -E env \"PATH=$PATH\"`"
    );
    Ok(())
}

/// The machine's online CPUs, whatever this process's own affinity or quota.
pub fn machine_cores() -> Result<usize> {
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    Ok(stat
        .lines()
        .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "))
        .count())
}

/// `CLOCK_MONOTONIC`, which unlike an `Instant` can be compared across processes.
pub fn monotonic() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Finds a program beside this one, or one folder up, since test binaries live in `deps/`.
pub fn sibling_binary(name: &str) -> Result<PathBuf> {
    let exe = env::current_exe().context("cannot find the running executable")?;
    let mut candidates = exe.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!(
            "no `{name}` beside {}: run `cargo build` first",
            exe.display()
        )
    })
}
