//! Searches for the policy with which a pool needs the fewest nodes.
//!
//! The policy and the number of nodes are chosen by the earlier half of the history. The later half
//! then shows the risk of that choice, as a future that the choice could not know would.

use std::ops::Range;

use anyhow::Result;
use plimsoll_core::{
    model::{PerResource, Ratio},
    policy::{Amplification, NodePolicy},
};
use plimsoll_policy::PolicySettings;
use serde::Serialize;

use super::{
    loads::{HistoryHalves, PoolLoads},
    policies::PolicyCandidate,
    pool::PoolHistory,
    trial::{Bottleneck, Trial, TrialLimits, TrialOutcome},
};

/// The share of the accepted risk that the earlier half may use up.
const SHARE_OF_RISK_FOR_CHOOSING: f64 = 0.5;
/// The earlier half must bear this many times the use that it had.
const GROWTH: f32 = 1.1;
const MAX_EVICTIONS_PER_POD_DAY: f64 = 0.01;
/// This many of the boldest candidates are also tried with the right to evict any pod.
const EVICTING_CANDIDATES: usize = 2;
/// A search ends this close to the answer, as a share of it.
const PRECISION: f64 = 0.01;
/// Each success makes the search's next stride this many times as long.
const STRIDE_FACTOR: usize = 8;
const MAX_CURVE_POINTS: usize = 8;
/// The curve leaves out a risk above this share of node-time.
const MAX_CURVE_RISK: f64 = 0.05;

/// The risk at one number of nodes. A share is `None` where pods would be Pending, or where the risk
/// is off the curve's scale.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CurvePoint {
    pub(super) nodes: usize,
    pub(super) overloaded_share: Option<f64>,
    pub(super) static_overloaded_share: Option<f64>,
}

/// A number of nodes that is enough, and how the later half goes on them.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) nodes: usize,
    pub(super) outcome: TrialOutcome,
}

/// The result of the search for one pool.
pub(super) struct SearchResult {
    pub(super) choice: PolicyCandidate,
    pub(super) nodes: usize,
    /// Why fewer nodes do not do.
    pub(super) bottleneck: Option<Bottleneck>,
    pub(super) outcome: TrialOutcome,
    /// The nodes that the pods need with no amplification.
    pub(super) by_requests: usize,
    /// The best that a static ratio does in the later half at no more risk, with hindsight.
    pub(super) best_static: Option<Fit>,
    pub(super) curve: Vec<CurvePoint>,
}

/// The best candidate so far.
struct Best {
    choice: PolicyCandidate,
    nodes: usize,
    /// The outcome is `None` until some candidate has passed its trials.
    outcome: Option<TrialOutcome>,
    bottleneck: Option<Bottleneck>,
}

/// The result of a search over the number of nodes.
struct Fewest {
    fit: Option<Fit>,
    /// Why the last trial that failed did.
    bottleneck: Option<Bottleneck>,
}

/// The inputs of the search for one pool.
pub(super) struct Search<'a> {
    pub(super) pool: &'a PoolHistory,
    pub(super) loads: &'a PoolLoads,
    pub(super) settings: &'a PolicySettings,
    /// The share of node-time that may be overloaded.
    pub(super) risk: f64,
    /// This is called with each trial's number of nodes.
    pub(super) progress: &'a dyn Fn(usize),
}

