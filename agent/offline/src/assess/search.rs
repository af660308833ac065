//! The fewest nodes. They are chosen by the earlier half of the history, and judged by the later.

use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use super::{
    loads::{HistoryHalves, PoolLoads},
    policies::PolicyCandidate,
    pool::PoolHistory,
    trial::{Bound, Limits, Outcome, Trial},
};
use plimsoll_core::{
    model::{PerResource, Ratio},
    policy::{Amplification, NodePolicy, Source, Sourced},
};
use plimsoll_policy::PolicySettings;

/// The share of the risk that the earlier half may use up, and the growth that it must bear.
const CHOOSING_RISK: f64 = 0.5;
const GROWTH: f32 = 1.1;
/// For each pod and day.
const EVICTIONS: f64 = 0.01;
/// How many of the boldest choices are also tried with the right to evict any pod.
const EVICTING: usize = 2;
/// A search ends this close to the answer, as a share of it.
const PRECISION: f64 = 0.01;
/// The curve has this many points at most, and ends at this risk.
const POINTS: usize = 8;
const WORST_SHOWN: f64 = 0.05;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Point {
    pub nodes: usize,
    /// Each is absent where pods would be Pending, or the risk is off the scale.
    pub overloaded_share: Option<f64>,
    pub static_overloaded_share: Option<f64>,
}

pub(super) struct Found {
    pub choice: PolicyCandidate,
    pub nodes: usize,
    pub bound: Option<Bound>,
    pub outcome: Outcome,
    /// With no amplification.
    pub by_requests: usize,
    /// The best static ratio in the later half at no more risk, with hindsight.
    pub fixed: Option<(usize, Outcome)>,
    pub curve: Vec<Point>,
}

pub(super) struct Search<'a> {
    pub pool: &'a PoolHistory,
    pub loads: &'a PoolLoads,
    pub settings: &'a PolicySettings,
    /// The share of node-time that may be overloaded.
    pub risk: f64,
    /// Hears of each trial's nodes.
    pub progress: &'a dyn Fn(usize),
}

/// The policy, the steps and the limits of some trials.
type Terms<'a> = (&'a NodePolicy, &'a Range<usize>, Limits);

impl Search<'_> {
    pub(super) fn run(&self) -> Result<Found> {
        let (HistoryHalves { earlier, later }, now, caps) = (
            self.loads.halves(),
            self.pool.nodes.len(),
            self.settings.caps(),
        );
        // Memory cannot be throttled, so the earlier half may never run out of it.
        let overloaded = PerResource {
            cpu: self.risk * CHOOSING_RISK,
            memory: 0.0,
        };
        let cautious = Limits {
            overloaded,
            evictions: EVICTIONS,
            growth: GROWTH,
            forces: false,
        };
        // Risk that comes later is reported, and chooses nothing. Pods that come later must have room.
        let does = |policy: &NodePolicy, nodes| {
            self.trial((policy, &earlier, cautious), nodes)?;
            self.trial((policy, &later, Limits::NONE), nodes)
        };
        let choices = PolicyCandidate::most_cautious_first(caps);
        let evicting = choices
            .iter()
            .rev()
            .take(EVICTING)
            .map(|it| PolicyCandidate {
                evicts_any_pod: true,
                ..*it
            });
        let (mut choice, mut nodes, mut outcome, mut bound) = (choices[0], now, None, None);
        // A more cautious choice wins a tie, and one that evicts must save a node.
        for each in choices.iter().rev().copied().chain(evicting) {
            let policy = each.resolve(self.pool, self.settings)?;
            let tie = (!each.evicts_any_pod).then(|| does(&policy, nodes));
            if let Some(Err(why)) = tie {
                bound.get_or_insert(why);
                continue;
            }
            let (fewer, why) = fewest(0..nodes, |nodes| does(&policy, nodes));
            bound = if fewer.is_some() { why } else { bound.or(why) };
            if let Some(found) = fewer.or(tie.and_then(Result::ok).map(|it| (nodes, it))) {
                (choice, nodes, outcome) = (each, found.0, Some(found.1));
            }
        }
        let policy = choice.resolve(self.pool, self.settings)?;
        let forced = || {
            self.trial(
                (
                    &policy,
                    &later,
                    Limits {
                        forces: true,
                        ..Limits::NONE
                    },
                ),
                nodes,
            )
            .ok()
        };
        let outcome = outcome.or_else(forced).unwrap_or_default();

        let at_risk = |risk| Limits {
            overloaded: PerResource::from_fn(|_| risk),
            ..Limits::NONE
        };
        let (unamplified, fixed) = (fixed(PerResource::from_fn(|_| Ratio::ONE)), fixed(caps));
        let stride = (now - nodes * 3 / 4).div_ceil(POINTS);
        let point = |nodes| {
            let share = |policy| {
                Some(
                    self.trial((policy, &later, at_risk(WORST_SHOWN)), nodes)
                        .ok()?
                        .overloaded,
                )
            };
            Point {
                nodes,
                overloaded_share: share(&policy),
                static_overloaded_share: share(&fixed),
            }
        };
        let first = (1..=nodes)
            .rev()
            .step_by(stride)
            .take_while(|it| *it >= nodes * 3 / 4)
            .last();
        Ok(Found {
            by_requests: fewest(0..now, |nodes| {
                self.trial((&unamplified, &later, Limits::NONE), nodes)
            })
            .0
            .map_or(now, |it| it.0),
            fixed: fewest(0..now + 1, |nodes| {
                self.trial(
                    (
                        &fixed,
                        &later,
                        at_risk(outcome.overloaded * (1.0 + f64::EPSILON)),
                    ),
                    nodes,
                )
            })
            .0,
            curve: (first.unwrap_or(nodes)..=now)
                .step_by(stride)
                .map(point)
                .collect(),
            choice,
            nodes,
            bound,
            outcome,
        })
    }

    fn trial(&self, (policy, steps, limits): Terms, nodes: usize) -> Result<Outcome, Bound> {
        (self.progress)(nodes);
        Trial::new((self.pool, self.loads), policy, nodes, limits).run(steps.clone())
    }
}

/// The fewest nodes that do, strictly between these, and why fewer do not. It goes down from the
/// top in growing strides, since most searches end there.
fn fewest(
    Range {
        start: mut low,
        end: mut high,
    }: Range<usize>,
    does: impl Fn(usize) -> Result<Outcome, Bound>,
) -> (Option<(usize, Outcome)>, Option<Bound>) {
    let least = |high: usize| ((high as f64 * PRECISION) as usize).max(1);
    let (mut found, mut bound, mut stride) = (None, None, least(high));
    while high - low > least(high) {
        let nodes = high.saturating_sub(stride).max(low.midpoint(high));
        match does(nodes) {
            Ok(outcome) => (high, found, stride) = (nodes, Some((nodes, outcome)), stride * 8),
            Err(why) => (low, bound) = (nodes, Some(why)),
        }
    }
    (found, bound)
}

fn fixed(static_ratio: PerResource<Ratio>) -> NodePolicy {
    let rule = Amplification {
        static_ratio,
        target_load: PerResource::default(),
    };
    let amplification = Some(Sourced {
        source: Source::Flag("assess".into()),
        observe: false,
        rule,
    });
    NodePolicy {
        amplification,
        ..NodePolicy::default()
    }
}
