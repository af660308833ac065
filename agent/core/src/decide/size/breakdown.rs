//! The amplification ratio, and the size that follows from it.
//!
//! To amplify a node is to publish a larger allocatable than kubelet reports, so that the scheduler
//! places more pods on it. The ratio is the least of the policy's static ratio, what present use
//! allows, and what the predicted peak allows. It is never under 1.

use serde::{Deserialize, Serialize};

use super::{
    formula::{Formula, load_factor},
    predict::Predictions,
};
use crate::{
    decide::{
        input::{Load, PodUsage, Snapshot},
        reason::{Derivation, Expression},
    },
    model::{Amount, Bytes, NodeSize, PerResource, Ratio, Resource, Resources, Share},
    policy::Amplification,
};

/// The ratios of a node and what they were computed from. They give its size before the restart
/// floor is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SizeBreakdown {
    /// Kubelet's own capacity and allocatable.
    pub real: NodeSize,
    /// The requests of pods with exclusive cores, which are not amplified.
    pub exclusive: Resources,
    pub static_ratio: PerResource<Ratio>,
    /// The formula for present use. It is `None` where the ratio is static or use is unknown.
    pub realtime: PerResource<Option<Formula>>,
    /// The predicted peak. It is `None` where the ratio is static or no agent predicts it.
    #[serde(default)]
    pub predicted: Predictions,
    /// The ratio that results.
    pub ratio: PerResource<Ratio>,
}

/// A breakdown, and for each ratio the steps that explain it.
pub(crate) struct ExplainedRatios {
    pub(crate) breakdown: SizeBreakdown,
    pub(crate) derivations: PerResource<Derivation>,
}

impl ExplainedRatios {
    /// Computes the ratios that `load` allows. A dynamic ratio with no reading of use is 1.
    ///
    /// `swapped` is the pods' memory in swap, which counts as use since they will want it back.
    pub(crate) fn compute(
        snapshot: &Snapshot,
        load: Load,
        swapped: Bytes,
        predicted: Predictions,
        rule: &Amplification,
    ) -> Self {
        let mut breakdown = SizeBreakdown {
            static_ratio: rule.static_ratio,
            exclusive: snapshot.exclusive(),
            predicted,
            ..SizeBreakdown::unamplified(snapshot.node.real)
        };

        let derivations = PerResource::from_fn(|resource| {
            let static_ratio = rule.static_ratio[resource];
            let mut ratio = Derivation::new(None, "static ratio", static_ratio.0.into());

            match (rule.target_load[resource], load[resource]) {
                (None, _) => {}
                (Some(_), None) => ratio = ratio.at_most("lack of a reading of use", 1.0),
                (Some(target), Some(used)) => {
                    let inputs = RealtimeInputs {
                        resource,
                        used,
                        swapped,
                        target,
                        static_ratio,
                    };
                    let (formula, expression) = realtime_formula(snapshot, &inputs);
                    breakdown.realtime[resource] = Some(formula);
                    ratio = ratio.at_most("load", expression);
                }
            }

            if let Some(prediction) = &predicted[resource] {
                ratio = prediction.cap(ratio);
            }
            if ratio.value < 1.0 {
                ratio = ratio.at_least("real size", 1.0);
            }

            breakdown.ratio[resource] = Ratio(ratio.value);
            ratio
        });

        Self {
            breakdown,
            derivations,
        }
    }

    /// Sets one ratio to another value, and records `step` as the reason.
    pub(super) fn override_ratio(&mut self, resource: Resource, step: &'static str, ratio: f64) {
        self.breakdown.ratio[resource] = Ratio(ratio);
        self.derivations[resource] = self.derivations[resource].clone().held_at(step, ratio);
    }
}

impl SizeBreakdown {
    /// The breakdown of a node whose ratios are all 1.
    pub fn unamplified(real: NodeSize) -> Self {
        let ones = PerResource::from_fn(|_| Ratio::ONE);
        Self {
            real,
            exclusive: Resources::default(),
            static_ratio: ones,
            realtime: PerResource::default(),
            predicted: PerResource::default(),
            ratio: ones,
        }
    }

    /// The ratio that present use alone allows, between 1 and the static ratio.
    pub fn realtime_ratio(&self, resource: Resource) -> Option<Ratio> {
        let unbounded = self.realtime[resource]?.ratio();
        let static_ratio = self.static_ratio[resource].0;
        Some(Ratio(unbounded.min(static_ratio).max(1.0)))
    }

    /// The ratio that the predicted peak alone allows, between 1 and the static ratio.
    pub fn predicted_ratio(&self, resource: Resource) -> Option<Ratio> {
        let unbounded = self.predicted[resource]?.ratio();
        Some(Ratio(self.static_ratio[resource].0.min(unbounded.0)))
    }

    /// The capacity and allocatable at the resulting ratios.
    pub fn size(&self) -> NodeSize {
        self.size_at(self.ratio)
    }

    /// The capacity and allocatable at other ratios.
    pub fn size_at(&self, ratio: PerResource<Ratio>) -> NodeSize {
        let amplify = |real: Resources| {
            Resources::from_fn(|resource| self.amplified(real, resource, ratio[resource]).value())
        };
        NodeSize {
            capacity: amplify(self.real.capacity),
            allocatable: amplify(self.real.allocatable),
        }
    }

