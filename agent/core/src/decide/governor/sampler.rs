//! Turns the kernel's cumulative totals into rates, over the last tick and the last cycle.

use std::time::Duration;

use crate::{
    decide::{
        cpu::{late_runtime::LateRuntime, steal::StealTracker},
        input::{CYCLE, CpuReading, NodeReading, Runtimes, Usage},
    },
    model::{Millicores, Moment},
};

/// A cycle may end this much early, since it ends on a tick, and ticks drift a little.
const CYCLE_LEEWAY: Duration = Duration::from_millis(500);

/// The latest rates, and the earlier totals that the next ones are taken from.
#[derive(Default)]
pub(super) struct UsageSampler {
    runtimes_at_last_tick: Option<Runtimes>,
    cycle_start: Option<CycleStart>,

    /// The CPU use during the last tick, and the memory use at the end of the last cycle.
    pub(super) usage: Usage,
    /// The online pods' mean wait for a CPU during the last tick.
    pub(super) online_delay: Option<Duration>,
    pub(super) steal: StealTracker,
    pub(super) late: LateRuntime,
    /// A sched_ext scheduler was loaded at the last tick.
    pub(super) sched_ext: bool,
    /// Kubepods had a `memory.min` or a `memory.low` at the end of the last cycle.
    pub(super) memory_is_protected: bool,
}

/// The totals at the start of a cycle.
#[derive(Clone, Copy)]
struct CycleStart {
    at: Moment,
    runtimes: Option<Runtimes>,
    node_busy_time: Option<Duration>,
}

/// What was used during one cycle. The CPU figures include the time that the hypervisor stole.
pub(super) struct CycleUsage {
    pub(super) pods: Usage,
    /// The CPU use of the whole node, its daemons included.
    pub(super) node_cpu: Option<Millicores>,
}

impl UsageSampler {
    pub(super) fn record_tick(&mut self, reading: &CpuReading) {
        let runtimes = reading.events.runtimes;

        let cpu = Runtimes::usage(self.runtimes_at_last_tick, runtimes);
        self.runtimes_at_last_tick = runtimes;
        self.usage = cpu.with_memory_of(self.usage);
        self.online_delay = reading.online_waits.as_ref().map(|waits| waits.mean);

        if let Some(runtimes) = runtimes {
            self.late.observe(runtimes.at, reading.events.late_online);
        }
        if let Some(host) = reading.host {
            self.steal.observe(host.cpu_times, runtimes);
            self.sched_ext = host.sched_ext;
        }
    }

    pub(super) fn cycle_is_over(&self, now: Moment) -> bool {
        self.cycle_start
            .is_none_or(|start| now.since(start.at) + CYCLE_LEEWAY >= CYCLE)
    }

    /// Ends a cycle, and starts the next. Call it after [`Self::record_tick`] in the same turn.
    pub(super) fn end_cycle(&mut self, reading: &NodeReading, now: Moment) -> CycleUsage {
        let end = CycleStart {
            at: now,
            runtimes: self.runtimes_at_last_tick,
            node_busy_time: reading.busy,
        };
        let start = self.cycle_start.replace(end);

        self.usage = self.usage.with_memory_of(reading.memory);
        self.memory_is_protected = reading.memory_is_protected;

        let cpu = Runtimes::usage(start.and_then(|start| start.runtimes), end.runtimes);
        CycleUsage {
            pods: self.steal.add_to(cpu).with_memory_of(reading.memory),
            node_cpu: start.and_then(|start| node_cpu_between(start, end)),
        }
    }
}

fn node_cpu_between(start: CycleStart, end: CycleStart) -> Option<Millicores> {
    let busy_time = end.node_busy_time?.checked_sub(start.node_busy_time?)?;
    Millicores::from_runtime(busy_time, end.at.since(start.at))
}
