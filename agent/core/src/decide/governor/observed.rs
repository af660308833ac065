//! What policies that only observe would have done, added up.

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

/// It stays when the policies go live, until one is observed again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObservedTotals {
    pub since: Option<Timestamp>,
    pub running: bool,
    pub seconds: f64,
    /// The room that amplification would have added, in millicores or bytes, times seconds.
    gain_seconds: PerResource<f64>,
    pub evictions: u64,
    pub tainted_seconds: f64,
}

impl ObservedTotals {
    /// Adds one cycle.
    pub fn step(&mut self, snapshot: &Snapshot, policy: &NodePolicy, decisions: &Decisions) {
        let was_running = std::mem::replace(&mut self.running, policy.observes_any_resource_rule());
        if !self.running {
            return;
        } else if !was_running {
            *self = Self {
                since: Some(snapshot.wall),
                running: true,
                ..Self::default()
            };
        }
        let seconds = CYCLE.as_secs_f64();
        self.seconds += seconds;
        let closed = decisions
            .observed_taints
            .iter()
            .any(|taint| *taint != Taint::Busy);
        self.tainted_seconds += if closed { seconds } else { 0.0 };
        if policy
            .amplification
            .as_ref()
            .is_some_and(|policy| policy.observe)
            && let Some(breakdown) = &decisions.amplification
        {
            let gain = breakdown.size().allocatable - snapshot.node.status.allocatable;
            self.gain_seconds =
                PerResource::from_fn(|it| self.gain_seconds[it] + gain.get(it) * seconds);
        }
        self.count_evictions(decisions);
    }

    pub fn count_evictions(&mut self, decisions: &Decisions) {
        let observed = decisions
            .events
            .iter()
            .filter(|note| note.observed && note.reason == EventReason::Evict);
        self.evictions += observed.count() as u64;
    }

    pub fn mean_gain(&self) -> Resources {
        Resources::from_fn(|each| self.gain_seconds[each] / self.seconds)
    }
}