    /// Returns `(real − exclusive) × ratio + exclusive` for one resource.
    fn amplified(&self, real: Resources, resource: Resource, ratio: Ratio) -> Expression {
        let exclusive = self.exclusive.min(real).get(resource);
        let exclusive = Expression::labelled(resource, exclusive, "exclusive");

        let shared = Expression::amount(resource, real.get(resource)).less(exclusive.clone());
        (shared * Expression::Factor(ratio.0)).plus(exclusive)
    }

    /// The allocatable to aim at: what the ratio gives, and at least the restart floor.
    pub fn goal(&self, resource: Resource, floor: Resources) -> Derivation {
        let amplified = self.amplified(self.real.allocatable, resource, self.ratio[resource]);
        let in_whole_units = Resources::from_fn(|_| amplified.value()).get(resource);

        // Rounding is too small a difference to be shown as a step, so it needs no name.
        Derivation::new(resource, "ratio", amplified)
            .held_at("", in_whole_units)
            .at_least("restart floor", floor.get(resource))
    }

    /// The ratios that would give this allocatable.
    pub fn ratio_for(&self, allocatable: Resources) -> PerResource<Ratio> {
        let shared_real = self.real.allocatable - self.exclusive;
        let shared_amplified = allocatable - self.exclusive;

        PerResource::from_fn(|resource| {
            let ratio = shared_amplified.get(resource) / shared_real.get(resource).max(1.0);
            Ratio(ratio.max(1.0))
        })
    }

    /// Returns a size with this allocatable, and a capacity that is amplified by the same ratio.
    ///
    /// Where the allocatable is that of `previous` or of the goal, so is the capacity. Computing it
    /// again could round another way, and cause a needless write.
    pub(super) fn with_allocatable(&self, previous: NodeSize, allocatable: Resources) -> NodeSize {
        let goal = self.size();
        let recomputed = self.size_at(self.ratio_for(allocatable));

        let capacity = Resources::from_fn(|resource| {
            let wanted = allocatable.get(resource);
            if previous.allocatable.get(resource) == wanted {
                previous.capacity.get(resource)
            } else if goal.allocatable.get(resource) == wanted {
                goal.capacity.get(resource)
            } else {
                recomputed.capacity.get(resource)
            }
        });

        NodeSize {
            capacity: capacity.max(allocatable),
            allocatable,
        }
    }
}

/// What the formula for present use needs besides the pods.
struct RealtimeInputs {
    resource: Resource,
    /// The use of all pods, in millicores or bytes.
    used: f64,
    swapped: Bytes,
    target: Share,
    static_ratio: Ratio,
}

/// Returns the formula for present use, and the same as an expression for `explain`, in which the
/// usage is split into measured, swapped and expected use.
fn realtime_formula(snapshot: &Snapshot, inputs: &RealtimeInputs) -> (Formula, Expression) {
    let resource = inputs.resource;
    let swapped = match resource {
        Resource::Cpu => 0.0,
        Resource::Memory => inputs.swapped.as_f64(),
    };

    let request_of = |usage: &PodUsage| usage.pod.requests.get(resource);
    // A pod with no reading is not subtracted, which errs toward a lower ratio.
    let use_of = |usage: &PodUsage| usage.get(resource).unwrap_or(0.0);
    let total_requests = |pods: &[&PodUsage]| pods.iter().copied().map(request_of).sum::<f64>();
    let total_use = |pods: &[&PodUsage]| pods.iter().copied().map(use_of).sum::<f64>();

    let (exclusive_pods, shared_pods): (Vec<_>, Vec<_>) = snapshot
        .pods
        .iter()
        .partition(|usage| snapshot.is_exclusive(&usage.pod));
    let measured = (inputs.used - total_use(&exclusive_pods)).max(0.0);
    let requests = total_requests(&shared_pods);

    // A young pod counts as using at least its request at the older pods' load factor, or each cold
    // pod would make room for another. A pod with no request adds nothing to Q, so it is left among
    // the older ones.
    let young_pods: Vec<_> = shared_pods
        .into_iter()
        .filter(|usage| snapshot.is_young(&usage.pod) && request_of(usage) > 0.0)
        .collect();
    let older_use = measured + swapped - total_use(&young_pods);
    let older_requests = requests - total_requests(&young_pods);
    let older_load_factor =
        load_factor(resource, older_use, older_requests).unwrap_or(1.0 / inputs.static_ratio.0);
    let expected: f64 = young_pods
        .iter()
        .map(|usage| (request_of(usage) * older_load_factor - use_of(usage)).max(0.0))
        .sum();

    let expected_label = "expected of young pods, by their requests";
    let usage = Expression::amount(resource, measured)
        .plus(Expression::labelled(resource, swapped, "in swap"))
        .plus(Expression::labelled(resource, expected, expected_label));

    let formula = Formula::new(
        snapshot,
        resource,
        requests,
        usage.value(),
        inputs.target,
        inputs.static_ratio,
    );
    (formula, formula.expression_with_usage(usage))
}
