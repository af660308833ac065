//! The load taint of an autoscaled node.
//!
//! Such a node's size moves too slowly to protect it, so it is tainted instead once its load reaches
//! the target. The taint then outlasts its cause. Otherwise the autoscaler would consolidate pods
//! back onto a node that has just shed one, and the node would shed it again.

use std::time::Duration;

use super::{
    input::Snapshot,
    pressure::eviction::EvictionOrder,
    reason::{NodeUse, PressureReason},
    size::{breakdown::SizeBreakdown, formula::Formula},
    taints::{TaintReason, TaintRequest},
};
use crate::{
    model::{Moment, Resource, Resources, Taint},
    policy::NodePolicy,
};

/// How long present use must stay at the target, so that a spike taints nothing.
const TIME_AT_TARGET: Duration = Duration::from_secs(30);
/// How long the taint outlasts the load.
const HOLD_AFTER_LOAD: Duration = Duration::from_mins(10);
/// The least time for which the taint outlasts an eviction.
const HOLD_AFTER_EVICTION: Duration = Duration::from_hours(1);
/// The longest time for which it does so while the evicted pod would not fit again.
const MAX_HOLD_AFTER_EVICTION: Duration = Duration::from_hours(24);

/// What the pressure rules have decided in this cycle.
pub(super) struct PressureSummary<'a> {
    /// A rule that is enforced wants a taint.
    pub(super) is_tainted: bool,
    pub(super) order: Option<&'a EvictionOrder>,
    pub(super) last_eviction_age: Option<Duration>,
}

/// Remembers when an autoscaled node was last loaded.
#[derive(Default)]
pub(super) struct AutoscaledTaint {
    at_target_since: Option<Moment>,
    last_loaded: Option<Moment>,
    /// The requests of the pod that the last order would evict first.
    victim_requests: Resources,
}

impl AutoscaledTaint {
    /// Runs one cycle, and returns the request for the taint if the node should have it.
    pub(super) fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        breakdown: Option<&SizeBreakdown>,
        pressure: &PressureSummary,
    ) -> Option<TaintRequest> {
        let amplification = policy.amplification.as_ref();
        let autoscaled = amplification.filter(|policy| policy.rule.autoscaler.is_some());
        let (Some(policy), Some(breakdown)) = (autoscaled, breakdown) else {
            *self = Self::default();
            return None;
        };

        if let Some(victim) = pressure.order.and_then(|order| order.candidates.first()) {
            self.victim_requests = victim.pod.requests;
        }
        let reason = self.reason(snapshot, breakdown, pressure)?;
        if snapshot.node.is_paused() {
            return None;
        }

        Some(TaintRequest {
            taint: Taint::Load,
            reason: TaintReason::Pressure(reason),
            source: Some(policy.source.clone()),
            observe: policy.observe,
        })
    }

    fn reason(
        &mut self,
        snapshot: &Snapshot,
        breakdown: &SizeBreakdown,
        pressure: &PressureSummary,
    ) -> Option<PressureReason> {
        let now = snapshot.now;

        let at_target = self.lasting_use_at_target(breakdown, now);
        if at_target.is_some() || pressure.is_tainted {
            self.last_loaded = Some(now);
        }
        if let Some(reason) = at_target.or_else(|| peak_at_target(breakdown)) {
            return Some(reason);
        }

        if let Some(elapsed) = pressure.last_eviction_age {
            let lacks_space = elapsed < MAX_HOLD_AFTER_EVICTION
                && !self.victim_would_fit(snapshot.requests(), breakdown);
            if elapsed < HOLD_AFTER_EVICTION || lacks_space {
                return Some(PressureReason::RecentEviction);
            }
        }

        let was_loaded = now.since(self.last_loaded?) < HOLD_AFTER_LOAD;
        was_loaded.then_some(PressureReason::RecentLoad)
    }

    fn lasting_use_at_target(
        &mut self,
        breakdown: &SizeBreakdown,
        now: Moment,
    ) -> Option<PressureReason> {
        let formulas = Resource::ALL.map(|resource| breakdown.realtime[resource]);
        let Some(formula) = formulas.into_iter().flatten().find(Formula::is_at_target) else {
            self.at_target_since = None;
            return None;
        };

        let since = *self.at_target_since.get_or_insert(now);
        (now.since(since) >= TIME_AT_TARGET).then(|| PressureReason::AtTarget {
            usage: node_use(&formula),
            target: formula.target,
        })
    }

    /// Whether the size that the node's predicted peak allows has space for the evicted pod.
    fn victim_would_fit(&self, requests: Resources, breakdown: &SizeBreakdown) -> bool {
        let mut ratio = breakdown.static_ratio;
        for resource in Resource::ALL {
            if let Some(predicted) = breakdown.predicted_ratio(resource) {
                ratio[resource] = predicted;
            }
        }
        (requests + self.victim_requests).fits_within(breakdown.size_at(ratio).allocatable)
    }
}

fn peak_at_target(breakdown: &SizeBreakdown) -> Option<PressureReason> {
    let predictions = Resource::ALL.map(|resource| breakdown.predicted[resource]);
    let formula = predictions
        .into_iter()
        .flatten()
        .map(|prediction| prediction.formula)
        .find(Formula::is_at_target)?;

    Some(PressureReason::PeakAtTarget {
        peak: node_use(&formula),
        target: formula.target,
    })
}

fn node_use(formula: &Formula) -> NodeUse {
    NodeUse {
        resource: formula.resource,
        used: formula.usage,
        allocatable: formula.real,
    }
}
