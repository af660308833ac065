//! The agents of a trial's nodes, which run the real decision code one step at a time.

use std::sync::Arc;

use plimsoll_core::decide::{OfflineGovernor, Snapshot};

use super::Trial;
use crate::assess::loads::PoolLoads;

/// One node's agent, and what it last published besides the node's allocatable.
pub(super) struct ModelAgent {
    governor: OfflineGovernor,
    /// The agent has tainted the node, so that it takes no new pod.
    pub(super) has_taint: bool,
    /// The step for which the agent published, or `None` if the node's pods have changed since.
    pub(super) published_at: Option<usize>,
}

impl ModelAgent {
    pub(super) fn new(loads: &PoolLoads) -> Self {
        Self {
            governor: OfflineGovernor::with_history(loads.history.clone()),
            has_taint: false,
            published_at: None,
        }
    }
}

impl Trial<'_> {
    /// Has a node's agent publish its allocatable and its taints for this step.
    pub(super) fn publish(&mut self, node: usize) {
        let mut snapshot = self.snapshot(node);
        let may_taint = self.is_near_a_threshold(node);
        let agent = &mut self.agents[node];

        let allocatable = agent.governor.steady_allocatable(&snapshot, self.policy);
        let resources = &mut self.cluster.nodes[node].info.resources;
        resources.allocatable.set_cpu_and_memory(allocatable);

        // A throwaway Governor computes the taints, so that the node's own starts no cooldown.
        agent.has_taint = false;
        if may_taint {
            let response = OfflineGovernor::default().evaluate_pressure(&mut snapshot, self.policy);
            agent.has_taint = !response.taints.is_empty();
        }
        agent.published_at = Some(self.step);
    }

    /// Returns the replica that a node's agent would evict in this step, if any.
    pub(super) fn choose_victim(&mut self, node: usize) -> Option<usize> {
        let mut snapshot = self.snapshot(node);
        let governor = &mut self.agents[node].governor;
        let response = governor.evaluate_pressure(&mut snapshot, self.policy);

        // A trace's pods have no UIDs, so the victim is known by its address.
        let order = response.eviction?;
        let victim = &order.candidates.first()?.pod;
        let mut replicas = self.cluster.nodes[node].replicas().iter().copied();
        replicas.find(|replica| Arc::ptr_eq(&self.cluster.replicas[*replica].pod, victim))
    }

    /// Whether the node's load has reached any threshold of the policy. The pressure rules are costly
    /// to run, and taint no node under all of them.
    fn is_near_a_threshold(&self, node: usize) -> bool {
        let load = self.load_of(node);
        let highest = load.cpu.max(load.memory);

        let mut thresholds = Vec::new();
        if let Some(stop_line) = &self.policy.stop_line {
            thresholds.extend(stop_line.rule.threshold.cpu);
            thresholds.extend(stop_line.rule.threshold.memory);
        }
        if let Some(pressure) = &self.policy.cpu_pressure {
            thresholds.push(pressure.rule.upper_bound);
        }
        thresholds.iter().any(|threshold| highest >= threshold.0)
    }

    fn snapshot(&self, node: usize) -> Snapshot {
        let usage = self.loads.usage_at(self.step);
        Snapshot {
            static_cpu_manager: self.pool.static_cpu_manager,
            ..self.cluster.snapshot(node, self.step, usage)
        }
    }
}
