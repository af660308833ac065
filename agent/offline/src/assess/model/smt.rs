//! Allows for simultaneous multithreading (SMT), under which two vCPUs share one core.
//!
//! The kernel charges a second on a hardware thread as a second, however busy its sibling is. It
//! fills idle cores first, so the first half of a node's vCPUs is worth much more than the second.
//! The model therefore adds up *work*: the CPU time that a pod would take on cores of its own.

use crate::replay::UsageSample;

/// The work that two busy vCPUs of one core do, as a multiple of what one does alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SmtYield(pub f32);

impl SmtYield {
    /// Each vCPU is a whole core.
    pub const WHOLE_CORES: Self = Self(2.0);
    /// What is assumed of hardware threads, unless the user knows better.
    pub const TYPICAL: Self = Self(1.25);

    /// The work that is done in `used` millicores, on a node that has `size`.
    pub(crate) fn work_in(self, used: f32, size: f32) -> f32 {
        let on_shared_cores = (used - size / 2.0).max(0.0);
        used - on_shared_cores * (2.0 - self.0)
    }

    /// The millicores that `work` takes on a node that has `size`. They are more than the size if
    /// the node is overloaded.
    pub(crate) fn time_for(self, work: f32, size: f32) -> f32 {
        let on_shared_cores = (work - size / 2.0).max(0.0);
        work + on_shared_cores * (1.0 / (self.0 - 1.0) - 1.0)
    }

    /// The work and the memory that a node of this size can hold.
    pub(crate) fn capacity_of(self, size: UsageSample) -> UsageSample {
        UsageSample {
            millicores: self.work_in(size.millicores, size.millicores),
            ..size
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_half_of_a_nodes_threads_does_a_quarter_of_the_work() {
        for (used, work) in [(400.0, 400.0), (800.0, 575.0), (1000.0, 625.0)] {
            assert_eq!(SmtYield::TYPICAL.work_in(used, 1000.0), work);
            assert_eq!(SmtYield::TYPICAL.time_for(work, 1000.0), used);
            assert_eq!(SmtYield::WHOLE_CORES.time_for(used, 1000.0), used);
        }
    }
}
