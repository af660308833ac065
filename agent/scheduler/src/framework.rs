//! The scheduler's two phases, filter and score, each of which runs several plugins.

use std::cmp::Reverse;

use crate::{
    least_allocated::{allocated_percent, scored_requests},
    node_info::NodeInfo,
    pod_info::{PodConstraints, PodInfo},
    unschedulable::Unschedulable,
};

/// Checks whether the node can take the pod, and gives the first reason why it cannot.
///
/// A caller may run the three steps by itself, to cache one of them or to put them in another
/// order.
pub fn filter<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> Result<(), Unschedulable<'a>> {
    filter_node(&pod.constraints, node)?;
    node.resources.filter(&pod.requests)?;
    filter_pod_conflicts(&pod.constraints, node)
}

/// Checks the pod's constraints against the Node object alone: its readiness, taints and labels.
///
/// The result does not depend on the node's pods or size, so it holds until the Node changes.
pub fn filter_node<'a>(pod: &PodConstraints, node: &'a NodeInfo) -> Result<(), Unschedulable<'a>> {
    if node.unschedulable {
        return Err(Unschedulable::NotReadyOrCordoned);
    }
    pod.tolerations.filter(&node.taints)?;
    pod.node_affinity.filter(&node.name, &node.labels)
}

/// Checks the pod's host ports and anti-affinity against each pod that is on the node.
pub fn filter_pod_conflicts(
    pod: &PodConstraints,
    node: &NodeInfo,
) -> Result<(), Unschedulable<'static>> {
    // Few pods have host ports or anti-affinity, so most calls can skip the loop.
    if !pod.can_exclude_pods() && !node.has_excluding_pods() {
        return Ok(());
    }

    for neighbour in node.pods() {
        pod.filter_neighbour(neighbour)?;
    }
    Ok(())
}

/// How good a node is for a pod. The greatest score wins.
///
/// The score is made of the two default plugins on which Plimsoll has an effect. The fields are
/// compared in order, so a soft taint outweighs any difference in allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeScore {
    untolerated_soft_taints: Reverse<usize>,
    allocated_percent: Reverse<u64>,
}

/// Scores the node as it would be with the pod on it.
pub fn score(pod: &PodInfo, node: &NodeInfo) -> NodeScore {
    let tolerations = &pod.constraints.tolerations;
    let requested = node.scored_requests() + scored_requests(pod.requests.cpu_and_memory());
    let allocatable = node.resources.allocatable.cpu_and_memory();

    NodeScore {
        untolerated_soft_taints: Reverse(tolerations.count_untolerated_soft(&node.taints)),
        allocated_percent: Reverse(allocated_percent(requested, allocatable)),
    }
}
