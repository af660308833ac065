//! What a pool would need without Plimsoll, on the same history: by its requests alone, under a
//! static ratio, and under a model of a rightsizer. Also the risk on other numbers of nodes.
//!
//! All of these are for a fixed number of nodes, which is an autoscaled pool's at its peak.

use serde::Serialize;

use super::{Candidate, Fit, Search, fewest_nodes};
use crate::assess::trial::{NodeSupply, Sizing, TrialLimits, TrialSetup};

/// The share of an assessment's work that is done before the curve.
const WORK_BEFORE_CURVE: f64 = 0.85;
const CURVE_POINTS: usize = 7;
/// The curve reaches this share of the chosen number of nodes to either side of it.
const CURVE_REACH: f64 = 0.3;
/// A rightsizer is given up to this many times today's nodes, since pods may request too little.
const MAX_GROWTH_OF_RIGHTSIZED_POOL: usize = 4;

/// The risk at one number of nodes.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CurvePoint {
    pub(crate) nodes: usize,
    /// The overloaded share under the chosen policy, or `None` if pods could be Pending.
    pub(crate) overloaded_share: Option<f64>,
    /// The same under a static ratio at the caps.
    pub(crate) static_overloaded_share: Option<f64>,
    /// Both shares if every pod is placed all the same, for the chart.
    #[serde(skip)]
    pub(crate) forced_share: f64,
    #[serde(skip)]
    pub(crate) forced_static_share: f64,
}

/// The fewest nodes of each alternative, or `None` where it does not work on as many as are tried.
pub(crate) struct Alternatives {
    pub(crate) by_requests: Option<Fit>,
    /// A static ratio that passes the same trials as Plimsoll's policy.
    pub(crate) best_static: Option<Fit>,
    /// The rightsized requests only have to fit. Their risk is what it is.
    pub(crate) rightsizer: Option<Fit>,
}

impl Search<'_> {
    /// `most_nodes` is the most that the pool needs today.
    pub(crate) fn alternatives(&self, most_nodes: usize) -> Alternatives {
        let fewest_that_fit = |sizing, limit| {
            let fits = |nodes| {
                let setup = self.without_plimsoll(sizing, NodeSupply::Fixed(nodes));
                self.judge.measure(setup, TrialLimits::SCHEDULABLE)
            };
            fewest_nodes(limit, fits).fit
        };

        // A static ratio may set large pods aside too.
        let mut best_static: Option<Fit> = None;
        for layout in [self.shared].into_iter().chain(self.dedicated) {
            let is_safe = |nodes| {
                let at_caps =
                    self.without_plimsoll(Sizing::Static(self.caps()), NodeSupply::Fixed(nodes));
                self.judge.is_safe(TrialSetup { layout, ..at_caps })
            };
            let limit = best_static.as_ref().map_or(most_nodes + 1, |fit| fit.nodes);
            best_static = fewest_nodes(limit, is_safe).fit.or(best_static);
        }

        let rightsizer = fewest_that_fit(Sizing::Rightsized, most_nodes + 1).or_else(|| {
            fewest_that_fit(
                Sizing::Rightsized,
                MAX_GROWTH_OF_RIGHTSIZED_POOL * most_nodes + 1,
            )
        });
        Alternatives {
            by_requests: fewest_that_fit(Sizing::REAL, most_nodes),
            best_static,
            rightsizer,
        }
    }

    /// The risk in the later half on numbers of nodes around `chosen`, which is one of them.
    pub(crate) fn curve(&self, candidate: &Candidate, chosen: usize) -> Vec<CurvePoint> {
        (self.progress)(WORK_BEFORE_CURVE);
        if self.judge.model.pool.autoscaler.is_some() {
            return Vec::new();
        }

        let points_to_a_side = CURVE_POINTS / 2;
        let stride = (chosen as f64 * CURVE_REACH / points_to_a_side as f64).ceil() as usize;
        let fewest = candidate.layout.dedicated.len() + 1;
        let points_below = points_to_a_side.min(chosen.saturating_sub(fewest) / stride);

        let point = |nodes| {
            let supply = NodeSupply::Fixed(nodes);
            let plimsoll = self.judge.sample_later_half(self.setup(candidate, supply));
            let at_caps = self.without_plimsoll(Sizing::Static(self.caps()), supply);
            let at_caps = self.judge.sample_later_half(at_caps);
            CurvePoint {
                nodes,
                overloaded_share: (plimsoll.forced == 0).then_some(plimsoll.overloaded),
                static_overloaded_share: (at_caps.forced == 0).then_some(at_caps.overloaded),
                forced_share: plimsoll.overloaded,
                forced_static_share: at_caps.overloaded,
            }
        };
        let counts = (chosen - points_below * stride..).step_by(stride);
        counts.take(CURVE_POINTS).map(point).collect()
    }
}
