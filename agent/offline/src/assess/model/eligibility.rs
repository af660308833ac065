//! Finds the nodes on which each pod could run if they were empty.
//!
//! That depends on the pod's selectors, tolerations, size and devices, and on no amplification.
//! Pods that can run on the same nodes form a *group*.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use plimsoll_core::model::Resources;
use plimsoll_scheduler::{NodeInfo, NodeResources, filter_node};

use crate::assess::history::{Confinement, PoolHistory, PoolNode, ReplicaHistory};

/// For each of a pool's nodes, whether it is in the set.
type NodeSet = Vec<bool>;

/// The nodes that each of a pool's replicas can run on.
pub(crate) struct Eligibility {
    group_by_replica: Vec<usize>,
    nodes_by_group: Vec<NodeSet>,
    node_counts: Vec<usize>,
}

impl Eligibility {
    /// Also sorts the pool's nodes by what they offer, and leaves out those that no pod can use.
    pub(super) fn of(pool: &mut PoolHistory) -> Self {
        drop_resources_that_no_node_has(pool);

        let mut finder = GroupFinder::new(&pool.nodes);
        let mut group_by_replica = Vec::new();
        for replica in &pool.replicas {
            let (group, fits_no_node) = finder.group_of(replica);
            if fits_no_node {
                let caveat = "could run on none of today's nodes, and counts as able to run on any";
                pool.caveats.add(replica.display_name(), caveat);
            }
            group_by_replica.push(group);
        }

        let mut nodes_by_group = finder.groups;
        arrange_nodes(pool, &mut nodes_by_group);
        limit_requests_to_nodes(pool, &group_by_replica, &nodes_by_group);

        let count = |nodes: &NodeSet| nodes.iter().filter(|is_in| **is_in).count();
        Self {
            node_counts: nodes_by_group.iter().map(count).collect(),
            group_by_replica,
            nodes_by_group,
        }
    }

    pub(crate) fn allows(&self, replica: usize, node: usize) -> bool {
        self.nodes_by_group[self.group_by_replica[replica]][node]
    }

    /// Counts the nodes that a replica can run on.
    pub(crate) fn node_count(&self, replica: usize) -> usize {
        self.node_counts[self.group_by_replica[replica]]
    }

    /// Returns the replicas of each group.
    pub(super) fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups = vec![Vec::new(); self.nodes_by_group.len()];
        for (replica, group) in self.group_by_replica.iter().enumerate() {
            groups[*group].push(replica);
        }
        groups
    }
}

/// Sorts replicas into groups. It checks each distinct constraint against the nodes only once.
struct GroupFinder<'a> {
    nodes: &'a [PoolNode],
    infos: Vec<NodeInfo>,
    /// The distinct sizes of the nodes, and the index of each node's among them.
    shapes: Vec<NodeResources>,
    shape_by_node: Vec<usize>,
    /// The answers so far, by the text of a constraint and by the shapes that the pod fits.
    known: BTreeMap<(String, Vec<bool>), (usize, bool)>,
    groups: Vec<NodeSet>,
}

impl<'a> GroupFinder<'a> {
    fn new(nodes: &'a [PoolNode]) -> Self {
        let mut infos = Vec::new();
        let mut shapes = Vec::new();
        let mut shape_by_node = Vec::new();
        for node in nodes {
            let mut info = NodeInfo::new(node.allocatable());
            info.name.clone_from(&node.name);
            info.labels.clone_from(&node.labels);
            info.taints.clone_from(&node.taints);

            shape_by_node.push(index_in(&mut shapes, info.resources.clone()));
            infos.push(info);
        }

        Self {
            nodes,
            infos,
            shapes,
            shape_by_node,
            known: BTreeMap::new(),
            groups: Vec::new(),
        }
    }

    /// Returns the replica's group, and whether that has all nodes only because none would do.
    fn group_of(&mut self, replica: &ReplicaHistory) -> (usize, bool) {
        let requests = replica.highest_requests();
        let fits = |shape: &NodeResources| shape.filter(&requests).is_ok();
        let fits_shape: Vec<bool> = self.shapes.iter().map(fits).collect();

        // Kubernetes' types cannot be ordered or hashed, but their text can.
        let constraints = &replica.scheduling.constraints;
        let text = format!("{:?}", (constraints.on_nodes_only(), &replica.confinement));
        let key = (text, fits_shape);
        if let Some(answer) = self.known.get(&key) {
            return *answer;
        }

        let is_eligible =
            |node: usize| key.1[self.shape_by_node[node]] && self.meets_constraints(replica, node);
        let mut nodes: NodeSet = (0..self.nodes.len()).map(is_eligible).collect();
        let fits_no_node = !nodes.contains(&true);
        if fits_no_node {
            nodes.fill(true);
        }

        let answer = (index_in(&mut self.groups, nodes), fits_no_node);
        self.known.insert(key, answer);
        answer
    }

