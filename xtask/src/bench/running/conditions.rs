//! The conditions under which a contender starts a run.

use crate::bench::models::{self, DEFAULT_THRESHOLD_PERCENT};

/// The threshold for a run, and the steady state in which a model begins it.
#[derive(Clone, Copy)]
pub(in crate::bench) struct StartConditions {
    /// The share of the machine that pods may use in all. Plimsoll uses only this field.
    pub threshold_percent: u64,
    /// The online use, in millicores, to which a model's first quota is already adapted.
    pub online_millis: u64,
    /// The share of its period, from 0 to 1, for which a model waits before its first sample.
    pub phase: f64,
}

impl Default for StartConditions {
    fn default() -> Self {
        Self {
            threshold_percent: DEFAULT_THRESHOLD_PERCENT,
            online_millis: 0,
            phase: 0.0,
        }
    }
}

impl StartConditions {
    /// Returns the best-effort budget with which a model starts, in millicores.
    pub(super) fn initial_budget(self, capacity_millis: u64) -> u64 {
        models::budget(self.threshold_percent, capacity_millis, self.online_millis)
    }
}
