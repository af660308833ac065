//! What the fast loop must know of the kernel that it runs on.

use std::time::Duration;

use crate::model::Millicores;

/// The longest that a quota may keep a task from going on, where that task may hold a kernel lock.
const LONGEST_STALL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub cpus: Option<u32>,
    /// A task that never sleeps reports its runtime only this often, on all CPUs at one instant.
    pub tick: Duration,
    /// Before Linux 6.18 a quota stops a task wherever it is, and not on its way to user space.
    pub throttles_in_kernel: bool,
    /// The best-effort root can be in the idle class with no harm to kubelet.
    pub idles_root: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            cpus: None,
            tick: Duration::from_millis(4),
            throttles_in_kernel: false,
            idles_root: true,
        }
    }
}

impl Machine {
    pub(super) fn at_most_all(self, rate: Millicores) -> Millicores {
        self.cpus
            .map_or(rate, |cpus| rate.min(Millicores(1000 * u64::from(cpus))))
    }

    /// Each CPU can overrun a quota by a tick, and its tasks stay stopped until all that is paid back.
    pub(super) fn least_quota(self) -> Millicores {
        let cpus = self.cpus.filter(|_| self.throttles_in_kernel).unwrap_or(0);
        Millicores::from_runtime(cpus * self.tick, LONGEST_STALL).unwrap_or_default()
    }
}
