//! The times of past evictions, by their cause.

use std::collections::BTreeMap;

use plimsoll_core::{decide::EvictionCause, model::Moment};

use crate::timeline::Timeline;

/// When evictions were ordered, or when they happened, oldest first.
#[derive(Default)]
pub(crate) struct EvictionLog {
    times: BTreeMap<EvictionCause, Vec<Moment>>,
}

impl EvictionLog {
    pub(crate) fn record(&mut self, cause: EvictionCause, now: Moment) {
        self.times.entry(cause).or_default().push(now);
    }

    pub(crate) fn latest(&self, cause: EvictionCause) -> Option<Moment> {
        self.times.get(&cause)?.last().copied()
    }

    /// Counts the entries for this cause in the last `seconds`.
    pub(crate) fn count_within(
        &self,
        cause: EvictionCause,
        seconds: f64,
        time: &Timeline,
    ) -> usize {
        let times = self.times.get(&cause).into_iter().flatten();
        times
            .filter(|at| time.seconds_since(**at) < seconds)
            .count()
    }

    pub(crate) fn total(&self) -> usize {
        self.times.values().map(Vec::len).sum()
    }
}
