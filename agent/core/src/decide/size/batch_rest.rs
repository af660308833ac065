//! Keeps the batch offer still on a node that has no batch pods.
//!
//! Each change of the offer closes the node to all pods for some seconds, so that the scheduler and
//! kubelet cannot disagree about it. Where nobody takes the offer, following the load is not worth
//! that.

use std::time::Duration;

use crate::{
    model::{Moment, PerResource, Resource, Resources},
    policy::Batch,
};

/// The offer follows the load for this long after the last batch pod, or an edit of the policy.
const FOLLOWS_FOR: Duration = Duration::from_secs(300);
/// Otherwise it moves only when it has been off by this share of the real size, for this long.
const LARGE_DRIFT: f64 = 0.1;
const SUSTAINED: Duration = Duration::from_secs(1800);

#[derive(Default)]
pub(super) struct Rest {
    rule: Option<Batch>,
    follows_until: Moment,
    /// Since when the offer has been far from its goal, and whether it is too low.
    drifting: PerResource<Option<(Moment, bool)>>,
}

impl Rest {
    /// Takes what the node's batch pods request, once a cycle.
    pub(crate) fn observe(&mut self, now: Moment, held: Resources, rule: Option<&Batch>) {
        let is_edited = self
            .rule
            .as_ref()
            .is_some_and(|before| Some(before) != rule);
        if is_edited || held != Resources::default() {
            self.follows_until = now + FOLLOWS_FOR;
        }
        self.rule = rule.cloned();
    }

    /// Whether the offer stays as it is. `drift` is its goal less the offer, as a share of the real size.
    pub(crate) fn holds(&mut self, resource: Resource, drift: f64, now: Moment) -> bool {
        let is_too_low = drift > 0.0;
        let drifting = &mut self.drifting[resource];
        if drift.abs() < LARGE_DRIFT {
            *drifting = None;
        } else if drifting.is_none_or(|(_, was_too_low)| was_too_low != is_too_low) {
            *drifting = Some((now, is_too_low));
        }

        let is_sustained = drifting.is_some_and(|(since, _)| now.since(since) >= SUSTAINED);
        now >= self.follows_until && !is_sustained
    }
}
