//! What a process and its eBPF objects cost, by the kernel's own accounts.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};

use crate::run::Run;
use crate::tools;

const MIB: f64 = 1024.0 * 1024.0;
/// Plain, per-CPU and LRU hash maps: those whose entries come and go.
const HASH_MAP_TYPES: [u64; 4] = [1, 5, 9, 10];

/// Has the kernel time every eBPF program until the result is dropped.
pub(super) fn time_programs() -> Result<OwnedFd> {
    enable_stats(Stats::RunTime).context("cannot turn on eBPF statistics: they need Linux 5.8")
}

/// The runs and the seconds so far of the process's programs whose names start with `prefix`.
pub(super) fn program_totals(pid: u32, prefix: &str) -> Result<[f64; 2]> {
    let own = objects(pid, "prog")?;
    let programs: Vec<_> = loaded_programs()
        .flatten()
        .filter(|program| own.contains_key(&program.id().into()))
        .filter(|program| program.name().starts_with(prefix.as_bytes()))
        .collect();
    ensure!(
        !programs.is_empty(),
        "/proc/{pid}/fdinfo lists no eBPF program {prefix}*"
    );
    Ok([
        programs
            .iter()
            .map(|program| program.run_count() as f64)
            .sum(),
        programs
            .iter()
            .map(|program| program.run_time().as_secs_f64())
            .sum(),
    ])
}

/// Memory in MiB.
pub(super) struct Memory {
    pub resident: f64,
    pub peak_resident: f64,
    /// The part of it that is no file's, and so is shared with no other process.
    pub private: f64,
    /// Maps and programs.
    pub kernel: f64,
}

impl Memory {
    pub(super) fn of(pid: u32) -> Result<Self> {
        let path = format!("/proc/{pid}/status");
        let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let size = |name| {
            let kib = field(&status, name).with_context(|| format!("{path} has no {name}"))?;
            anyhow::Ok(kib as f64 * 1024.0 / MIB)
        };
        let held = objects(pid, "map")?
            .into_values()
            .chain(objects(pid, "prog")?.into_values());
        let bytes: u64 = held.filter_map(|info| field(&info, "memlock")).sum();
        let kernel = bytes as f64 / MIB;
        Ok(Self {
            resident: size("VmRSS")?,
            peak_resident: size("VmHWM")?,
            private: size("RssAnon")?,
            kernel,
        })
    }

    /// Pages of a ring buffer count twice, which errs against the agent.
    pub(super) fn total(&self) -> f64 {
        self.resident + self.kernel
    }
}

/// The entries in all of the process's hash maps.
pub(super) fn map_entries(pid: u32) -> Result<usize> {
    tools::require(&[("bpftool", "bpftool")])?;
    let mut entries = 0;
    for (id, info) in objects(pid, "map")? {
        if field(&info, "map_type").is_some_and(|kind| HASH_MAP_TYPES.contains(&kind)) {
            let args = ["--json", "map", "dump", "id", &id.to_string()];
            let dump = Command::new("bpftool").args(args).read()?;
            let dump: Vec<serde_json::Value> = serde_json::from_str(&dump)
                .with_context(|| format!("bpftool's dump of map {id} is no JSON list"))?;
            entries += dump.len();
        }
    }
    Ok(entries)
}

/// The CPU time so far of the process's living threads.
pub(super) fn cpu_seconds(pid: u32) -> Result<f64> {
    let of_thread = |entry: fs::DirEntry| {
        fs::read_to_string(entry.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    Ok(fs::read_dir(format!("/proc/{pid}/task"))?
        .flatten()
        .filter_map(of_thread)
        .sum::<f64>()
        / 1e9)
}

/// The seconds so far in which a virtual machine's host ran something else in place of its CPUs.
pub(super) fn stolen() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    let ticks: f64 = stat
        .split_whitespace()
        .nth(8)
        .context("/proc/stat has no steal time")?
        .parse()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// The context switches of the whole machine so far.
pub(super) fn switches() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    Ok(field(&stat, "ctxt").context("/proc/stat has no ctxt")? as f64)
}

/// The `fdinfo` of each `map` or `prog` that the process holds, by id.
fn objects(pid: u32, kind: &str) -> Result<BTreeMap<u64, String>> {
    let dir = format!("/proc/{pid}/fdinfo");
    let entries = fs::read_dir(&dir).with_context(|| format!("cannot list {dir}"))?;
    // A file may be closed meanwhile. A link names a program too, but has no `memlock`.
    let infos = entries
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let infos = infos.filter(|info| field(info, "memlock").is_some());
    Ok(infos
        .filter_map(|info| Some((field(&info, &format!("{kind}_id"))?, info)))
        .collect())
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == name).then(|| words.next()?.parse().ok())?
    })
}
