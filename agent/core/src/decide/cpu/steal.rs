//! Accounts for *steal*: the time in which a virtual CPU had work, and the hypervisor ran something
//! else. That time must never read as free.
//!
//! A kernel with `CONFIG_PARAVIRT_TIME_ACCOUNTING` takes stolen time off each task's runtime, so a
//! starved node looks quiet. Other kernels leave it in, and adding it would count it twice. The
//! readings themselves tell which it is: only the steal that the pods' runtime does not cover is
//! added. That part is called *uncounted*.

use std::{collections::VecDeque, time::Duration};

use crate::{
    decide::input::{CYCLE, CpuTimes, Runtimes, Usage},
    model::{Amount, Millicores, Moment},
};

/// Steal comes in fits, so it is remembered for this long.
const WINDOW: Duration = Duration::from_secs(10);

/// The cumulative CPU times at one moment.
#[derive(Clone, Copy)]
struct StealSample {
    at: Moment,
    node: CpuTimes,
    /// The runtime of all pods.
    pod_runtime: Duration,
}

/// The CPU times that passed between two samples.
struct StealInterval {
    elapsed: Duration,
    busy: Duration,
    steal: Duration,
    pod_runtime: Duration,
}

impl StealInterval {
    fn between(from: &StealSample, to: &StealSample) -> Self {
        Self {
            elapsed: to.at.since(from.at),
            busy: to.node.busy.saturating_sub(from.node.busy),
            steal: to.node.steal.saturating_sub(from.node.steal),
            pod_runtime: to.pod_runtime.saturating_sub(from.pod_runtime),
        }
    }

    /// Returns the steal that the pods' runtime does not include.
    fn uncounted(&self) -> Duration {
        let outside_pods = (self.busy + self.steal).saturating_sub(self.pod_runtime);
        self.steal.min(outside_pods)
    }
}

/// Measures steal over the last few seconds.
#[derive(Default)]
pub(crate) struct StealTracker {
    /// The samples, which are a second apart, oldest first.
    samples: VecDeque<StealSample>,
}

impl StealTracker {
    /// Takes one second's readings. If either is missing, the results stay as they were.
    pub(crate) fn observe(&mut self, node: Option<CpuTimes>, pods: Option<Runtimes>) {
        let (Some(node), Some(pods)) = (node, pods) else {
            return;
        };

        self.samples.push_back(StealSample {
            at: pods.at,
            node,
            pod_runtime: pods.online + pods.best_effort,
        });
        while let Some(second_oldest) = self.samples.get(1)
            && pods.at.since(second_oldest.at) >= WINDOW
        {
            self.samples.pop_front();
        }
    }

    /// Returns all steal, counted or not, as a mean over the window.
    pub(crate) fn mean(&self) -> Option<Millicores> {
        let interval = self.latest_interval(WINDOW)?;
        Millicores::from_runtime(interval.steal, interval.elapsed)
    }

    /// Returns the steal to take off the best-effort budget. A rise counts at once, and a fall only
    /// as the mean falls.
    pub(crate) fn uncounted(&self) -> Millicores {
        let latest = self.uncounted_rate(Duration::ZERO);
        let mean = self.uncounted_rate(WINDOW);
        latest.max(mean).unwrap_or_default()
    }

    /// Adds to the online and the best-effort use of the last cycle each one's share of the steal.
    ///
    /// Only a CPU that has work can be stolen from. If the best-effort pods' share were put down to
    /// online pods, those could be evicted for a load that is not theirs.
    pub(crate) fn add_to(&self, usage: Usage) -> Usage {
        let Some(interval) = self.latest_interval(CYCLE) else {
            return usage;
        };
        if interval.pod_runtime.is_zero() {
            return usage;
        }

        // The pods are charged no more for each second of work than the node as a whole has lost.
        let node_ratio = interval.steal.div_duration_f64(interval.busy);
        let pod_ratio = interval.uncounted().div_duration_f64(interval.pod_runtime);
        let factor = 1.0 + pod_ratio.min(node_ratio);

        Usage {
            online_cpu: usage.online_cpu.map(|cpu| cpu.scale(factor)),
            best_effort_cpu: usage.best_effort_cpu.map(|cpu| cpu.scale(factor)),
            ..usage
        }
    }

    fn uncounted_rate(&self, span: Duration) -> Option<Millicores> {
        let interval = self.latest_interval(span)?;
        Millicores::from_runtime(interval.uncounted(), interval.elapsed)
    }

    /// Returns the shortest interval up to the newest sample that covers `span`, or else all that
    /// is known. That takes at least two samples.
    fn latest_interval(&self, span: Duration) -> Option<StealInterval> {
        if self.samples.len() < 2 {
            return None;
        }
        let oldest = self.samples.front()?;
        let newest = self.samples.back()?;

        let mut earlier = self.samples.iter().rev().skip(1);
        let start = earlier.find(|sample| newest.at.since(sample.at) >= span);
        Some(StealInterval::between(start.unwrap_or(oldest), newest))
    }
}
