//! Cumulative counters of the machine and of a process, read from `/proc`.
//!
//! They are returned as floats, since the sections turn them into rates.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;

/// The position of steal time in `/proc/stat`: after "cpu", user, nice, system, idle, iowait, irq
/// and softirq.
const STEAL_COLUMN: usize = 8;

/// Returns the CPU time so far of a process's living threads.
pub(super) fn process_cpu_seconds(pid: u32) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();

    let nanos: f64 = threads
        .filter_map(|thread| thread_cpu_nanos(&thread.path()))
        .sum();
    Ok(nanos / 1e9)
}

/// Returns a thread's CPU time, or `None` if the thread has exited meanwhile.
fn thread_cpu_nanos(task_dir: &Path) -> Option<f64> {
    let schedstat = fs::read_to_string(task_dir.join("schedstat")).ok()?;
    let first_field = schedstat.split(' ').next()?;
    first_field.parse().ok()
}

/// Returns the steal time so far, in which the hypervisor ran something else in place of this
/// machine's CPUs.
pub(super) fn steal_seconds() -> Result<f64> {
    let stat = read_proc_stat()?;

    let ticks: f64 = stat
        .split_whitespace()
        .nth(STEAL_COLUMN)
        .context("/proc/stat has no steal time")?
        .parse()?;
    Ok(ticks / clock_ticks_per_second() as f64)
}

/// Returns the context switches of the whole machine so far.
pub(super) fn context_switches() -> Result<f64> {
    let stat = read_proc_stat()?;

    let switches = numeric_field(&stat, "ctxt").context("/proc/stat has no ctxt")?;
    Ok(switches as f64)
}

fn read_proc_stat() -> Result<String> {
    fs::read_to_string("/proc/stat").context("cannot read /proc/stat")
}

/// Finds a number in a `/proc` file whose lines are "NAME VALUE" or "NAME: VALUE".
pub(super) fn numeric_field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()?.trim_end_matches(':') != name {
            return None;
        }
        words.next()?.parse().ok()
    })
}
