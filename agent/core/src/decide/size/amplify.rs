//! The amplification ratio, and the size that follows from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    formula::{Formula, load_factor},
    predict::Prediction,
};
use crate::{
    decide::{
        input::{CYCLE, Load, PodUse, Snapshot},
        reason::{Figure, Term},
    },
    model::{Amount, Bytes, Moment, NodeSize, PerResource, Ratio, Resource, Resources},
    policy::Amplification,
};

const RISE_TIME: Duration = Duration::from_secs(15);
/// A rising ratio this close to its goal has arrived.
const ARRIVED: f64 = 0.02;
pub(crate) const NO_READING: &str = "lack of a reading of use";

/// How a node's amplified size comes about, before the restart floor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    pub real: NodeSize,
    /// O: the requests of pods with exclusive cores.
    pub exclusive: Resources,
    pub static_ratio: PerResource<Ratio>,
    /// Absent where the ratio is static, or there is no reading.
    pub realtime: PerResource<Option<Formula>>,
    /// Absent where the ratio is static, or there is no agent to predict it.
    #[serde(default)]
    pub predicted: PerResource<Option<Prediction>>,
    pub ratio: PerResource<Ratio>,
}

impl Breakdown {
    /// The result that these readings settle at. With no reading a dynamic ratio is 1.
    pub fn work_out(
        snapshot: &Snapshot,
        (load, swapped): (Load, Bytes),
        predicted: PerResource<Option<Prediction>>,
        rule: &Amplification,
    ) -> (Self, PerResource<Figure>) {
        let (static_ratio, exclusive) = (rule.static_ratio, snapshot.exclusive());
        let mut all = Self {
            static_ratio,
            exclusive,
            predicted,
            ..Self::none(snapshot.node.real)
        };
        let figures = PerResource::from_fn(|each| {
            let mut ratio = Figure::new(None, "static ratio", static_ratio[each].0.into());
            let swapped = if each == Resource::Memory {
                swapped.as_f64()
            } else {
                0.0
            };
            if rule.target_load[each].is_some() {
                let found =
                    load[each].and_then(|used| formula(snapshot, each, (used, swapped), rule));
                all.realtime[each] = found.as_ref().map(|found| found.0);
                ratio = match found {
                    Some((formula, usage)) => ratio.at_most("load", formula.term_with(usage)),
                    None => ratio.at_most(NO_READING, 1.0),
                };
            }
            ratio = predicted[each]
                .iter()
                .fold(ratio, |ratio, it| it.bound(ratio));
            ratio = if ratio.value < 1.0 {
                ratio.at_least("real size", 1.0)
            } else {
                ratio
            };
            all.ratio[each] = Ratio(ratio.value);
            ratio
        });
        (all, figures)
    }

    /// What the real-time formula alone allows.
    pub fn realtime_ratio(&self, resource: Resource) -> Option<Ratio> {
        Some(Ratio(
            self.realtime[resource]?
                .ratio()
                .min(self.static_ratio[resource].0)
                .max(1.0),
        ))
    }

    /// What the prediction alone allows.
    pub fn predicted_ratio(&self, resource: Resource) -> Option<Ratio> {
        self.predicted[resource].map(|it| bounded(self.static_ratio[resource], Some(it)))
    }

    /// A node with no amplification.
    pub fn none(real: NodeSize) -> Self {
        let ones = PerResource::from_fn(|_| Ratio::ONE);
        let (realtime, predicted, exclusive) = Default::default();
        Self {
            real,
            exclusive,
            static_ratio: ones,
            realtime,
            predicted,
            ratio: ones,
        }
    }

    pub fn size(&self) -> NodeSize {
        self.size_at(self.ratio)
    }

    pub fn size_at(&self, ratio: PerResource<Ratio>) -> NodeSize {
        let amplify = |real| Resources::from_fn(|each| self.term(real, each, ratio[each]).value());
        NodeSize {
            capacity: amplify(self.real.capacity),
            allocatable: amplify(self.real.allocatable),
        }
    }

    /// (A0 − O) × R + O, and capacity alike.
    fn term(&self, real: Resources, each: Resource, ratio: Ratio) -> Term {
        let exclusive = || Term::Amount(each, self.exclusive.min(real).get(each), "exclusive");
        (Term::Amount(each, real.get(each), "").less(exclusive()) * ratio.0.into())
            .plus(exclusive())
    }

    /// The allocatable to aim at, for pods that need `floor`.
    pub fn goal(&self, each: Resource, floor: Resources) -> Figure {
        let term = self.term(self.real.allocatable, each, self.ratio[each]);
        let whole = Resources::from_fn(|_| term.value()).get(each);
        let figure = Figure::new(each, "ratio", term).held_at("", whole);
        figure.at_least("restart floor", floor.get(each))
    }

