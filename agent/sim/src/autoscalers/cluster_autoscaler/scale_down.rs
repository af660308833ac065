//! Cluster Autoscaler's scale-down, which removes a node that has been unneeded for long enough.

use std::collections::BTreeMap;

use plimsoll_core::model::{Moment, Resource};

use super::{ClusterAutoscalerSettings, is_destination};
use crate::autoscalers::cluster::{Cluster, ModelNode, ModelPod, NodeId, Removal, Space};

/// How many nodes may be removed at once. Only one of them may have pods.
const MAX_PARALLEL_REMOVALS: usize = 10;

/// The timers of the nodes that could go.
#[derive(Default)]
pub(super) struct ScaleDown {
    unneeded_since: BTreeMap<NodeId, Moment>,
    /// When each node whose pods did not fit elsewhere is tried again.
    unremovable_until: BTreeMap<NodeId, Moment>,
}

/// A node that a simulated drain can move pods to.
#[derive(Clone)]
struct Destination<'a> {
    id: NodeId,
    space: Space,
    /// The pods that earlier simulated drains have put here.
    arrivals: Vec<&'a ModelPod>,
}

impl ScaleDown {
    /// Simulates the drain of each candidate in turn. A node keeps its timer only while that works
    /// in every loop.
    pub(super) fn find_unneeded(
        &mut self,
        settings: &ClusterAutoscalerSettings,
        cluster: &mut Cluster,
        now: Moment,
    ) {
        self.unremovable_until.retain(|_, until| now < *until);
        let earlier = std::mem::take(&mut self.unneeded_since);

        let mut candidates: Vec<_> = cluster
            .nodes()
            .filter(|node| node.is_in_service() && !self.unremovable_until.contains_key(&node.id))
            .filter(|node| utilization(node) <= settings.utilization_threshold)
            .collect();
        candidates.sort_by_key(|node| (!node.pods().is_empty(), !earlier.contains_key(&node.id)));

        let mut destinations = None;
        for node in candidates {
            let destinations = destinations.get_or_insert_with(|| all_destinations(cluster));

            if !cluster.has_blocked_pod(node) && try_drain(destinations, node) {
                let since = earlier.get(&node.id).unwrap_or(&now);
                self.unneeded_since.insert(node.id, *since);
            } else {
                self.unremovable_until
                    .insert(node.id, now + settings.recheck_time);
            }
        }

        self.update_soft_taints(cluster);
    }

    fn update_soft_taints(&self, cluster: &mut Cluster) {
        let outdated: Vec<_> = cluster
            .nodes()
            .filter(|node| node.is_deletion_candidate != self.unneeded_since.contains_key(&node.id))
            .map(|node| node.id)
            .collect();

        for id in outdated {
            cluster.update(id, |node| {
                node.is_deletion_candidate = !node.is_deletion_candidate;
            });
        }
    }

    /// Begins to remove the nodes whose timer has run out.
    pub(super) fn remove_due(
        &self,
        settings: &ClusterAutoscalerSettings,
        cluster: &mut Cluster,
        now: Moment,
    ) {
        for (&id, &since) in &self.unneeded_since {
            let leaving = || cluster.nodes().filter(|node| node.removal.is_some());
            let has_pods = |node: &ModelNode| !node.pods().is_empty();

            let is_second_drain = cluster.node(id).is_some_and(has_pods) && leaving().any(has_pods);
            let is_due = now.since(since) >= settings.unneeded_time;
            if is_due && !is_second_drain && leaving().count() < MAX_PARALLEL_REMOVALS {
                cluster.update(id, |node| node.removal = Some(Removal::Draining));
            }
        }
    }
}

/// The greater of the shares of allocatable CPU and memory that are requested.
fn utilization(node: &ModelNode) -> f64 {
    let share =
        |resource| node.requests().get(resource) / node.allocatable().get(resource).max(1.0);
    share(Resource::Cpu).max(share(Resource::Memory))
}

/// The nodes that take pods, less the space that Pending pods and those of draining nodes will take.
fn all_destinations(cluster: &Cluster) -> Vec<Destination<'_>> {
    let mut destinations: Vec<_> = cluster
        .nodes()
        .filter(|node| is_destination(node))
        .map(|node| Destination {
            id: node.id,
            space: Space::of(node),
            arrivals: Vec::new(),
        })
        .collect();

    let leaving = cluster.nodes().filter(|node| node.removal.is_some());
    for pod in cluster
        .pending
        .iter()
        .chain(leaving.flat_map(ModelNode::pods))
    {
        place(&mut destinations, pod);
    }
    destinations
}

/// Moves the node's pods to the other destinations if they all fit, and returns whether they did.
fn try_drain<'a>(destinations: &mut Vec<Destination<'a>>, node: &'a ModelNode) -> bool {
    let (own, mut others): (Vec<_>, Vec<_>) = destinations
        .iter()
        .cloned()
        .partition(|destination| destination.id == node.id);

    let arrivals = own.into_iter().flat_map(|destination| destination.arrivals);
    let mut pods = node.pods().iter().chain(arrivals);

    let all_fit = pods.all(|pod| place(&mut others, pod));
    if all_fit {
        *destinations = others;
    }
    all_fit
}

fn place<'a>(destinations: &mut [Destination<'a>], pod: &'a ModelPod) -> bool {
    for destination in destinations {
        if destination.space.try_add(pod) {
            destination.arrivals.push(pod);
            return true;
        }
    }
    false
}