    fn meets_constraints(&self, replica: &ReplicaHistory, node: usize) -> bool {
        let passes_filter =
            || filter_node(&replica.scheduling.constraints, &self.infos[node]).is_ok();
        match &replica.confinement {
            Confinement::None => passes_filter(),
            Confinement::Zone(zone) => self.nodes[node].zone() == Some(zone) && passes_filter(),
            Confinement::Taints(taints) => self.nodes[node].taints == *taints,
        }
    }
}

/// Returns the index of `value` in `values`, to which it is added if it is new.
fn index_in<T: PartialEq>(values: &mut Vec<T>, value: T) -> usize {
    let position = values.iter().position(|known| *known == value);
    position.unwrap_or_else(|| {
        values.push(value);
        values.len() - 1
    })
}

/// A resource that some node has counts as zero on the others. One that none has may be backed by
/// something else, such as a DRA driver, and cannot be judged.
fn drop_resources_that_no_node_has(pool: &mut PoolHistory) {
    let offered: BTreeSet<&String> = pool
        .nodes
        .iter()
        .flat_map(|node| node.extended.keys())
        .collect();

    for replica in &mut pool.replicas {
        for (name, amount) in mem::take(&mut replica.scheduling.requests.extended) {
            if offered.contains(&name) {
                replica.scheduling.requests.extended.insert(name, amount);
            } else {
                let caveat = format!("requests {name}, which no node lists, so that is not judged");
                pool.caveats.add(replica.display_name(), caveat);
            }
        }
    }
}

/// Puts the nodes in an order that does not depend on their names, without those that no pod could
/// run on. Such a node can go without Plimsoll, or must stay for a reason that no pod shows.
fn arrange_nodes(pool: &mut PoolHistory, nodes_by_group: &mut [NodeSet]) {
    let groups_of =
        |node: usize| -> Vec<bool> { nodes_by_group.iter().map(|nodes| nodes[node]).collect() };

    let mut order = Vec::new();
    for (index, node) in pool.nodes.iter().enumerate() {
        if nodes_by_group.is_empty() || groups_of(index).contains(&true) {
            order.push(index);
        } else {
            let caveat = "is left out, since none of the pool's pods could run on it";
            pool.caveats.add(&node.name, caveat);
        }
    }
    order.sort_by_cached_key(|index| {
        let node = &pool.nodes[*index];
        let offers = (
            Reverse(node.allocatable()),
            node.daemons.len(),
            groups_of(*index),
        );
        (offers, node.must_stay, node.zone())
    });

    pool.nodes = order
        .iter()
        .map(|index| pool.nodes[*index].clone())
        .collect();
    for nodes in nodes_by_group {
        *nodes = order.iter().map(|index| nodes[*index]).collect();
    }
}

/// Lowers any request that no node could meet beside its daemons, as that of a pod which ran on a
/// larger node than the pool has now. One such pod would otherwise fail every trial.
fn limit_requests_to_nodes(
    pool: &mut PoolHistory,
    group_by_replica: &[usize],
    nodes_by_group: &[NodeSet],
) {
    let free_on = |node: &PoolNode| {
        let mut free = node.allocatable();
        for daemon in &node.daemons {
            free.subtract(&pool.daemons[*daemon].scheduling.requests);
        }
        free
    };
    let most_free_in = |nodes: &NodeSet| {
        let eligible = pool.nodes.iter().zip(nodes).filter(|(_, is_in)| **is_in);
        let free = eligible.map(|(node, _)| free_on(node).cpu_and_memory());
        free.fold(Resources::default(), Resources::max)
    };
    let limits: Vec<_> = nodes_by_group.iter().map(most_free_in).collect();

    for (replica, group) in pool.replicas.iter_mut().zip(group_by_replica) {
        for change in &mut replica.timeline.request_changes {
            change.requests = change.requests.min(limits[*group]);
        }

        // Trials copy a pod whose requests differ from those that it starts with.
        let first_requests = replica.timeline.requests_at(0);
        if replica.pod.requests != first_requests {
            Arc::make_mut(&mut replica.pod).requests = first_requests;
        }
    }
}