    /// The ratio that gives this allocatable.
    pub fn ratio_for(&self, allocatable: Resources) -> PerResource<Ratio> {
        let (shared, amplified) = (
            self.real.allocatable - self.exclusive,
            allocatable - self.exclusive,
        );
        PerResource::from_fn(|each| {
            Ratio((amplified.get(each) / shared.get(each).max(1.0)).max(1.0))
        })
    }
}

pub(crate) fn bounded(ratio: Ratio, prediction: Option<Prediction>) -> Ratio {
    prediction.map_or(ratio, |prediction| Ratio(ratio.0.min(prediction.ratio().0)))
}

/// With its U in parts.
fn formula(
    snapshot: &Snapshot,
    resource: Resource,
    (total, swapped): (f64, f64),
    rule: &Amplification,
) -> Option<(Formula, Term)> {
    let target = rule.target_load[resource]?;
    let factor = |usage, requests| {
        load_factor(resource, usage, requests).unwrap_or(1.0 / rule.static_ratio[resource].0)
    };
    let request = |each: &&PodUse| each.pod.requests.get(resource);
    // A pod with no reading is not subtracted, which errs toward a lower ratio.
    let used = |each: &&PodUse| each.get(resource).unwrap_or(0.0);

    let (exclusive, shared): (Vec<_>, Vec<_>) = snapshot
        .pods
        .iter()
        .partition(|each| snapshot.is_exclusive(&each.pod));
    let measured = (total - exclusive.iter().map(used).sum::<f64>()).max(0.0);
    let requests: f64 = shared.iter().map(request).sum();

    // A young pod counts as at least its request at the older pods' load, or each cold pod would
    // make room for another. One with no request adds nothing to Q, and stays with the rest.
    let is_young = |each: &&PodUse| snapshot.is_young(&each.pod) && request(each) > 0.0;
    let young: Vec<_> = shared.into_iter().filter(is_young).collect();
    let older_load = factor(
        measured + swapped - young.iter().map(used).sum::<f64>(),
        requests - young.iter().map(request).sum::<f64>(),
    );
    let to_come = young
        .iter()
        .map(|each| (request(each) * older_load - used(each)).max(0.0));
    let amount = |value, label| Term::Amount(resource, value, label);
    let usage = amount(measured, "").plus(amount(swapped, "in swap"));
    let usage = usage.plus(amount(
        to_come.sum(),
        "expected of young pods, by their requests",
    ));
    let cap = rule.static_ratio[resource];
    Some((
        Formula::new(snapshot, resource, requests, usage.value(), target, cap),
        usage,
    ))
}

/// Smooths the rises of a dynamic ratio.
#[derive(Default)]
pub(crate) struct Amplifier {
    last: Option<(Moment, PerResource<Ratio>)>,
}

impl Amplifier {
    pub(crate) fn smooth(
        &mut self,
        snapshot: &Snapshot,
        rule: &Amplification,
        (all, figures): &mut (Breakdown, PerResource<Figure>),
    ) {
        let published = all.ratio_for(snapshot.node.published().allocatable);
        let last = self
            .last
            .map(|(at, ratio)| (snapshot.now.since(at).min(CYCLE), ratio));
        let (elapsed, before) = last.unwrap_or((CYCLE, published));
        for each in Resource::ALL
            .into_iter()
            .filter(|each| rule.target_load[*each].is_some())
        {
            let (before, goal) = (before[each].0, all.ratio[each].0);
            let most = bounded(rule.static_ratio[each], all.predicted[each]).0;
            let held = before.min(published[each].0).min(most);
            let (step, ratio) = match all.realtime[each] {
                None => ("last ratio, for lack of a reading", held),
                Some(_) if goal - before <= ARRIVED => continue,
                Some(_) => (
                    "smoothing of rises",
                    approach(before, goal, elapsed, RISE_TIME),
                ),
            };
            (all.ratio[each], figures[each]) =
                (Ratio(ratio), figures[each].clone().held_at(step, ratio));
        }
        self.last = Some((snapshot.now, all.ratio));
    }

    /// For a node whose kernel protects each pod's request from reclaim. If the requests outgrew
    /// the node, cache that counts as room could not be dropped, and the kernel would kill unwarned.
    pub(crate) fn hold_memory_at_real_size(
        &mut self,
        (all, figures): &mut (Breakdown, PerResource<Figure>),
    ) {
        all.ratio.memory = Ratio::ONE;
        figures.memory = figures
            .memory
            .clone()
            .held_at("memory protection of kubepods", 1.0);
        if let Some((_, ratio)) = &mut self.last {
            ratio.memory = Ratio::ONE;
        }
    }
}

/// Moves `value` toward `goal` as a first-order lag would in `elapsed`.
pub(crate) fn approach(value: f64, goal: f64, elapsed: Duration, time_constant: Duration) -> f64 {
    goal + (value - goal) * (-elapsed.div_duration_f64(time_constant)).exp()
}
