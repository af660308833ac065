//! The decisions of Volcano's and Koordinator's throttle loops, as documented, in millicores.
//!
//! Both get the benefit of the doubt: they count online use correctly, from the latest second.

use std::time::Duration;

/// The share of the machine that every contender with a budget lets pods use, unless it is varied.
pub(super) const THRESHOLD_PERCENT: u64 = 80;
/// Online use is the mean over this time before a decision.
pub(super) const SAMPLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) enum Model {
    Koordinator,
    Volcano,
}

/// What online use leaves of the threshold.
pub(super) fn budget(capacity: u64, online: u64) -> u64 {
    budget_at(THRESHOLD_PERCENT, capacity, online)
}

pub(super) fn budget_at(percent: u64, capacity: u64, online: u64) -> u64 {
    (capacity * percent / 100).saturating_sub(online)
}

impl Model {
    pub(super) fn period(self) -> Duration {
        Duration::from_secs(match self {
            Self::Koordinator => 1,
            Self::Volcano => 13,
        })
    }

    /// The least quota that it writes.
    pub(super) fn floor(self) -> u64 {
        match self {
            Self::Koordinator => 20,
            Self::Volcano => 10,
        }
    }

    /// The budget that follows `last`, unless the change is too small to write.
    pub(super) fn decide(self, last: u64, capacity: u64, budget: u64) -> Option<u64> {
        let (growth, jitter) = match self {
            Self::Koordinator => (capacity / 10, capacity / 100),
            Self::Volcano if last == 0 => (capacity, 0),
            Self::Volcano => (last / 10, last / 100),
        };
        let next = budget.min(last + growth);
        (next.abs_diff(last) >= jitter.max(1)).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::Model::{Koordinator, Volcano};
    use super::budget;

    #[test]
    fn cuts_are_whole() {
        for model in [Koordinator, Volcano] {
            assert_eq!(model.decide(1600, 2000, budget(2000, 1000)), Some(600));
            assert_eq!(model.decide(1600, 2000, budget(2000, 1900)), Some(0));
        }
    }

    #[test]
    fn volcano_measures_against_the_last_quota() {
        assert_eq!(Volcano.decide(600, 2000, budget(2000, 0)), Some(660));
        assert_eq!(Volcano.decide(600, 2000, budget(2000, 1005)), None);
        assert_eq!(Volcano.decide(600, 2000, budget(2000, 1006)), Some(594));
        assert_eq!(Volcano.decide(0, 2000, budget(2000, 0)), Some(1600));
    }

    #[test]
    fn koordinator_measures_against_capacity() {
        assert_eq!(Koordinator.decide(600, 2000, budget(2000, 0)), Some(800));
        assert_eq!(Koordinator.decide(600, 2000, budget(2000, 1019)), None);
        assert_eq!(Koordinator.decide(600, 2000, budget(2000, 1020)), Some(580));
    }
}