impl Search<'_> {
    pub(super) fn run(&self) -> Result<SearchResult> {
        let halves = self.loads.halves();
        let later = &halves.later;
        let nodes_now = self.pool.nodes.len();

        let best = self.best_candidate(&halves)?;
        let policy = best.choice.resolve(self.pool, self.settings)?;

        // If no candidate passes even on today's nodes, the report shows how badly that goes.
        let outcome = best.outcome.unwrap_or_else(|| {
            let forced = TrialLimits {
                forces_placement: true,
                ..TrialLimits::SCHEDULABLE
            };
            let outcome = self.trial(&policy, later, forced, best.nodes);
            outcome.unwrap_or_default()
        });

        let unamplified = static_policy(PerResource::from_fn(|_| Ratio::ONE));
        let by_requests = fewest_nodes(nodes_now, |nodes| {
            self.trial(&unamplified, later, TrialLimits::SCHEDULABLE, nodes)
        });

        let at_caps = static_policy(self.settings.caps());
        let same_risk = TrialLimits::at_risk(outcome.overloaded * (1.0 + f64::EPSILON));
        let best_static = fewest_nodes(nodes_now + 1, |nodes| {
            self.trial(&at_caps, later, same_risk, nodes)
        });

        Ok(SearchResult {
            choice: best.choice,
            nodes: best.nodes,
            bottleneck: best.bottleneck,
            outcome,
            by_requests: by_requests.fit.map_or(nodes_now, |fit| fit.nodes),
            best_static: best_static.fit,
            curve: self.curve(&policy, &at_caps, later, best.nodes),
        })
    }

    /// Tries each candidate, the boldest first. A more cautious one wins a tie, and one that evicts
    /// any pod has to save a node.
    fn best_candidate(&self, halves: &HistoryHalves) -> Result<Best> {
        let candidates = PolicyCandidate::most_cautious_first(self.settings.caps());
        let boldest_first = candidates.iter().rev().copied();
        let evicting = boldest_first.clone().take(EVICTING_CANDIDATES);
        let evicting = evicting.map(|candidate| PolicyCandidate {
            evicts_any_pod: true,
            ..candidate
        });

        let mut best = Best {
            choice: candidates[0],
            nodes: self.pool.nodes.len(),
            outcome: None,
            bottleneck: None,
        };
        for candidate in boldest_first.chain(evicting) {
            let policy = candidate.resolve(self.pool, self.settings)?;
            let passes = |nodes| self.try_both_halves(&policy, halves, nodes);

            let mut tie = None;
            if !candidate.evicts_any_pod {
                let nodes = best.nodes;
                match passes(nodes) {
                    Ok(outcome) => tie = Some(Fit { nodes, outcome }),
                    Err(bottleneck) => {
                        best.bottleneck.get_or_insert(bottleneck);
                        continue;
                    }
                }
            }

            let fewer = fewest_nodes(best.nodes, passes);
            if fewer.fit.is_some() || best.bottleneck.is_none() {
                best.bottleneck = fewer.bottleneck;
            }
            if let Some(fit) = fewer.fit.or(tie) {
                best.choice = candidate;
                best.nodes = fit.nodes;
                best.outcome = Some(fit.outcome);
            }
        }
        Ok(best)
    }

    /// Returns the outcome of the later half, if the earlier half passes its cautious limits.
    fn try_both_halves(
        &self,
        policy: &NodePolicy,
        halves: &HistoryHalves,
        nodes: usize,
    ) -> Result<TrialOutcome, Bottleneck> {
        // Memory cannot be throttled, so the earlier half may never run out of it.
        let cautious = TrialLimits {
            overloaded: PerResource {
                cpu: self.risk * SHARE_OF_RISK_FOR_CHOOSING,
                memory: 0.0,
            },
            evictions_per_pod_day: MAX_EVICTIONS_PER_POD_DAY,
            growth: GROWTH,
            forces_placement: false,
        };
        self.trial(policy, &halves.earlier, cautious, nodes)?;

        // The later half's risk is reported and chooses nothing, but its pods must find a node.
        self.trial(policy, &halves.later, TrialLimits::SCHEDULABLE, nodes)
    }

    /// The risk in `steps` under both policies, from three quarters of `chosen` up to today's nodes.
    /// One of the points is at `chosen`.
    fn curve(
        &self,
        policy: &NodePolicy,
        static_policy: &NodePolicy,
        steps: &Range<usize>,
        chosen: usize,
    ) -> Vec<CurvePoint> {
        let nodes_now = self.pool.nodes.len();
        let lowest = chosen * 3 / 4;
        let stride = (nodes_now - lowest).div_ceil(MAX_CURVE_POINTS);
        let strides_below = chosen.saturating_sub(lowest.max(1)) / stride;
        let first = chosen - strides_below * stride;

        let limits = TrialLimits::at_risk(MAX_CURVE_RISK);
        let risk = |policy, nodes| {
            let outcome = self.trial(policy, steps, limits, nodes).ok()?;
            Some(outcome.overloaded)
        };
        (first..=nodes_now)
            .step_by(stride)
            .map(|nodes| CurvePoint {
                nodes,
                overloaded_share: risk(policy, nodes),
                static_overloaded_share: risk(static_policy, nodes),
            })
            .collect()
    }

    fn trial(
        &self,
        policy: &NodePolicy,
        steps: &Range<usize>,
        limits: TrialLimits,
        nodes: usize,
    ) -> Result<TrialOutcome, Bottleneck> {
        (self.progress)(nodes);
        Trial::new(self.pool, self.loads, policy, nodes, limits).run(steps.clone())
    }
}

/// Finds the fewest nodes, under `limit`, on which `trial` passes.
///
/// Most searches end near the top, so this one goes down from there in growing strides, and bisects
/// once a trial has failed.
fn fewest_nodes(limit: usize, trial: impl Fn(usize) -> Result<TrialOutcome, Bottleneck>) -> Fewest {
    let resolution = |nodes: usize| ((nodes as f64 * PRECISION) as usize).max(1);

    let mut result = Fewest {
        fit: None,
        bottleneck: None,
    };
    let mut too_few = 0;
    let mut enough = limit;
    let mut stride = resolution(enough);

    while enough - too_few > resolution(enough) {
        let nodes = enough.saturating_sub(stride).max(too_few.midpoint(enough));
        match trial(nodes) {
            Ok(outcome) => {
                result.fit = Some(Fit { nodes, outcome });
                enough = nodes;
                stride *= STRIDE_FACTOR;
            }
            Err(bottleneck) => {
                result.bottleneck = Some(bottleneck);
                too_few = nodes;
            }
        }
    }
    result
}

fn static_policy(static_ratio: PerResource<Ratio>) -> NodePolicy {
    let rule = Amplification {
        static_ratio,
        target_load: PerResource::default(),
        ..Amplification::default()
    };
    NodePolicy::amplifying(rule, "assess")
}
