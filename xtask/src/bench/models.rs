//! Models of how Volcano and Koordinator choose the best-effort quota, as those projects document.
//!
//! This module has only the arithmetic, in millicores. `running::model_loop` runs it on cgroups.
//! Both models get the benefit of the doubt: they count online use correctly, over the latest
//! second.

use std::time::Duration;

/// The share of the machine that pods may use in all, for every contender that has a budget. Only
/// the services section varies it.
pub(super) const DEFAULT_THRESHOLD_PERCENT: u64 = 80;
/// The time before each decision over which a model averages online use.
pub(super) const SAMPLE_WINDOW: Duration = Duration::from_secs(1);

/// Returns the best-effort budget: what online use leaves below the threshold.
pub(super) fn budget(threshold_percent: u64, capacity: u64, online_use: u64) -> u64 {
    (capacity * threshold_percent / 100).saturating_sub(online_use)
}

/// Returns the best-effort budget at the default threshold.
pub(super) fn default_budget(capacity: u64, online_use: u64) -> u64 {
    budget(DEFAULT_THRESHOLD_PERCENT, capacity, online_use)
}

/// The project whose quota loop is modelled.
#[derive(Clone, Copy, Debug)]
pub(super) enum Model {
    Koordinator,
    Volcano,
}

impl Model {
    /// Returns the time between two decisions.
    pub(super) fn period(self) -> Duration {
        match self {
            Self::Koordinator => Duration::from_secs(1),
            Self::Volcano => Duration::from_secs(13),
        }
    }

    /// Returns the smallest quota that the model ever writes.
    pub(super) fn min_quota(self) -> u64 {
        match self {
            Self::Koordinator => 20,
            Self::Volcano => 10,
        }
    }

    /// Moves the quota towards the budget. Returns `None` if the change is too small to write.
    ///
    /// A cut is made in one step, while an increase is limited.
    pub(super) fn next_quota(self, last_quota: u64, capacity: u64, budget: u64) -> Option<u64> {
        let max_increase = match self {
            Self::Koordinator => capacity / 10,
            // A tenth of nothing would keep the quota at 0 for ever.
            Self::Volcano if last_quota == 0 => capacity,
            Self::Volcano => last_quota / 10,
        };
        let min_change = match self {
            Self::Koordinator => capacity / 100,
            Self::Volcano => last_quota / 100,
        };

        let quota = budget.min(last_quota + max_increase);
        if quota.abs_diff(last_quota) < min_change.max(1) {
            return None;
        }
        Some(quota)
    }
}

#[cfg(test)]
mod tests {
    use super::Model::{Koordinator, Volcano};
    use super::*;

    /// The test machine's size. With no online use, its budget is 1,600 millicores.
    const CAPACITY: u64 = 2000;

    fn next_quota(model: Model, last_quota: u64, online_use: u64) -> Option<u64> {
        model.next_quota(last_quota, CAPACITY, default_budget(CAPACITY, online_use))
    }

    #[test]
    fn a_cut_is_made_in_one_step() {
        for model in [Koordinator, Volcano] {
            assert_eq!(next_quota(model, 1600, 1000), Some(600));
            assert_eq!(next_quota(model, 1600, 1900), Some(0));
        }
    }

    #[test]
    fn volcano_limits_changes_relative_to_the_last_quota() {
        // The quota rises by at most 10% of itself.
        assert_eq!(next_quota(Volcano, 600, 0), Some(660));

        // A change of under 1% of it is not written.
        assert_eq!(next_quota(Volcano, 600, 1005), None);
        assert_eq!(next_quota(Volcano, 600, 1006), Some(594));

        // From 0 it returns to the budget at once.
        assert_eq!(next_quota(Volcano, 0, 0), Some(1600));
    }

    #[test]
    fn koordinator_limits_changes_relative_to_capacity() {
        // The quota rises by at most 10% of the machine.
        assert_eq!(next_quota(Koordinator, 600, 0), Some(800));

        // A change of under 1% of the machine is not written.
        assert_eq!(next_quota(Koordinator, 600, 1019), None);
        assert_eq!(next_quota(Koordinator, 600, 1020), Some(580));
    }
}
