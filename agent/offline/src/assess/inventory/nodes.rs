//! Sorts a cluster's Nodes into the pools that are assessed, and orders each pool's nodes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{
    Millicores, Node, Taint,
    names::{OS, ZONE},
};
use plimsoll_policy::Target;

use crate::{
    assess::pool::{PoolHistory, PoolNode},
    plan::{Caveats, ExistingNode},
};

/// The pool of the nodes that have no pool label.
const DEFAULT_POOL: &str = "default";
/// The labels of nodes to which an agent cannot give more pods.
const UNSUPPORTED_NODE_LABELS: [(&str, &str); 3] = [
    (OS, "windows"),
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("type", "virtual-kubelet"),
];
const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";
/// The prefix of the taints that Kubernetes sets for a node's conditions.
const CONDITION_TAINT_PREFIX: &str = "node.kubernetes.io/";

/// The user's choices about how a cluster's Nodes form pools.
#[derive(Default)]
pub struct InventoryOptions<'a> {
    /// The node label whose value names a node's pool. `None` tries the usual labels.
    pub pool_label: Option<&'a str>,
    /// The names of the pools to assess. An empty list selects all.
    pub pool_names: &'a [String],
    /// Whether kubelet's static CPU manager is on, even where a Node does not show it.
    pub static_cpu_manager: bool,
}

/// The position of a node in a list of pools.
#[derive(Clone, Copy)]
pub(super) struct NodeIndex {
    pub(super) pool: usize,
    /// An index into that pool's nodes.
    pub(super) node: usize,
}

/// Returns the selected pools in order of name, with their nodes and no pods.
pub(super) fn group_into_pools(
    objects: &[api::Node],
    options: &InventoryOptions,
    caveats: &mut Caveats,
) -> Vec<PoolHistory> {
    let mut pools_by_name = BTreeMap::new();
    for object in objects {
        let Some(node) = Node::from_api(object) else {
            continue;
        };
        if !is_supported(&node, object) {
            let caveat = "is left out, as a control plane, Windows or virtual node";
            caveats.add(&node.name, caveat);
            continue;
        }

        let empty_pool = pool_of(&node, options.pool_label);
        let selected = options.pool_names;
        if selected.is_empty() || selected.contains(&empty_pool.name) {
            let name = empty_pool.name.clone();
            let pool = pools_by_name.entry(name).or_insert(empty_pool);
            pool.static_cpu_manager |= options.static_cpu_manager;
            add_node(pool, node, object);
        }
    }

    let mut pools: Vec<PoolHistory> = pools_by_name.into_values().collect();
    for pool in &mut pools {
        interleave_zones_and_sizes(&mut pool.nodes);
    }
    pools
}

pub(super) fn index_by_name(pools: &[PoolHistory]) -> HashMap<String, NodeIndex> {
    let mut by_name = HashMap::new();
    for (pool_index, pool) in pools.iter().enumerate() {
        for (node_index, node) in pool.nodes.iter().enumerate() {
            let index = NodeIndex {
                pool: pool_index,
                node: node_index,
            };
            by_name.insert(node.name.clone(), index);
        }
    }
    by_name
}

fn is_supported(node: &Node, object: &api::Node) -> bool {
    let has_unsupported_label = UNSUPPORTED_NODE_LABELS
        .iter()
        .any(|(key, value)| node.labels.get(*key).is_some_and(|actual| actual == value));
    let is_control_plane = taints(object).any(|taint| taint.key == CONTROL_PLANE_TAINT);

    !has_unsupported_label && !is_control_plane
}

/// Returns the pool to which `node` belongs, with nothing in it yet.
fn pool_of(node: &Node, pool_label: Option<&str>) -> PoolHistory {
    match node.pool_label(pool_label) {
        Some((key, name)) if !name.is_empty() => PoolHistory {
            name: name.into(),
            label: Some(key.into()),
            ..PoolHistory::default()
        },
        _ => PoolHistory {
            name: DEFAULT_POOL.into(),
            ..PoolHistory::default()
        },
    }
}

fn add_node(pool: &mut PoolHistory, node: Node, object: &api::Node) {
    pool.static_cpu_manager |= node.has_static_cpu_manager();
    pool.is_autoscaled |= Target::of(&node).is_autoscaled();

    let lasting_taints = taints(object).filter(|taint| !is_transient(taint));
    pool.nodes.push(PoolNode {
        name: node.name,
        labels: node.labels,
        taints: lasting_taints.cloned().collect(),
        size: node.real,
        max_pods: node.max_pods.unwrap_or(u64::MAX),
        extended: ExistingNode::from_api(object).extended,
    });
}

fn taints(object: &api::Node) -> impl Iterator<Item = &api::Taint> {
    let taints = object.spec.as_ref().and_then(|spec| spec.taints.as_ref());
    taints.into_iter().flatten()
}

/// Whether `taint` is for a node condition or is Plimsoll's own. Such taints come and go, and say
/// nothing about where pods can run in the long term.
fn is_transient(taint: &api::Taint) -> bool {
    taint.key.starts_with(CONDITION_TAINT_PREFIX) || Taint::from_key(&taint.key).is_some()
}

/// A node's zone and size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ZoneAndSize {
    zone: Option<String>,
    cpu: Millicores,
    memory_gib: u64,
}

impl ZoneAndSize {
    fn of(node: &PoolNode) -> Self {
        let capacity = node.size.capacity;
        Self {
            zone: node.labels.get(ZONE).cloned(),
            cpu: capacity.cpu,
            memory_gib: capacity.memory.gib().round() as u64,
        }
    }
}

/// Orders `nodes` so that the first few have the same mix of zones and sizes as the whole pool,
/// since a trial keeps the first few.
fn interleave_zones_and_sizes(nodes: &mut [PoolNode]) {
    let mut group_sizes = BTreeMap::<ZoneAndSize, u64>::new();
    for node in &*nodes {
        *group_sizes.entry(ZoneAndSize::of(node)).or_default() += 1;
    }

    // Sort by how far through its own group each node is, and then put larger nodes first.
    let mut seen_in_group = BTreeMap::<ZoneAndSize, u64>::new();
    nodes.sort_by_cached_key(|node| {
        let group = ZoneAndSize::of(node);
        let group_size = group_sizes[&group];
        let seen = seen_in_group.entry(group).or_default();

        // The fraction is in fixed point, since a float cannot be a sort key.
        let fraction_of_group = (*seen << 32) / group_size;
        *seen += 1;
        (fraction_of_group, Reverse(node.size.capacity.cpu))
    });
}
