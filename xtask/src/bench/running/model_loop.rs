//! Runs a model of another project's agent on real cgroups.
//!
//! Once in each of its periods, the model samples online CPU use and limits the best-effort pods
//! to what is left. Its arithmetic is in `bench::models`. All amounts of CPU are in millicores.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Qos, Tree};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use walkdir::WalkDir;

use super::background::{BackgroundThread, StopSignal, Wakeup};
use super::conditions::StartConditions;
use crate::bench::models::{self, Model, SAMPLE_WINDOW};

/// The mechanism with which a model limits the best-effort pods.
#[derive(Clone, Copy)]
pub(super) enum Limiter {
    /// A CFS quota on the best-effort root.
    Quota,
    /// A set of whole CPUs, which is imitated with each thread's affinity.
    Cpuset,
}

impl Limiter {
    fn apply(self, tree: &Tree, millis: u64) -> Result<()> {
        match self {
            Self::Quota => tree.set_quota(Some(millis)),
            Self::Cpuset => pin_best_effort_threads(tree, millis),
        }
    }
}

/// Applies the model's first limit, and starts the thread that adjusts it.
pub(super) fn start(
    model: Model,
    limiter: Limiter,
    tree: &Arc<Tree>,
    capacity: u64,
    conditions: StartConditions,
) -> Result<BackgroundThread> {
    limiter.apply(tree, conditions.initial_budget(capacity))?;

    let model_loop = ModelLoop {
        model,
        limiter,
        tree: Arc::clone(tree),
        capacity,
        conditions,
    };
    Ok(BackgroundThread::start(move |stop| model_loop.run(&stop)))
}

/// The state that a model's thread owns.
struct ModelLoop {
    model: Model,
    limiter: Limiter,
    tree: Arc<Tree>,
    capacity: u64,
    conditions: StartConditions,
}

impl ModelLoop {
    fn run(&self, stop: &StopSignal) -> Result<()> {
        let period = self.model.period();
        let mut last_quota = self.conditions.initial_budget(self.capacity);
        let mut sample_start = Instant::now() + period.mul_f64(self.conditions.phase);

        while stop.sleep_until(sample_start) == Wakeup::Deadline {
            let Some(online_use) = self.sample_online_use(sample_start + SAMPLE_WINDOW, stop)?
            else {
                break;
            };

            let threshold_percent = self.conditions.threshold_percent;
            let budget = models::budget(threshold_percent, self.capacity, online_use);
            if let Some(quota) = self.model.next_quota(last_quota, self.capacity, budget) {
                let limit = quota.max(self.model.min_quota());
                self.limiter.apply(&self.tree, limit)?;
                last_quota = quota;
            }

            sample_start += period;
        }
        Ok(())
    }

    /// Returns the mean online use from now until `end`, or `None` if the thread should stop.
    fn sample_online_use(&self, end: Instant, stop: &StopSignal) -> Result<Option<u64>> {
        let cpu_time_before = self.online_cpu_time()?;
        let start = Instant::now();

        if stop.sleep_until(end) == Wakeup::Stopped {
            return Ok(None);
        }

        let cpu_time = self.online_cpu_time()?.saturating_sub(cpu_time_before);
        let cores = cpu_time.div_duration_f64(start.elapsed());
        Ok(Some((cores * 1000.0) as u64))
    }

    fn online_cpu_time(&self) -> Result<Duration> {
        Ok(self.tree.cpu_time(Qos::Burstable)? + self.tree.cpu_time(Qos::Guaranteed)?)
    }
}

/// Pins every best-effort thread to as many CPUs as `millis` needs, rounded up.
///
/// The minimum is one CPU. Koordinator's own is two, which would be all of a small machine.
fn pin_best_effort_threads(tree: &Tree, millis: u64) -> Result<()> {
    let cpu_count = millis.div_ceil(1000).max(1) as usize;
    let affinity = first_allowed_cpus(cpu_count)?;
    let thread_list = if tree.is_v2() {
        "cgroup.threads"
    } else {
        "tasks"
    };

    let best_effort_files = WalkDir::new(tree.cpu_dir().join("besteffort"));
    for file in best_effort_files.into_iter().flatten() {
        if file.file_name() != thread_list {
            continue;
        }

        for line in fs::read_to_string(file.path())?.lines() {
            if let Some(thread_id) = line.parse().ok().and_then(Pid::from_raw) {
                // The thread may have exited meanwhile.
                let _ = sched_setaffinity(Some(thread_id), &affinity);
            }
        }
    }
    Ok(())
}

/// Returns the first `count` of the CPUs that this thread may use.
fn first_allowed_cpus(count: usize) -> Result<CpuSet> {
    let allowed = sched_getaffinity(None)?;
    let allowed_cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));

    let mut chosen = CpuSet::new();
    for cpu in allowed_cpus.take(count) {
        chosen.set(cpu);
    }
    Ok(chosen)
}
