//! The one ratio of an autoscaled pool.
//!
//! At the week's peak the whole pool is to reach the policy's target, and nine of its nodes in ten
//! are to stay short of overload. A cut is made at once, and a rise in small steps.
//!
//! Under Karpenter a node that has history keeps itself from overload. There the busiest nodes limit
//! only the CPU ratio of new nodes, which often get the hot pods that an HPA has just added.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::history::PoolHistory;
use crate::{
    model::{Autoscaler, PoolRatio, Ratio, RatioLimit, Reserve, Resource},
    policy::Amplification,
};

/// The ratio moves in multiples of this many hundredths, so that noise moves no node.
const STEP_HUNDREDTHS: f64 = 5.0;
const MAX_RISE: f64 = 0.25;
const MIN_RISE_FROM_REST: f64 = 0.1;
const RISE_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
const WAIT_AFTER_CUT: SignedDuration = SignedDuration::from_hours(24);

/// When the ratio of one resource last rose, and when load last cut it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LastChanges {
    rise: Option<Timestamp>,
    cut: Option<Timestamp>,
}

/// What the ratio of one resource follows from.
pub(super) struct RatioInputs<'a> {
    pub(super) now: Timestamp,
    pub(super) resource: Resource,
    pub(super) rule: &'a Amplification,
    pub(super) reserve: Option<Reserve>,
    pub(super) history: &'a PoolHistory,
    pub(super) has_nodes: bool,
    pub(super) memory_is_protected: bool,
}

/// Returns the ratio that follows `current`, and records a change in `last`.
pub(super) fn next(inputs: &RatioInputs, previous: PoolRatio, last: &mut LastChanges) -> PoolRatio {
    let allowed = allowed_ratio(inputs);
    let current = previous.value;

    // A static ratio is the operator's own figure, and needs no history.
    let is_static = inputs.rule.target_load[inputs.resource].is_none();
    if is_static || allowed.value == current {
        return allowed;
    }

    if allowed.value < current {
        if allowed.limit != RatioLimit::MaxRatio {
            last.cut = Some(inputs.now);
        }
        return allowed;
    }

    // A rise packs the nodes anew, and that alone can change the pool's figures by a step.
    let is_at_rest = !matches!(
        previous.limit,
        RatioLimit::RecentRise | RatioLimit::ShortHistory
    );
    let is_small = allowed.value < round_down(current.0 + MIN_RISE_FROM_REST);
    if is_at_rest && is_small && allowed.limit != RatioLimit::MaxRatio {
        return PoolRatio {
            value: current,
            limit: allowed.limit,
        };
    }

    if let Some(limit) = reason_not_to_rise(inputs, *last) {
        return PoolRatio {
            value: current,
            limit,
        };
    }

    last.rise = Some(inputs.now);
    let one_step_up = round_down(current.0 + MAX_RISE);
    if one_step_up < allowed.value {
        return PoolRatio {
            value: one_step_up,
            limit: RatioLimit::RecentRise,
        };
    }
    allowed
}

/// The highest ratio that the policy and the history allow.
fn allowed_ratio(inputs: &RatioInputs) -> PoolRatio {
    let RatioInputs { resource, rule, .. } = *inputs;

    let mut allowed = PoolRatio {
        value: rule.static_ratio[resource],
        limit: RatioLimit::MaxRatio,
    };
    let mut lower_to = |ratio: f64, limit| {
        let value = round_down(ratio);
        if value < allowed.value {
            allowed = PoolRatio { value, limit };
        }
    };

    if resource == Resource::Memory && inputs.memory_is_protected {
        lower_to(1.0, RatioLimit::MemoryProtection);
    }

    if let Some(target) = rule.target_with(inputs.reserve, resource)
        && let Some(peak) = inputs.history.peak(resource)
    {
        let load_factor = peak.whole_pool.max(rule.min_load_factor[resource]);
        lower_to(target.0 / load_factor, RatioLimit::PeakLoad);

        // Memory cannot be throttled, so there the busiest nodes must keep to the target too.
        let max_load = match (resource, rule.autoscaler) {
            (Resource::Cpu, Some(Autoscaler::Karpenter)) => f64::INFINITY,
            (Resource::Cpu, _) => 1.0,
            (Resource::Memory, _) => target.0,
        };
        lower_to(
            max_load / peak.busiest_nodes.max(f64::EPSILON),
            RatioLimit::BusiestNodes,
        );
    }
    allowed
}

/// The highest CPU ratio of a node with no history of its own, if that needs a limit.
pub(super) fn limit_of_new_nodes(rule: &Amplification, history: &PoolHistory) -> Option<Ratio> {
    if rule.autoscaler != Some(Autoscaler::Karpenter) || rule.target_load.cpu.is_none() {
        return None;
    }

    let load_factor = history.peak(Resource::Cpu)?.busiest_nodes;
    let limit = round_down(1.0 / load_factor.max(f64::EPSILON));
    (limit < rule.static_ratio.cpu).then_some(limit)
}

fn reason_not_to_rise(inputs: &RatioInputs, last: LastChanges) -> Option<RatioLimit> {
    let RatioInputs { now, history, .. } = *inputs;
    let is_within = |time: Option<Timestamp>, span| {
        time.is_some_and(|time| now.duration_since(time).abs() < span)
    };

    if !history.has_a_day(now) || history.peak(inputs.resource).is_none() {
        Some(RatioLimit::ShortHistory)
    } else if history.is_stale(now) || !inputs.has_nodes {
        Some(RatioLimit::NoRecentSample)
    } else if is_within(last.cut, WAIT_AFTER_CUT) {
        Some(RatioLimit::RecentCut)
    } else if is_within(last.rise, RISE_INTERVAL) {
        Some(RatioLimit::RecentRise)
    } else {
        None
    }
}

/// Rounds down to a step, but not below 1.
fn round_down(ratio: f64) -> Ratio {
    // The allowance keeps an error in the last digit from costing a whole step.
    let steps = (ratio * 100.0 / STEP_HUNDREDTHS + 1e-9).floor();
    Ratio((steps * STEP_HUNDREDTHS / 100.0).max(1.0))
}
