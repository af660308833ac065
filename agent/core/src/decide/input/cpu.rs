//! Readings of CPU time.
//!
//! Pods fall into two classes: *best-effort* pods are those of the BestEffort QoS class, and
//! *online* pods are all the others. Times are cumulative, so a rate takes two readings.

use std::time::Duration;

use plimsoll_common::{Crossing, RuntimeSample};
use serde::{Deserialize, Serialize};

use super::{usage::Usage, waits::OnlineWaits};
use crate::model::{Millicores, Moment};

/// A pod that uses more than this share of its CPU limit on average has too little left over for a
/// burst to help.
const MAX_USE_FOR_BURST: f64 = 0.7;

/// What one turn reads of the CPUs.
#[derive(Clone, Debug, Default)]
pub struct CpuReading {
    pub events: KernelEvents,
    /// The machine as a whole, which is read only on a tick.
    pub host: Option<HostReading>,
    /// The online pods' waits for a CPU since the last tick. They are read only on a tick, and need
    /// eBPF.
    pub online_waits: Option<OnlineWaits>,
}

/// The kernel's latest totals, and the alerts that it has raised since the last turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelEvents {
    pub runtimes: Option<Runtimes>,
    /// The part of the online runtime that was reported in lumps, long after it began.
    pub late_online: Duration,
    /// The online pods' demand has left the band that the agent set.
    pub crossing: Option<Crossing>,
    pub new_best_effort_cgroup: bool,
    /// The kernel has had to reclaim memory, or has killed a process for lack of it.
    pub reclaim: bool,
}

impl KernelEvents {
    /// Returns the online runtime without its late part, which is what the band watches.
    pub(crate) fn prompt_online_runtime(&self) -> Option<RuntimeSample> {
        let runtimes = self.runtimes?;
        let prompt = runtimes.online.saturating_sub(self.late_online);

        Some(RuntimeSample {
            at_ns: runtimes.at.as_nanos(),
            runtime_ns: prompt.as_nanos() as u64,
        })
    }
}

/// The cumulative CPU time of each class of pods.
#[derive(Clone, Copy, Debug)]
pub struct Runtimes {
    pub at: Moment,
    pub online: Duration,
    pub best_effort: Duration,
}

impl Runtimes {
    /// Returns the CPU that each class used between two readings.
    pub fn usage(earlier: Option<Self>, later: Option<Self>) -> Usage {
        let (Some(earlier), Some(later)) = (earlier, later) else {
            return Usage::default();
        };
        let elapsed = later.at.since(earlier.at);

        // Without eBPF the online total is the difference of two files, which are not read at the
        // same instant. So it can appear to fall.
        let online = later.online.saturating_sub(earlier.online);
        let best_effort = later.best_effort.saturating_sub(earlier.best_effort);

        Usage {
            online_cpu: Millicores::from_runtime(online, elapsed),
            best_effort_cpu: Millicores::from_runtime(best_effort, elapsed),
            ..Usage::default()
        }
    }
}

/// What is read of the machine as a whole, once a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostReading {
    pub cpu_times: Option<CpuTimes>,
    /// The number of CPUs, which can grow on a running machine.
    pub online_cpus: Option<u32>,
    /// A sched_ext scheduler is loaded. The kernel then leaves quotas and weights to it.
    pub sched_ext: bool,
}

/// The totals of all CPUs since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    /// The time spent running anything.
    pub busy: Duration,
    /// The time in which a CPU had work, and the hypervisor ran something else.
    pub steal: Duration,
}

/// A pod's cumulative CPU times, and its CPU limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodCpuTimes {
    pub ran: Duration,
    /// The pod's waits for a CPU, which only eBPF can tell.
    pub waited: Option<RunQueueWaits>,
    /// The time for which the pod's own limit has stopped it.
    pub throttled: Duration,
    /// The limit, which is read only once the pod has been throttled.
    pub limit: Option<CpuLimit>,
}

/// How long, and how often, a pod's tasks were ready to run and had no CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunQueueWaits {
    pub total: Duration,
    pub count: u64,
}

/// A pod's CPU limit, as its cgroups have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuLimit {
    pub millis: Millicores,
    /// The pod has a CPU burst, which lets it spend the limit that it left unused earlier.
    pub bursts: bool,
}

impl CpuLimit {
    /// Whether a pod with this mean use has no burst, and leaves enough of its limit to save up.
    pub fn burst_would_help(self, mean_use: Millicores) -> bool {
        !self.bursts && mean_use.cores() <= MAX_USE_FOR_BURST * self.millis.cores()
    }
}
