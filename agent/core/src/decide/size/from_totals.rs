//! The ratio of a node, computed from its pods' totals alone.
//!
//! `plimsoll assess` asks for a node's ratio millions of times, which is too often to build a
//! snapshot of its pods and an explanation. This module applies the same formulas and bounds to
//! totals that the caller keeps up to date. A test holds it to the Governor's own result.

use super::{
    formula::{Assumptions, Formula},
    predict::predicted_peak,
    weekly_sum::DailyPeaks,
};
use crate::{
    model::{Autoscaler, PoolState, Ratio, Resource, Resources},
    policy::Amplification,
};

/// The totals of one resource over a node's pods, in millicores or bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodTotals {
    pub requests: f64,
    /// The present use of the pods that are past their warm-up.
    pub usage: f64,
    /// The requests of the pods that have only just started.
    pub warming_up: f64,
    /// The peaks of the pods that have a day of history, if there are any such pods.
    pub peaks: Option<DailyPeaks>,
    /// The requests of the pods that have no day of history.
    pub without_history: f64,
}

/// The ratio at which a node comes to rest, for one resource.
#[derive(Clone, Copy, Debug)]
pub struct SteadyRatio {
    pub ratio: Ratio,
    /// The node is overcommitted, and its use or its predicted peak has reached the target.
    pub is_at_target: bool,
}

/// Returns the ratio of a node with this `real` allocatable, in `pool`.
pub fn ratio_from_totals(
    rule: &Amplification,
    pool: &PoolState,
    real: Resources,
    resource: Resource,
    totals: &PodTotals,
) -> SteadyRatio {
    let static_ratio = rule.static_ratio[resource];
    let Some(assumptions) = Assumptions::new(Some(pool), rule, resource) else {
        return SteadyRatio {
            ratio: static_ratio,
            is_at_target: false,
        };
    };

    let load_factor = assumptions.load_factor(totals.usage, totals.requests - totals.warming_up);
    let usage = totals.usage + totals.warming_up * load_factor;
    let present = Formula::new(real, &assumptions, totals.requests, usage);

    let peaks = totals.peaks.unwrap_or_default();
    let estimated = totals.without_history * assumptions.default_load_factor;
    let peak = predicted_peak(
        &assumptions,
        static_ratio,
        totals.requests,
        peaks,
        estimated,
    );
    let predicted = Formula::new(real, &assumptions, totals.requests, peak);

    let of_pool = || {
        let has_history = totals.peaks.is_some();
        pool.ratio_of_node(real, resource, has_history).0
    };
    let allowed = match rule.autoscaler {
        None => present.ratio().min(predicted.ratio()),
        Some(Autoscaler::Karpenter) => of_pool().min(predicted.ratio()),
        Some(Autoscaler::ClusterAutoscaler) => of_pool(),
    };

    SteadyRatio {
        ratio: Ratio(allowed.min(static_ratio.0).max(1.0)),
        is_at_target: present.is_at_target() || predicted.is_at_target(),
    }
}
