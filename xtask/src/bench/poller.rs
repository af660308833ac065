//! A model of an agent that polls cgroup files, as cheaply as that can be done.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::harness::Harness;

pub(super) const INTERVAL: Duration = Duration::from_millis(100);

/// The cores that it takes to read each `cpu.stat` through an open file, with no parsing.
pub(super) fn cost(harness: &Harness, cgroups: &[PathBuf], window: Duration) -> Result<f64> {
    let open = |dir: &PathBuf| {
        let path = dir.join("cpu.stat");
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok((file, path))
    };
    let files = cgroups.iter().map(open).collect::<Result<Vec<_>>>()?;
    let sweep = || {
        let mut buffer = [0; 1024];
        files.iter().try_for_each(|(file, path)| {
            let read = file.read_at(&mut buffer, 0);
            read.map(drop)
                .with_context(|| format!("cannot read {}", path.display()))
        })
    };
    let own_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    // The first read of a file allocates its buffer.
    sweep()?;
    let (before, start) = (own_time()?, Instant::now());
    for turn in 1..=window.div_duration_f64(INTERVAL) as u32 {
        harness.sleep((INTERVAL * turn).saturating_sub(start.elapsed()))?;
        sweep()?;
    }
    Ok((own_time()? - before).div_duration_f64(start.elapsed()))
}
