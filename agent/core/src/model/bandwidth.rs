//! A CPU limit as the kernel's CFS bandwidth control enforces it.

use std::time::Duration;

use super::Millicores;

/// A CPU limit, and the period over which the kernel holds a cgroup to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuBandwidth {
    pub limit: Millicores,
    pub period: Duration,
}

impl CpuBandwidth {
    /// The period of a new cgroup, which kubelet and the container runtimes use too.
    pub const DEFAULT_PERIOD: Duration = Duration::from_millis(100);

    pub fn with_default_period(limit: Millicores) -> Self {
        Self {
            limit,
            period: Self::DEFAULT_PERIOD,
        }
    }
}
