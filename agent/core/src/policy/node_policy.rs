//! The complete set of rules for one node.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Amplification, Balance, Batch, CpuPressure, EvictionScope, MemoryPressure, NumaPressure,
    PodProtection, RuleOrigin, Source, Sourced, StopLine, Throttling, VictimSelection, Watermarks,
    enforced_rule, protection::PodSelection,
};
use crate::model::{Bytes, PerResource, Pod, PoolState, PoolStates, Ratio, Resource, Share};

/// The stop line of an overcommitted node that no policy gives one.
const DEFAULT_STOP_LINE: PerResource<Share> = PerResource {
    cpu: Share(0.9),
    memory: Share(0.85),
};

/// Every rule that applies to one node. A rule that is `None` is off.
///
/// All but `balance` and `protection` are *resource rules*: they size the node, throttle it, and
/// guard it against overload. Only those are serialized, so only those are in `state.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePolicy {
    pub amplification: Option<Sourced<Amplification>>,
    /// The pods that are neither overcommitted nor evicted.
    pub reserved: Option<Sourced<PodSelection>>,
    pub stop_line: Option<Sourced<StopLine>>,
    pub throttling: Option<Sourced<Throttling>>,
    pub batch: Option<Sourced<Batch>>,
    pub watermarks: Option<Sourced<Watermarks>>,
    pub cpu_pressure: Option<Sourced<CpuPressure>>,
    pub numa_pressure: Option<Sourced<NumaPressure>>,
    pub memory_pressure: Option<Sourced<MemoryPressure>>,
    /// A stop line that no policy asked for: see [`Self::set_default_guards`].
    pub default_stop_line: Option<Sourced<StopLine>>,
    /// A memory rule that no policy asked for. It taints the node, and never evicts.
    pub default_memory_taint: Option<Sourced<MemoryPressure>>,
    #[serde(skip)]
    pub balance: Option<Sourced<Balance>>,
    #[serde(skip)]
    pub protection: Option<Sourced<PodProtection>>,
}

impl NodePolicy {
    /// A policy that only amplifies, as a command's own and not from any object.
    pub fn amplifying(rule: Amplification, command: &str) -> Self {
        let amplification = Sourced {
            source: Source::Flag(command.into()),
            observe: false,
            rule,
        };
        Self {
            amplification: Some(amplification),
            ..Self::default()
        }
    }

    /// Returns a copy in which every rule only observes.
    #[must_use]
    pub fn to_observing(&self) -> Self {
        Self {
            amplification: self.amplification.as_ref().map(Sourced::to_observing),
            reserved: self.reserved.as_ref().map(Sourced::to_observing),
            stop_line: self.stop_line.as_ref().map(Sourced::to_observing),
            throttling: self.throttling.as_ref().map(Sourced::to_observing),
            batch: self.batch.as_ref().map(Sourced::to_observing),
            watermarks: self.watermarks.as_ref().map(Sourced::to_observing),
            cpu_pressure: self.cpu_pressure.as_ref().map(Sourced::to_observing),
            numa_pressure: self.numa_pressure.as_ref().map(Sourced::to_observing),
            memory_pressure: self.memory_pressure.as_ref().map(Sourced::to_observing),
            default_stop_line: self.default_stop_line.as_ref().map(Sourced::to_observing),
            default_memory_taint: self
                .default_memory_taint
                .as_ref()
                .map(Sourced::to_observing),
            balance: self.balance.as_ref().map(Sourced::to_observing),
            protection: self.protection.as_ref().map(Sourced::to_observing),
        }
    }

    /// Returns the part that `state.json` holds, which applies from a restart until the API server
    /// answers.
    #[must_use]
    pub(crate) fn stored_part(&self) -> Self {
        let mut stored = Self {
            balance: None,
            protection: None,
            ..self.clone()
        };
        if let Some(throttling) = &mut stored.throttling {
            throttling.rule.budget_is_default = false;
        }
        stored
    }

    /// The objects and flags that the resource rules come from.
    pub fn resource_rule_sources(&self) -> BTreeSet<&Source> {
        self.resource_rule_origins()
            .map(|origin| origin.source)
            .filter(|source| **source != Source::Default)
            .collect()
    }

    pub fn observes_any_resource_rule(&self) -> bool {
        self.resource_rule_origins().any(|origin| origin.observe)
    }

    pub fn enforces_any_resource_rule(&self) -> bool {
        self.resource_rule_origins().any(|origin| !origin.observe)
    }

    fn resource_rule_origins(&self) -> impl Iterator<Item = RuleOrigin<'_>> {
        // The pattern has no `..`, so that the compiler asks about each new rule.
        let Self {
            amplification,
            reserved,
            stop_line,
            throttling,
            batch,
            watermarks,
            cpu_pressure,
            numa_pressure,
            memory_pressure,
            default_stop_line,
            default_memory_taint,
            balance: _,
            protection: _,
        } = self;

