//! Decides when the state folder is written.
//!
//! The state is saved whenever it changes. What changes in every cycle, the usage history and the
//! observed totals, is saved only at a *checkpoint*: each half hour, and when the agent stops.

use std::time::Duration;

use super::{
    driver::{Action, Driver},
    effective_policy::EffectivePolicy,
    observed::ObservedTotals,
    review::Reviewer,
    saved_state::SavedState,
};
use crate::model::Moment;

/// The time between checkpoints. A crash costs this much history, which is filled as any gap is.
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(30);

/// Remembers what the state folder holds.
pub(super) struct StateSaver {
    saved: SavedState,
    checkpoint_at: Moment,
    checkpointed_totals: ObservedTotals,
}

impl StateSaver {
    pub(super) fn new(saved: SavedState, now: Moment) -> Self {
        Self {
            checkpoint_at: now,
            checkpointed_totals: saved.observed_totals,
            saved,
        }
    }

    pub(super) fn save_if_changed(&mut self, state: SavedState, driver: &mut dyn Driver) {
        if state == self.saved {
            return;
        }

        self.saved = state.clone();
        if driver.save_state(state).is_err() {
            self.forget_saved();
        }
    }

    /// Makes the next state count as changed.
    pub(super) fn forget_saved(&mut self) {
        self.saved = SavedState::default();
    }

    /// Whether the saved state says that the cgroups hold something of Plimsoll's.
    pub(super) fn saved_in_force(&self) -> bool {
        self.saved.in_force
    }

    pub(super) fn checkpoint_is_due(&self, now: Moment) -> bool {
        now.since(self.checkpoint_at) >= CHECKPOINT_INTERVAL
    }

    /// Saves the history, and sets the observed totals aside for the next save of the state.
    pub(super) fn checkpoint(
        &mut self,
        reviewer: &Reviewer,
        policy: &EffectivePolicy,
        driver: &mut dyn Driver,
    ) {
        self.checkpoint_at = driver.clock().now;
        self.checkpointed_totals = reviewer.observed_totals;

        if !policy.lock_held_by_other {
            driver.perform(Action::SaveHistory(reviewer.predictor.history().clone()));
        }
    }

    /// Returns the observed totals as of the last checkpoint.
    pub(super) fn checkpointed_totals(&self) -> ObservedTotals {
        self.checkpointed_totals
    }
}
