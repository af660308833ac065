//! The facts about a node's CPUs and kernel on which the best-effort quota depends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{CpuBandwidth, Millicores};

/// The longest that a quota may keep a task stopped, where that task may hold a kernel lock.
pub(super) const MAX_STALL: Duration = Duration::from_millis(200);

/// The quota's period is a multiple of this, so that it seldom changes.
const PERIOD_STEP: Duration = Duration::from_millis(100);
/// The kernel accepts no longer period.
const MAX_PERIOD: Duration = Duration::from_secs(1);

/// Whether best-effort threads can be given a long time slice, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LongSliceSupport {
    Supported,
    /// The kernel ignores a thread's slice, as it does before Linux 6.12.
    OldKernel,
    /// The agent is not in the host's PID namespace, so it cannot name other pods' threads.
    NoHostPid,
    /// The eBPF programs, which report new threads, are not loaded.
    NoEbpf,
}

/// The properties of a machine that affect how its CPU use is measured and throttled.
#[derive(Clone, Copy, Debug)]
pub struct MachineProfile {
    /// The number of CPUs, if it is known.
    pub cpus: Option<u32>,
    /// The period of the kernel's timer tick. A task that never sleeps reports its runtime only
    /// this often, on all CPUs at one instant.
    pub kernel_tick: Duration,
    /// A quota stops a task wherever it is, and not on its way back to user space. This is so
    /// before Linux 6.18.
    pub throttles_in_kernel: bool,
    /// The cgroup of all best-effort pods can be in the idle scheduling class with no harm to
    /// kubelet.
    pub idles_root: bool,
    /// On this kernel, an online task that wakes preempts that cgroup if it is idle.
    pub preempts_idle_root: bool,
    pub long_slice: LongSliceSupport,
}

impl Default for MachineProfile {
    fn default() -> Self {
        Self {
            cpus: None,
            kernel_tick: Duration::from_millis(4),
            throttles_in_kernel: false,
            idles_root: true,
            preempts_idle_root: true,
            long_slice: LongSliceSupport::OldKernel,
        }
    }
}

impl MachineProfile {
    /// Limits a measured rate to what all the CPUs together can run.
    pub(super) fn cap_to_cpus(self, rate: Millicores) -> Millicores {
        match self.cpus {
            Some(cpus) => rate.min(Millicores(1000 * u64::from(cpus))),
            None => rate,
        }
    }

    /// Returns the smallest quota that keeps no task stopped in the kernel for over [`MAX_STALL`].
    ///
    /// Each CPU can overrun a quota by a tick, and the tasks stay stopped until all that is paid
    /// back.
    pub(super) fn min_safe_quota(self) -> Millicores {
        if !self.throttles_in_kernel {
            return Millicores(0);
        }
        let overrun = self.cpus.unwrap_or(0) * self.kernel_tick;
        Millicores::from_runtime(overrun, MAX_STALL).unwrap_or_default()
    }

    /// Gives a quota the longest period in which it stops no task for over [`MAX_STALL`].
    ///
    /// Whenever a period lets best-effort work back onto a CPU, an online task may wait there until
    /// the next tick. Fewer periods thus mean fewer such waits.
    pub(super) fn bandwidth_for(self, limit: Millicores) -> CpuBandwidth {
        // At worst the tasks spend the quota on all CPUs at once, and stop for the rest of the period.
        let share_stopped = match self.cpus {
            Some(cpus) => (1.0 - limit.cores() / f64::from(cpus)).max(0.0),
            None => 1.0,
        };

        let mut period = MAX_PERIOD;
        while period.mul_f64(share_stopped) > MAX_STALL {
            period -= PERIOD_STEP;
        }
        CpuBandwidth { limit, period }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period_millis(cpus: Option<u32>, limit: u64) -> u128 {
        let machine = MachineProfile {
            cpus,
            ..MachineProfile::default()
        };
        machine.bandwidth_for(Millicores(limit)).period.as_millis()
    }

    #[test]
    fn the_period_grows_with_the_quotas_share_of_the_machine() {
        assert_eq!(period_millis(Some(2), 100), 200);
        assert_eq!(period_millis(Some(2), 1100), 400);
        assert_eq!(period_millis(Some(256), 1100), 200);
        assert_eq!(period_millis(Some(256), 180_000), 600);
    }

    #[test]
    fn a_quota_that_cannot_bind_has_the_kernels_longest_period() {
        assert_eq!(period_millis(Some(2), 2000), 1000);
        assert_eq!(period_millis(Some(2), u64::MAX), 1000);
    }

    #[test]
    fn a_machine_of_unknown_size_has_the_shortest_period() {
        assert_eq!(period_millis(None, 180_000), 200);
    }
}
