//! What is read of the machine as a whole, once a second.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct HostReading {
    pub cpu_times: Option<CpuTimes>,
    /// CPUs can be added to a running machine.
    pub online_cpus: Option<u32>,
    /// A sched_ext scheduler is loaded. The kernel then leaves quotas and weights to it.
    pub sched_ext: bool,
}

/// Totals of all CPUs since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    /// The time spent running anything.
    pub busy: Duration,
    /// The time in which a CPU had work, and the hypervisor ran something else.
    pub steal: Duration,
}
