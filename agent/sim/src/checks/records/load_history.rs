//! The node's true load over the last two minutes.

use std::collections::VecDeque;

use plimsoll_core::model::{Resource, Resources};

use crate::{hardware::GIB, kernel::SimKernel};

const KEPT_SECONDS: usize = 120;
/// Memory counts as short if a leak would use it up within this time.
const LEAK_HORIZON_SECONDS: f64 = 40.0;

/// The node's CPU load: the greater of the pods' share of the allocatable, and the whole node's
/// share of its capacity.
#[derive(Clone, Copy, Default)]
pub(crate) struct TrueCpuLoad {
    pub without_best_effort: f64,
    pub with_best_effort: f64,
}

impl TrueCpuLoad {
    pub(crate) fn of(kernel: &SimKernel) -> Self {
        let load = |pods_cpu: f64| {
            let of_pods = pods_cpu / kernel.hardware.allocatable(Resource::Cpu);
            let of_node =
                (pods_cpu + kernel.system_cpu()) / kernel.hardware.capacity(Resource::Cpu);
            of_pods.max(of_node)
        };
        Self {
            without_best_effort: load(kernel.totals.online_cpu),
            with_best_effort: load(kernel.totals.online_cpu + kernel.best_effort_cpu()),
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            without_best_effort: self.without_best_effort.max(other.without_best_effort),
            with_best_effort: self.with_best_effort.max(other.with_best_effort),
        }
    }
}

/// The highest load within one second.
#[derive(Clone, Copy, Default)]
pub(crate) struct PeakLoad {
    pub cpu: TrueCpuLoad,
    /// The pods' memory, as a share of the real allocatable.
    pub memory: f64,
    /// Memory is nearly gone, or soon will be.
    pub memory_is_short: bool,
    pub has_numa_pressure: bool,
    requests: Resources,
}

/// The peak load of each recent second.
#[derive(Default)]
pub(crate) struct LoadHistory {
    /// The latest second comes first.
    seconds: VecDeque<PeakLoad>,
}

impl LoadHistory {
    pub(crate) fn begin_second(&mut self) {
        self.seconds.truncate(KEPT_SECONDS);
        self.seconds.push_front(PeakLoad::default());
    }

    /// Takes the present load into the peak of this second.
    pub(crate) fn observe(&mut self, kernel: &SimKernel) {
        let Some(peak) = self.seconds.front_mut() else {
            return;
        };
        let totals = &kernel.totals;
        let allocatable = kernel.hardware.allocatable(Resource::Memory);
        let low_memory = (0.05 * allocatable).min(GIB);
        let needed_headroom =
            low_memory + totals.unfilled_requests + LEAK_HORIZON_SECONDS * totals.leak_rate;

        peak.cpu = peak.cpu.max(TrueCpuLoad::of(kernel));
        peak.memory = peak.memory.max(totals.memory / allocatable);
        peak.memory_is_short |= kernel.memory_headroom() <= needed_headroom;
        peak.has_numa_pressure |= kernel.has_numa_pressure();
        peak.requests = peak.requests.max(totals.requests);
    }

    /// Counts in how many of the last `seconds` a condition held.
    pub(crate) fn count(&self, seconds: usize, holds: impl Fn(&PeakLoad) -> bool) -> usize {
        let recent = self.seconds.iter().take(seconds);
        recent.filter(|peak| holds(peak)).count()
    }

    /// Whether a condition held in any of the last `seconds`.
    pub(crate) fn any(&self, seconds: usize, holds: impl Fn(&PeakLoad) -> bool) -> bool {
        self.seconds.iter().take(seconds).any(holds)
    }

    pub(crate) fn peak_requests(&self) -> Resources {
        let requests = self.seconds.iter().map(|peak| peak.requests);
        requests.fold(Resources::default(), Resources::max)
    }
}
