//! The facts about a node's CPUs and kernel on which the best-effort quota depends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Millicores;

/// The longest that a quota may keep a task stopped, where that task may hold a kernel lock.
const MAX_STALL: Duration = Duration::from_millis(200);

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
}
