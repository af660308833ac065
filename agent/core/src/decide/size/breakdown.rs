//! The amplification ratio, and the size that follows from it.
//!
//! To amplify a node is to publish a larger allocatable than kubelet reports, so that the scheduler
//! places more pods on it. The ratio is the least of the policy's static ratio, what present use
//! allows, and what the predicted peak allows. It is never under 1.
//!
//! An autoscaler spends all that is published, so on its nodes the pool's slow ratio takes the place
//! of present use. Cluster Autoscaler also copies any node as its model of a new one, so there the
//! node's own prediction is left out too.

use serde::{Deserialize, Serialize};

use super::{
    formula::{Assumptions, Formula},
    predict::{Prediction, Predictions},
    shared_load::SharedLoad,
};
use crate::{
    decide::{
        input::{Load, Snapshot},
        reason::{Derivation, Expression},
    },
    model::{Autoscaler, Bytes, NodeSize, PerResource, PoolState, Ratio, Resource, Resources},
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
    /// The capacity stays as kubelet reports it.
    #[serde(default)]
    pub allocatable_only: bool,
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
            allocatable_only: rule.allocatable_only,
            ..SizeBreakdown::unamplified(snapshot.node.real)
        };
        let pool = rule.autoscaler.and(snapshot.pool.as_ref());
        let is_uniform = pool.is_some() && rule.autoscaler == Some(Autoscaler::ClusterAutoscaler);

        let derivations = PerResource::from_fn(|resource| {
            let static_ratio = rule.static_ratio[resource];
            let mut ratio = Derivation::new(None, "policy's ratio", static_ratio.0.into());

            let assumptions = Assumptions::new(snapshot.pool.as_ref(), rule, resource);
            let mut by_load = None;
            if let (Some(assumptions), Some(used)) = (&assumptions, load[resource]) {
                let shared = SharedLoad::new(snapshot, resource, used, swapped);
                let (formula, expression) = shared.formula(assumptions);
                breakdown.realtime[resource] = Some(formula);
                by_load = Some(expression);
            }

            if let Some(pool) = pool {
                ratio = cap_by_pool(ratio, pool, snapshot.node.real.allocatable, resource);
                if resource == Resource::Cpu {
                    ratio = cap_new_node(ratio, pool, predicted.cpu);
                }
            } else if let Some(expression) = by_load {
                ratio = ratio.at_most("load", expression);
            } else if assumptions.is_some() {
                ratio = ratio.at_most("lack of a reading of use", 1.0);
            }

            if !is_uniform && let Some(prediction) = &predicted[resource] {
                ratio = prediction.cap(ratio);
            }
            if ratio.value < 1.0 {
                ratio = ratio.at_least("node's real size", 1.0);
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

fn cap_by_pool(
    ratio: Derivation,
    pool: &PoolState,
    real: Resources,
    resource: Resource,
) -> Derivation {
    let of_pool = pool.ratio[resource];
    let ratio = ratio.at_most(of_pool.limit.description(), of_pool.value.0);

    if real.get(resource) < pool.largest_pod.get(resource) {
        ratio.at_most("pool's largest pod, which must not be placed here", 1.0)
    } else {
        ratio
    }
}

fn cap_new_node(ratio: Derivation, pool: &PoolState, prediction: Option<Prediction>) -> Derivation {
    let has_history = prediction.is_some_and(|prediction| prediction.is_from_history());

    match pool.new_node_cpu_limit {
        Some(limit) if !has_history => {
            ratio.at_most("pool's busiest nodes, until this one has history", limit.0)
        }
        Some(_) | None => ratio,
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
            allocatable_only: false,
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
        let capacity = if self.allocatable_only {
            self.real.capacity
        } else {
            amplify(self.real.capacity)
        };

        NodeSize {
            capacity,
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
        let goal = Derivation::new(resource, "ratio", amplified).held_at("", in_whole_units);

        // An observed size has no floor, and a step of zero would say that the pods request nothing.
        let floor = floor.get(resource);
        if floor == 0.0 {
            return goal;
        }
        goal.at_least("pods' requests (restart floor)", floor)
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

    /// Returns a size with this allocatable. Its capacity is real, or amplified by the same ratio.
    ///
    /// Where the allocatable is that of `previous` or of the goal, so is the capacity. Computing it
    /// again could round another way, and cause a needless write.
    pub(super) fn with_allocatable(&self, previous: NodeSize, allocatable: Resources) -> NodeSize {
        if self.allocatable_only {
            return NodeSize {
                capacity: self.real.capacity,
                allocatable,
            };
        }

        let goal = self.size();
        let recomputed = self.size_at(self.ratio_for(allocatable));

        let capacity = Resources::from_fn(|resource| {
            let wanted = allocatable.get(resource);
            let was_amplified_alike = previous.capacity.get(resource) >= wanted;
            if previous.allocatable.get(resource) == wanted && was_amplified_alike {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Millicores;

    #[test]
    fn the_restart_floor_is_a_step_only_where_there_is_one() {
        let breakdown = SizeBreakdown::unamplified(NodeSize::default());
        let steps_with = |cpu| {
            let floor = Resources {
                cpu,
                ..Resources::default()
            };
            breakdown.goal(Resource::Cpu, floor).to_string()
        };

        assert!(steps_with(Millicores(1250)).contains("restart floor"));
        assert!(!steps_with(Millicores(0)).contains("restart floor"));
    }
}
