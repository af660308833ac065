//! Keeps the advertised batch resources still on a node that has no batch pods.
//!
//! Each change of the batch resources taints the node for some seconds, so that the scheduler and
//! kubelet cannot disagree about them. Where no pod uses them, following the load is not worth that.

use std::time::Duration;

use crate::{
    model::{Moment, PerResource, Resource, Resources},
    policy::Batch,
};

/// The offer follows the load for this long after the last batch pod, or an edit of the policy.
const ACTIVE_PERIOD: Duration = Duration::from_secs(300);
/// Outside that period the offer moves only for a drift of this share of the real size.
const LARGE_DRIFT: f64 = 0.1;
/// How long such a drift must last.
const DRIFT_DURATION: Duration = Duration::from_secs(1800);

/// A large difference between the offer and its goal.
#[derive(Clone, Copy)]
struct Drift {
    since: Moment,
    offer_is_too_low: bool,
}

/// Decides whether an offer that nobody uses should stay as it is.
#[derive(Default)]
pub(super) struct IdleOfferDamping {
    rule: Option<Batch>,
    active_until: Moment,
    drift: PerResource<Option<Drift>>,
}

impl IdleOfferDamping {
    /// Records what the node's batch pods request, and the rule in force. Call it once a cycle.
    pub(super) fn observe(&mut self, now: Moment, requested: Resources, rule: Option<&Batch>) {
        let was_edited = self.rule.is_some() && self.rule.as_ref() != rule;
        let has_batch_pods = requested != Resources::default();
        if was_edited || has_batch_pods {
            self.active_until = now + ACTIVE_PERIOD;
        }

        self.rule = rule.cloned();
    }

    /// Records the drift, and returns whether the offer should stay as it is.
    ///
    /// `drift` is the goal less the offer, as a share of the real size.
    pub(super) fn keeps_offer(&mut self, resource: Resource, drift: f64, now: Moment) -> bool {
        let offer_is_too_low = drift > 0.0;
        let tracked = &mut self.drift[resource];
        if drift.abs() < LARGE_DRIFT {
            *tracked = None;
        } else if tracked.is_none_or(|earlier| earlier.offer_is_too_low != offer_is_too_low) {
            *tracked = Some(Drift {
                since: now,
                offer_is_too_low,
            });
        }

        let is_active = now < self.active_until;
        let has_lasted = tracked.is_some_and(|drift| now.since(drift.since) >= DRIFT_DURATION);
        !is_active && !has_lasted
    }
}
