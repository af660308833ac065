//! Decides which nodes their agent has abandoned, and how much headroom to keep for its return.
//!
//! The caller passes in the time and the cached objects, so nothing here does any I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_core::model::{Moment, Node, Resources, SharedTaints};

/// An agent's pod that is bound to a node.
#[derive(Debug, PartialEq)]
pub(super) struct AgentPod {
    pub(super) node: String,
    pub(super) is_ready: bool,
}

/// Times how long each node has been without a ready agent.
///
/// A node is abandoned once it has had a size, batch resources or a taint of Plimsoll's, and no
/// ready agent, for a whole grace period.
pub(super) struct AbandonmentTracker {
    grace_period: Duration,
    /// The nodes on which an agent's pod has been seen. On any other node, a taint with a key that
    /// Plimsoll shares with Katalyst is not Plimsoll's.
    nodes_with_past_agent: BTreeSet<String>,
    /// When each node's grace period began.
    unattended_since: BTreeMap<String, Moment>,
}

impl AbandonmentTracker {
    pub(super) fn new(grace_period: Duration) -> Self {
        Self {
            grace_period,
            nodes_with_past_agent: BTreeSet::new(),
            unattended_since: BTreeMap::new(),
        }
    }

    pub(super) fn grace_period(&self) -> Duration {
        self.grace_period
    }

    /// Takes in the state of the cluster at `now`, and returns the names of the abandoned nodes.
    pub(super) fn observe(
        &mut self,
        now: Moment,
        nodes: &BTreeMap<String, Node>,
        agent_pods: &BTreeMap<String, AgentPod>,
    ) -> BTreeSet<String> {
        self.nodes_with_past_agent
            .retain(|name| nodes.contains_key(name));

        let mut nodes_with_ready_agent = BTreeSet::new();
        for agent in agent_pods.values() {
            self.nodes_with_past_agent.insert(agent.node.clone());
            if agent.is_ready {
                nodes_with_ready_agent.insert(&agent.node);
            }
        }

        // The map is built anew, so a node that is skipped here starts its grace period again.
        let mut unattended_since = BTreeMap::new();
        let mut abandoned = BTreeSet::new();
        for node in nodes.values() {
            if nodes_with_ready_agent.contains(&node.name) || !self.is_managed(node) {
                continue;
            }

            let since = *self.unattended_since.get(&node.name).unwrap_or(&now);
            unattended_since.insert(node.name.clone(), since);
            if now.since(since) >= self.grace_period {
                abandoned.insert(node.name.clone());
            }
        }

        self.unattended_since = unattended_since;
        abandoned
    }

    /// Whether the node has anything of Plimsoll's to undo.
    fn is_managed(&self, node: &Node) -> bool {
        let has_had_agent = self.nodes_with_past_agent.contains(&node.name);
        node.is_managed(SharedTaints::counted_if(has_had_agent))
    }
}

/// Returns how much to keep free on a node, so that an agent that comes back need not preempt a
/// pod.
///
/// `agent_requests` has the requests of each DaemonSet of agents, or is `None` until those have
/// been listed. The result is `None` if it depends on that list.
pub(super) fn headroom_for_agent(
    node: &str,
    agent_pods: &BTreeMap<String, AgentPod>,
    agent_requests: Option<&BTreeMap<String, Resources>>,
) -> Option<Resources> {
    // A pod that is bound, ready or not, is already counted among the node's pods.
    if agent_pods.values().any(|agent| agent.node == node) {
        return Some(Resources::default());
    }

    let requests = agent_requests?.values().copied();
    Some(requests.fold(Resources::default(), Resources::max))
}
