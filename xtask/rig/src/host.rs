//! Facts about the machine that the rig runs on, and about the build that it is part of.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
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

/// Counts the machine's online CPUs, whatever this process's own affinity or quota.
pub fn machine_cores() -> Result<usize> {
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;

    // The line "cpu" has the totals, and "cpu0", "cpu1" and so on follow it.
    let per_cpu_lines = stat
        .lines()
        .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "));
    Ok(per_cpu_lines.count())
}

/// Reads `CLOCK_MONOTONIC`, which unlike an `Instant` can be compared across processes.
pub fn monotonic_now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Returns a loopback address whose port is free at this moment.
pub fn free_loopback_address() -> Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|listener| listener.local_addr())
        .context("cannot find a free port on loopback")
}

/// Finds a program beside this one, or one folder up, since test binaries live in `deps/`.
pub fn sibling_binary(name: &str) -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find the running executable")?;

    let nearest_dirs = executable.ancestors().skip(1).take(2);
    nearest_dirs
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .with_context(|| {
            format!(
                "no `{name}` beside {}: run `cargo build` first",
                executable.display()
            )
        })
}
