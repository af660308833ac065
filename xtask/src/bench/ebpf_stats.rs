//! The cost of a process's eBPF programs and maps, by the kernel's own statistics.
//!
//! The process's objects are found through `/proc/PID/fdinfo`.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};

use super::harness::Harness;
use super::proc_stats::numeric_field;
use crate::run::Run;
use crate::tools;

/// The `bpf_map_type` of each kind of map whose entries come and go: `HASH`, `PERCPU_HASH`,
/// `LRU_HASH` and `LRU_PERCPU_HASH`.
const HASH_MAP_TYPES: [u64; 4] = [1, 5, 9, 10];

// The fields of an `fdinfo` file that hold the id of a map, and of a program.
const MAP_ID: &str = "map_id";
const PROGRAM_ID: &str = "prog_id";

/// Makes the kernel time every eBPF program, until the returned descriptor is dropped.
pub(super) fn enable_timing() -> Result<OwnedFd> {
    enable_stats(Stats::RunTime).context("cannot turn on eBPF statistics: they need Linux 5.8")
}

/// The cumulative statistics of some programs. They grow only while timing is enabled.
pub(super) struct ProgramTotals {
    pub runs: f64,
    pub seconds: f64,
}

impl ProgramTotals {
    /// Adds up the process's programs whose names start with `prefix`.
    pub(super) fn read(pid: u32, prefix: &str) -> Result<Self> {
        let own_programs = fdinfo_by_id(pid, PROGRAM_ID)?;
        let programs: Vec<_> = loaded_programs()
            .flatten()
            .filter(|program| own_programs.contains_key(&program.id().into()))
            .filter(|program| program.name().starts_with(prefix.as_bytes()))
            .collect();
        ensure!(
            !programs.is_empty(),
            "/proc/{pid}/fdinfo lists no eBPF program {prefix}*"
        );

        let mut totals = Self {
            runs: 0.0,
            seconds: 0.0,
        };
        for program in programs {
            totals.runs += program.run_count() as f64;
            totals.seconds += program.run_time().as_secs_f64();
        }
        Ok(totals)
    }
}

/// The frequency and mean length of some programs' runs.
pub(super) struct ProgramCost {
    pub runs_per_second: f64,
    pub nanos_per_run: f64,
}

impl ProgramCost {
    /// Measures the process's programs whose names start with `prefix`. Timing must be enabled.
    pub(super) fn measure(
        harness: &Harness,
        pid: u32,
        prefix: &str,
        window: Duration,
    ) -> Result<Self> {
        let [runs_per_second, cores] = harness.rates(window, || {
            let totals = ProgramTotals::read(pid, prefix)?;
            Ok([totals.runs, totals.seconds])
        })?;

        Ok(Self {
            runs_per_second,
            nanos_per_run: cores / runs_per_second * 1e9,
        })
    }
}

/// Returns the kernel memory that the process's maps and programs take.
pub(super) fn memory_bytes(pid: u32) -> Result<u64> {
    let maps = fdinfo_by_id(pid, MAP_ID)?;
    let programs = fdinfo_by_id(pid, PROGRAM_ID)?;

    let objects = maps.values().chain(programs.values());
    Ok(objects
        .filter_map(|fdinfo| numeric_field(fdinfo, "memlock"))
        .sum())
}

/// Counts the entries in all of the process's hash maps.
pub(super) fn hash_map_entries(pid: u32) -> Result<usize> {
    tools::require(&[("bpftool", "bpftool")])?;

    let mut entries = 0;
    for (id, fdinfo) in fdinfo_by_id(pid, MAP_ID)? {
        let map_type = numeric_field(&fdinfo, "map_type");
        if map_type.is_some_and(|map_type| HASH_MAP_TYPES.contains(&map_type)) {
            entries += count_entries(id)?;
        }
    }
    Ok(entries)
}

fn count_entries(map_id: u64) -> Result<usize> {
    let dump = Command::new("bpftool")
        .args(["--json", "map", "dump", "id", &map_id.to_string()])
        .read()?;

    let entries: Vec<serde_json::Value> = serde_json::from_str(&dump)
        .with_context(|| format!("bpftool's dump of map {map_id} is not a JSON list"))?;
    Ok(entries.len())
}

/// Returns the `fdinfo` text of each map, or each program, that the process has open.
fn fdinfo_by_id(pid: u32, id_field: &str) -> Result<BTreeMap<u64, String>> {
    let dir = format!("/proc/{pid}/fdinfo");
    let entries = fs::read_dir(&dir).with_context(|| format!("cannot list {dir}"))?;

    let mut objects = BTreeMap::new();
    for entry in entries.flatten() {
        // The descriptor may have been closed meanwhile.
        let Ok(fdinfo) = fs::read_to_string(entry.path()) else {
            continue;
        };
        // A link has a program's id too, but no `memlock`.
        if numeric_field(&fdinfo, "memlock").is_none() {
            continue;
        }

        if let Some(id) = numeric_field(&fdinfo, id_field) {
            objects.insert(id, fdinfo);
        }
    }
    Ok(objects)
}
