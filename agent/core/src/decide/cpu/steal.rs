//! CPU time that the hypervisor takes, which must never read as free.
//!
//! A kernel with `CONFIG_PARAVIRT_TIME_ACCOUNTING` takes stolen time off each task's runtime, so a
//! starved node looks quiet. Other kernels leave it in, and adding it would count it twice. The
//! figures themselves tell which it is: only the steal that pods' runtime does not cover is added.

use std::{collections::VecDeque, time::Duration};

use crate::{
    decide::input::{CYCLE, CpuTimes, Runtimes, Usage},
    model::{Amount, Millicores, Moment},
};

/// Steal comes in fits, so it is remembered for this long.
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Sample {
    at: Moment,
    node: CpuTimes,
    pods: Duration,
}

/// What happened between two samples.
struct Interval {
    elapsed: Duration,
    busy: Duration,
    steal: Duration,
    pods: Duration,
}

impl Interval {
    /// The steal that pods' runtime does not include.
    fn uncounted(&self) -> Duration {
        self.steal
            .min((self.busy + self.steal).saturating_sub(self.pods))
    }
}

#[derive(Default)]
pub(crate) struct Steal {
    /// One for each tick, oldest first.
    samples: VecDeque<Sample>,
}

impl Steal {
    /// Takes one tick's readings. If one is missing, the last figures stay.
    pub(crate) fn observe(&mut self, node: Option<CpuTimes>, pods: Option<Runtimes>) {
        let Some((node, pods)) = node.zip(pods) else {
            return;
        };
        let at = pods.at;
        self.samples.push_back(Sample {
            at,
            node,
            pods: pods.online + pods.best_effort,
        });
        while self
            .samples
            .get(1)
            .is_some_and(|next| at.since(next.at) >= WINDOW)
        {
            self.samples.pop_front();
        }
    }

    /// All steal, as a mean over the window.
    pub(crate) fn mean(&self) -> Option<Millicores> {
        let interval = self.last(WINDOW)?;
        Millicores::from_runtime(interval.steal, interval.elapsed)
    }

    /// What to take off the best-effort budget. A rise counts at once, and a fall by the mean.
    pub(crate) fn uncounted(&self) -> Millicores {
        let rate = |span| {
            let interval = self.last(span)?;
            Millicores::from_runtime(interval.uncounted(), interval.elapsed)
        };
        rate(Duration::ZERO).max(rate(WINDOW)).unwrap_or_default()
    }

    /// Adds to each class's use during the last cycle its share of the steal.
    ///
    /// Only a CPU that has work can be stolen from. If best-effort pods' share were put down to
    /// online pods, those could be evicted for a load that is not theirs.
    pub(crate) fn add_to(&self, mut usage: Usage) -> Usage {
        let Some(interval) = self.last(CYCLE).filter(|it| !it.pods.is_zero()) else {
            return usage;
        };
        let by_node = interval.steal.div_duration_f64(interval.busy);
        let by_pods = interval.uncounted().div_duration_f64(interval.pods);
        let factor = 1.0 + by_pods.min(by_node);
        usage.online_cpu = usage.online_cpu.map(|cpu| cpu.scale(factor));
        usage.best_effort_cpu = usage.best_effort_cpu.map(|cpu| cpu.scale(factor));
        usage
    }

    /// The shortest interval up to now that covers `span`, or all that is known.
    fn last(&self, span: Duration) -> Option<Interval> {
        let mut newest_first = self.samples.iter().rev();
        let to = newest_first.next()?;
        let oldest = newest_first.clone().next_back()?;
        let from = newest_first
            .find(|it| to.at.since(it.at) >= span)
            .unwrap_or(oldest);
        Some(Interval {
            elapsed: to.at.since(from.at),
            busy: to.node.busy.saturating_sub(from.node.busy),
            steal: to.node.steal.saturating_sub(from.node.steal),
            pods: to.pods.saturating_sub(from.pods),
        })
    }
}
