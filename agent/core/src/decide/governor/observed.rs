//! Adds up what policies in observe mode would have done, so that an operator can weigh them
//! before enforcing them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::decisions::Decisions;
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        reason::EventReason,
    },
    model::{PerResource, Resources, Taint},
    policy::NodePolicy,
};

/// The totals of one period of observation.
///
/// They stay when the policies are enforced, and start afresh when a policy next observes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObservedTotals {
    /// When the period began.
    pub since: Option<Timestamp>,
    /// The period is not over yet.
    pub running: bool,
    /// The length of the period.
    pub seconds: f64,
    /// The allocatable that amplification would have added, in millicores or bytes, times seconds.
    gain_seconds: PerResource<f64>,
    /// How many pods would have been evicted.
    pub evictions: u64,
    /// How long a taint would have kept new pods off the node.
    pub tainted_seconds: f64,
}

impl ObservedTotals {
    pub(super) fn add_cycle(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        decisions: &Decisions,
    ) {
        if !policy.observes_any_resource_rule() {
            self.running = false;
            return;
        }
        if !self.running {
            *self = Self {
                since: Some(snapshot.wall),
                running: true,
                ..Self::default()
            };
        }

        let seconds = CYCLE.as_secs_f64();
        self.seconds += seconds;

        // The busy taint only makes the scheduler prefer other nodes.
        let observed_taints = &decisions.observed_taints;
        if observed_taints.iter().any(|taint| *taint != Taint::Busy) {
            self.tainted_seconds += seconds;
        }

        if let Some(amplification) = &policy.amplification
            && amplification.observe
            && let Some(breakdown) = &decisions.amplification
        {
            let gain = breakdown.size().allocatable - snapshot.node.status.allocatable;
            self.gain_seconds = PerResource::from_fn(|resource| {
                self.gain_seconds[resource] + gain.get(resource) * seconds
            });
        }

        self.add_evictions(decisions);
    }

    pub(super) fn add_evictions(&mut self, decisions: &Decisions) {
        let observed_evictions = decisions
            .events
            .iter()
            .filter(|event| event.observed && event.reason == EventReason::Evict);
        self.evictions += observed_evictions.count() as u64;
    }

    /// Returns the allocatable that amplification would have added, on average over the period.
    pub fn mean_gain(&self) -> Resources {
        Resources::from_fn(|resource| self.gain_seconds[resource] / self.seconds)
    }
}
