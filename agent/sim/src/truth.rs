//! The node's true load over the last two minutes, for the checks to go by.

use std::collections::VecDeque;

use super::{hardware::MIB, kernel::Kernel};
use plimsoll_core::model::{Resource, Resources};

const KEPT_SECONDS: usize = 120;

/// The worst of one second. Loads are shares of the real allocatable.
#[derive(Clone, Copy, Default)]
pub(crate) struct Second {
    pub online_cpu: f64,
    pub all_cpu: f64,
    pub memory: f64,
    /// Memory is nearly gone, or will be within 40 s.
    pub memory_is_short: bool,
    pub numa_is_short: bool,
    pub requests: Resources,
}

#[derive(Default)]
pub(crate) struct Truth {
    /// The latest first.
    seconds: VecDeque<Second>,
}

/// The greater of the pods' share of the allocatable, and the whole node's of its capacity.
pub(crate) fn cpu_load(kernel: &Kernel, with_best_effort: bool) -> f64 {
    let used = kernel.totals.online_cpu
        + if with_best_effort {
            kernel.best_effort_cpu()
        } else {
            0.0
        };
    (used / kernel.hardware.allocatable(Resource::Cpu))
        .max((used + kernel.daemons_cpu()) / kernel.hardware.cpu())
}

impl Truth {
    pub(crate) fn begin_second(&mut self) {
        self.seconds.truncate(KEPT_SECONDS);
        self.seconds.push_front(Second::default());
    }

    pub(crate) fn observe(&mut self, kernel: &Kernel) {
        let (Some(it), totals) = (self.seconds.front_mut(), &kernel.totals) else {
            return;
        };
        let allocatable = kernel.hardware.allocatable(Resource::Memory);
        let little = (0.05 * allocatable).min(1024.0 * MIB);
        it.online_cpu = it.online_cpu.max(cpu_load(kernel, false));
        it.all_cpu = it.all_cpu.max(cpu_load(kernel, true));
        it.memory = it.memory.max(totals.memory / allocatable);
        it.memory_is_short |= kernel.room() <= little + totals.to_fill + 40.0 * totals.leak;
        it.numa_is_short |= kernel.numa_is_pressed();
        it.requests = it.requests.max(totals.requests);
    }

    /// In how many of the last seconds something held.
    pub(crate) fn count(&self, seconds: usize, holds: impl Fn(&Second) -> bool) -> usize {
        self.seconds
            .iter()
            .take(seconds)
            .filter(|it| holds(it))
            .count()
    }

    pub(crate) fn most_requests(&self) -> Resources {
        self.seconds
            .iter()
            .map(|it| it.requests)
            .fold(Resources::default(), Resources::max)
    }
}