        let origins = [
            amplification.as_ref().map(Sourced::origin),
            reserved.as_ref().map(Sourced::origin),
            stop_line.as_ref().map(Sourced::origin),
            throttling.as_ref().map(Sourced::origin),
            batch.as_ref().map(Sourced::origin),
            watermarks.as_ref().map(Sourced::origin),
            cpu_pressure.as_ref().map(Sourced::origin),
            numa_pressure.as_ref().map(Sourced::origin),
            memory_pressure.as_ref().map(Sourced::origin),
            default_stop_line.as_ref().map(Sourced::origin),
            default_memory_taint.as_ref().map(Sourced::origin),
        ];
        origins.into_iter().flatten()
    }

    /// Says for each resource whether an enforced rule amplifies it.
    pub fn amplified_resources(&self) -> PerResource<bool> {
        let Some(amplification) = enforced_rule(&self.amplification) else {
            return PerResource::default();
        };
        PerResource::from_fn(|resource| amplification.static_ratio[resource] > Ratio::ONE)
    }

    /// Whether memory is amplified while no rule may evict for it.
    pub fn lacks_memory_eviction(&self) -> bool {
        let may_evict = enforced_rule(&self.memory_pressure)
            .is_some_and(|rule| rule.victims.scope != EvictionScope::Nothing);
        self.amplified_resources().memory && !may_evict
    }

    /// Sets [`Pod::reserved`] as this policy says. The pod is copied only if that changes it.
    ///
    /// A policy that only observes reserves its pods too, which can only spare them.
    pub fn mark_if_reserved(&self, pod: &mut Arc<Pod>) {
        let is_reserved = self.reserves(pod);
        if pod.reserved != is_reserved {
            Arc::make_mut(pod).reserved = is_reserved;
        }
    }

    pub fn reserves(&self, pod: &Pod) -> bool {
        let selection = self.reserved.as_ref();
        selection.is_some_and(|selection| selection.rule.selects(&pod.namespace, &pod.labels))
    }

    /// Picks the state of this node's pool from those that the controller has published.
    pub fn pool_among(&self, pools: &PoolStates) -> Option<PoolState> {
        let source = &self.amplification.as_ref()?.source;
        pools.get(&source.to_string()).cloned()
    }

    /// Gives an overcommitted node a stop line and a memory taint, where its policies enforce none.
    /// A node on which no resource is `overcommitted` loses both.
    pub fn set_default_guards(&mut self, overcommitted: PerResource<bool>) {
        self.default_stop_line = None;
        self.default_memory_taint = None;
        if !overcommitted.any() {
            return;
        }

        self.default_stop_line = self
            .missing_stop_line(overcommitted)
            .map(Sourced::by_default);

        if enforced_rule(&self.memory_pressure).is_none() {
            self.default_memory_taint = Some(Sourced::by_default(MemoryPressure {
                min_free: Bytes(0),
                victims: VictimSelection::default(),
            }));
        }
    }

    /// Returns the default stop line for the resources that the policy's own does not cover.
    fn missing_stop_line(&self, overcommitted: PerResource<bool>) -> Option<StopLine> {
        let needs_default = |resource: Resource| match enforced_rule(&self.stop_line) {
            // A policy's stop line may leave a resource out, but not one that is overcommitted.
            Some(stop_line) => overcommitted[resource] && stop_line.threshold[resource].is_none(),
            None => true,
        };
        if !Resource::ALL.into_iter().any(needs_default) {
            return None;
        }

        let threshold = PerResource::from_fn(|resource| {
            needs_default(resource).then_some(DEFAULT_STOP_LINE[resource])
        });
        Some(StopLine { threshold })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_part_is_exactly_what_survives_serialization() {
        let throttling = Throttling {
            threshold: Some(Share(0.8)),
            jitter: Share(0.01),
            recovery: Share(0.1),
            floor: None,
            idle_class: true,
            delay_target: None,
            idle_class_is_explicit: true,
            long_slice: false,
            budget_is_default: true,
        };
        let balance = Balance {
            threshold: PerResource::from_fn(|_| Share(0.5)),
            rebalance_after: None,
        };
        let policy = NodePolicy {
            throttling: Some(Sourced::by_default(throttling)),
            balance: Some(Sourced::by_default(balance)),
            protection: Some(Sourced::by_default(PodProtection::default())),
            ..NodePolicy::default()
        };

        let json = serde_json::to_string(&policy).unwrap();
        let restored: NodePolicy = serde_json::from_str(&json).unwrap();

        assert_eq!(restored, policy.stored_part());
    }
}
