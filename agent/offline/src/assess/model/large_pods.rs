//! Finds the pods that are too large to share a node, and gives them nodes of their own.
//!
//! Any neighbour overloads such a pod's node, and on a packed pool it may find no node at all. Left
//! among the others, one of them would decide the size of the whole pool.

use std::collections::BTreeSet;

use plimsoll_core::model::Resource;

use super::PoolModel;
use crate::assess::history::ReplicaHistory;

/// A pod that takes more than this share of the largest node nearly fills it.
const NEARLY_FULL_SHARE: f64 = 0.8;
/// Whether a somewhat smaller pod is better off alone depends on the others, so the search also tries
/// those above this share, and the largest few above the next.
const LARGE_SHARE: f64 = 0.6;
const MIN_SHARE: f64 = 0.3;
const MAX_SINGLED_OUT: usize = 3;
/// In a larger pool, a few such pods are too rare to matter.
const MAX_NODES_TO_SINGLE_OUT: usize = 100;

/// A node that runs only large pods, one at a time.
pub(crate) struct DedicatedNode {
    /// An index into the pool's nodes.
    pub(crate) node: usize,
    /// Its pods, in the order in which they run.
    pub(crate) replicas: Vec<usize>,
}

impl DedicatedNode {
    pub(crate) fn is_in_use(&self, model: &PoolModel, step: usize) -> bool {
        let timeline = |replica: &usize| &model.pool.replicas[*replica].timeline;
        let ended = self
            .replicas
            .partition_point(|replica| timeline(replica).steps().end <= step);
        let next = self.replicas.get(ended);
        next.is_some_and(|replica| timeline(replica).run_at(step).is_some())
    }
}

/// A pool's largest pods, by the share of a node that they take, the largest first.
pub(crate) struct LargePods(Vec<(usize, f64)>);

impl LargePods {
    pub(super) fn of(model: &PoolModel) -> Self {
        let shares = model
            .pool
            .replicas
            .iter()
            .map(|replica| share_of_node(model, replica));
        let mut pods: Vec<_> = shares
            .enumerate()
            .filter(|(_, share)| *share > MIN_SHARE)
            .collect();
        pods.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        Self(pods)
    }

    /// The replicas that nearly fill a node.
    pub(crate) fn nearly_full(&self) -> Vec<usize> {
        self.largest(self.count_above(NEARLY_FULL_SHARE))
    }

    /// The sets of replicas that may be worth setting aside, the smallest first.
    pub(super) fn sets_to_try(&self, nodes: usize) -> Vec<Vec<usize>> {
        let mut counts =
            BTreeSet::from([NEARLY_FULL_SHARE, LARGE_SHARE].map(|share| self.count_above(share)));
        if nodes <= MAX_NODES_TO_SINGLE_OUT {
            counts.extend(1..=MAX_SINGLED_OUT.min(self.0.len()));
        }
        counts.remove(&0);
        counts
            .into_iter()
            .map(|count| self.largest(count))
            .collect()
    }

    fn count_above(&self, limit: f64) -> usize {
        self.0.partition_point(|(_, share)| *share > limit)
    }

    fn largest(&self, count: usize) -> Vec<usize> {
        self.0[..count]
            .iter()
            .map(|(replica, _)| *replica)
            .collect()
    }
}

/// Gives each of the `large` replicas a node, as long as one is left for the other pods.
pub(super) fn dedicate_nodes(model: &PoolModel, mut large: Vec<usize>) -> Vec<DedicatedNode> {
    let replicas = &model.pool.replicas;
    large.sort_by_key(|replica| replicas[*replica].timeline.steps().start);

    // The nodes are sorted by size, the largest first.
    let mut unused: Vec<usize> = (0..model.pool.nodes.len()).collect();
    let mut dedicated: Vec<DedicatedNode> = Vec::new();
    for replica in large {
        let is_allowed = |node: usize| model.eligibility.allows(replica, node);
        let start = replicas[replica].timeline.steps().start;
        let has_ended = |other: &usize| replicas[*other].timeline.steps().end <= start;

        let mut candidates = dedicated.iter_mut();
        let vacant = candidates
            .find(|own| is_allowed(own.node) && own.replicas.last().is_some_and(has_ended));
        if let Some(own) = vacant {
            own.replicas.push(replica);
        } else if unused.len() > 1
            && let Some(position) = unused.iter().position(|node| is_allowed(*node))
        {
            dedicated.push(DedicatedNode {
                node: unused.remove(position),
                replicas: vec![replica],
            });
        }
    }
    dedicated
}

/// The greatest share of a node that a replica ever uses, or needs free to be scheduled.
fn share_of_node(model: &PoolModel, replica: &ReplicaHistory) -> f64 {
    let timeline = &replica.timeline;
    let peak = timeline.peak();
    let requests = timeline.highest_requests();

    // A pod that is there from the start is placed early, and needs no node kept empty for it.
    let arrives_late = timeline.runs().iter().any(|run| run.first_step > 0);

    let mut share: f64 = 0.0;
    for resource in Resource::ALL {
        share = share.max(peak.get(resource) / model.max_usage.get(resource));
        if arrives_late {
            share = share.max(requests.get(resource) / model.largest_allocatable.get(resource));
        }
    }
    share
}
