//! A model of an agent that polls cgroup files, as cheaply as that can be done.
//!
//! The poller keeps each `cpu.stat` open, and reads it without parsing. The overhead section
//! compares its cost with that of Plimsoll's eBPF programs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::harness::Harness;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);

/// An open `cpu.stat`, with its path for error messages.
struct StatFile {
    file: File,
    path: PathBuf,
}

/// Polls the cgroups on this thread for `window`, and returns the cores that it used.
pub(super) fn measure_cores(
    harness: &Harness,
    cgroup_dirs: &[PathBuf],
    window: Duration,
) -> Result<f64> {
    let mut stat_files = Vec::new();
    for dir in cgroup_dirs {
        let path = dir.join("cpu.stat");
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        stat_files.push(StatFile { file, path });
    }

    // The first read of a file allocates its buffer, so leave that out of the measurement.
    read_all(&stat_files)?;

    let cpu_time_before = thread_cpu_time()?;
    let start = Instant::now();
    let polls = window.div_duration_f64(INTERVAL) as u32;
    for poll in 1..=polls {
        harness.sleep((INTERVAL * poll).saturating_sub(start.elapsed()))?;
        read_all(&stat_files)?;
    }

    let cpu_time = thread_cpu_time()? - cpu_time_before;
    Ok(cpu_time.div_duration_f64(start.elapsed()))
}

fn read_all(stat_files: &[StatFile]) -> Result<()> {
    let mut buffer = [0; 1024];

    for StatFile { file, path } in stat_files {
        file.read_at(&mut buffer, 0)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(())
}

fn thread_cpu_time() -> Result<Duration> {
    Ok(Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?)
}
