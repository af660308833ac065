//! The agent's decisions for a node that exists only in a trace, as in `replay` and `assess`.
//!
//! A trace has one sample for each *slot* of five minutes. That is too coarse for the Governor's
//! turns, so each method here covers a whole slot in one call.

use std::time::Duration;

use super::{decisions::Decisions, review::Reviewer, steady_state::SteadyState};
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        pressure::eviction::EvictionOrder,
        size::{history::HistorySlot, predict::Predictions},
    },
    model::{PerResource, Share},
    policy::{Amplification, NodePolicy},
};

/// How many cycles of a slot the pressure rules see. This fills their usual window.
const CYCLES_PER_SLOT: usize = 12;

/// A stand-in for the Governor, with its prediction and its pressure rules.
#[derive(Default)]
pub struct OfflineGovernor {
    reviewer: Reviewer,
}

/// The state of a node at the end of a slot.
pub struct ReplayedSlot {
    pub steady_state: SteadyState,
    /// The predicted peaks. They are given under a static ratio too, where they bind nothing.
    pub peaks: Predictions,
}

impl OfflineGovernor {
    /// Adds the snapshot to the history as one slot, and moves its wall clock to the slot's end.
    pub fn replay_slot(&mut self, snapshot: &mut Snapshot, policy: &NodePolicy) -> ReplayedSlot {
        let predictor = &mut self.reviewer.predictor;
        predictor.observe(snapshot);

        let slot_length = Duration::from_secs(HistorySlot::SECONDS.unsigned_abs());
        if let Ok(slot_end) = snapshot.wall.saturating_add(slot_length) {
            snapshot.wall = slot_end;
        }

        let Some(amplification) = &policy.amplification else {
            return ReplayedSlot {
                steady_state: SteadyState::of(snapshot, policy),
                peaks: Predictions::default(),
            };
        };

        // Only a resource with a target load is predicted, so each one that lacks it gets a dummy.
        let target_load = amplification.rule.target_load;
        let predicts_everything = Amplification {
            target_load: PerResource::from_fn(|resource| {
                Some(target_load[resource].unwrap_or(Share(0.0)))
            }),
            ..amplification.rule.clone()
        };
        let best_effort_is_held_back = false;
        let peaks = predictor.predict(snapshot, best_effort_is_held_back, &predicts_everything);

        let binding_peaks = PerResource::from_fn(|resource| match target_load[resource] {
            Some(_) => peaks[resource],
            None => None,
        });
        ReplayedSlot {
            steady_state: SteadyState::with_predictions(snapshot, policy, binding_peaks),
            peaks,
        }
    }

    /// Runs the pressure rules through a slot in which the use stands still, and returns the first
    /// eviction that they order.
    pub fn evaluate_pressure(
        &mut self,
        snapshot: &mut Snapshot,
        policy: &NodePolicy,
    ) -> Option<EvictionOrder> {
        for _ in 0..CYCLES_PER_SLOT {
            let mut decisions = Decisions::default();
            snapshot.now = snapshot.now + CYCLE;
            self.reviewer
                .evaluate_all_rules(snapshot, policy, Vec::new(), &mut decisions);

            if decisions.eviction.is_some() {
                return decisions.eviction;
            }
        }
        None
    }
}
