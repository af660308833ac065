//! Sorts a cluster's Nodes into pools, and leaves out those that cannot be saved.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::model::{
    Autoscaler, Node, NodeHealth, Resources, Taint, is_cordoned,
    names::{ARCH, HOSTNAME, INSTANCE_TYPE, OS},
    quantity,
};
use plimsoll_policy::Target;

use crate::{
    assess::history::{PoolHistory, PoolNode},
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
/// The keys of the taints and labels by which kubeadm, OpenShift and RKE mark a control plane.
const CONTROL_PLANE_KEYS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
];
/// The prefixes of taints that come and go, with a node's conditions or with its start.
const TRANSIENT_TAINT_PREFIXES: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
];
const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// Node Feature Discovery's label for whether a node has SMT.
const SMT_LABEL: &str = "feature.node.kubernetes.io/cpu-hardware_multithreading";
/// The x86 instance families of AWS and Google Cloud in which a vCPU is a whole core.
const WHOLE_CORE_FAMILIES: [&str; 10] = [
    "c7a", "m7a", "r7a", "c8a", "m8a", "r8a", "hpc6a", "hpc7a", "t2d", "h3",
];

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

/// A pool, whether or not it is assessed.
pub(super) struct ListedPool {
    pub(super) history: PoolHistory,
    pub(super) is_selected: bool,
    /// A cloud or Karpenter has made its nodes, so an autoscaler may well be at work on it.
    pub(super) is_managed: bool,
}

/// A Node that the cluster has now.
pub(super) struct ListedNode {
    pub(super) name: String,
    /// The index of its pool, or `None` if it is in none, as a control plane is.
    pub(super) pool: Option<usize>,
    /// Its index among that pool's nodes, or `None` if it takes no pods now.
    pub(super) position: Option<usize>,
    pub(super) created: Option<Timestamp>,
    pub(super) zone: Option<String>,
    pub(super) taints: Vec<api::Taint>,
    /// The part of the machine that is not for pods.
    pub(super) reserved: Resources,
}

/// A cluster's Nodes and pools.
pub(super) struct NodeInventory {
    /// The pools, in order of name.
    pub(super) pools: Vec<ListedPool>,
    pub(super) nodes: Vec<ListedNode>,
    /// Each node's index, by every name and address that a series might give it.
    index_by_alias: HashMap<String, usize>,
}

/// A pool's name, and the key of the label that gives it.
type PoolId = (String, Option<String>);

impl NodeInventory {
    pub(super) fn new(
        objects: &[api::Node],
        options: &InventoryOptions,
        caveats: &mut Caveats,
    ) -> Self {
        let nodes: Vec<_> = objects
            .iter()
            .filter_map(|object| Some((Node::from_api(object)?, object)))
            .collect();
        let pool_of = |node: &Node, object| {
            is_worker(node, object).then(|| pool_id(node, options.pool_label))
        };
        let ids: BTreeSet<PoolId> = nodes
            .iter()
            .filter_map(|(node, object)| pool_of(node, object))
            .collect();
        let index_by_id: BTreeMap<&PoolId, usize> = ids.iter().zip(0..).collect();

        let mut inventory = Self {
            pools: ids.iter().map(|id| empty_pool(id, options)).collect(),
            nodes: Vec::new(),
            index_by_alias: HashMap::new(),
        };
        for (node, object) in &nodes {
            let pool = pool_of(node, object).map(|id| index_by_id[&id]);
            if pool.is_none() {
                caveats.add(
                    &node.name,
                    "is left out, as a control plane, Windows or virtual node",
                );
            }
            inventory.add_node(node, object, pool);
        }

        for index in 0..inventory.pools.len() {
            let others = nodes
                .iter()
                .zip(&inventory.nodes)
                .filter(|(_, listed)| listed.pool != Some(index));
            let others = others.map(|((node, _), _)| node);
            exclude_from_selector(
                &mut inventory.pools[index].history,
                others,
                options.pool_label,
            );
        }
        inventory
    }

    /// Finds a node by its name, its host name or its address, which may have a port.
    pub(super) fn find(&self, alias: &str) -> Option<&ListedNode> {
        let index = self.index_by_alias.get(alias).or_else(|| {
            let (host, _port) = alias.rsplit_once(':')?;
            self.index_by_alias.get(host.trim_matches(['[', ']']))
        })?;
        Some(&self.nodes[*index])
    }

    fn add_node(&mut self, node: &Node, object: &api::Node, pool: Option<usize>) {
        let addresses = object
            .status
            .iter()
            .flat_map(|status| status.addresses.iter().flatten());
        let aliases = addresses
            .map(|address| &address.address)
            .chain(node.labels.get(HOSTNAME));
        for alias in aliases {
            self.index_by_alias
                .entry(alias.clone())
                .or_insert(self.nodes.len());
        }
        self.index_by_alias
            .insert(node.name.clone(), self.nodes.len());

        let pool_node = pool_node(node, object);
        let mut listed = ListedNode {
            name: node.name.clone(),
            pool,
            position: None,
            created: object.creation_timestamp().map(|time| time.0),
            zone: pool_node.zone().map(str::to_owned),
            taints: pool_node.taints.clone(),
            reserved: node.real.capacity - node.real.allocatable,
        };

        if let Some(pool) = pool.map(|index| &mut self.pools[index]) {
            let history = &mut pool.history;
            pool.is_managed |= node.provider_pool().is_some();
            history.static_cpu_manager |= node.has_static_cpu_manager();
            history.has_smt |= has_smt(node);
            if Target::of(node).is_autoscaled() {
                history.autoscaler = Some(Autoscaler::Karpenter);
            }

            if takes_pods(node, object) {
                listed.position = Some(history.nodes.len());
                history.nodes.push(pool_node);
            } else {
                let caveat = "is cordoned, not ready or being removed, and is not counted among \
                              today's nodes";
                history.caveats.add(&node.name, caveat);
            }
        }
        self.nodes.push(listed);
    }
}

fn pool_id(node: &Node, pool_label: Option<&str>) -> PoolId {
    match node.pool_label(pool_label) {
        Some((key, name)) if !name.is_empty() => (name.into(), Some(key.into())),
        Some(_) | None => (DEFAULT_POOL.into(), None),
    }
}

fn empty_pool((name, key): &PoolId, options: &InventoryOptions) -> ListedPool {
    let mut history = PoolHistory {
        name: name.clone(),
        static_cpu_manager: options.static_cpu_manager,
        ..PoolHistory::default()
    };
    history.selector.key.clone_from(key);

    ListedPool {
        history,
        is_selected: options.pool_names.is_empty() || options.pool_names.contains(name),
        is_managed: false,
    }
}

/// Narrows a pool's selector, so that it matches none of the `others`.
fn exclude_from_selector<'a>(
    pool: &mut PoolHistory,
    others: impl Iterator<Item = &'a Node>,
    pool_label: Option<&str>,
) {
    let selector = &mut pool.selector;
    let pool_has_key = |key: &str| pool.nodes.iter().any(|node| node.labels.contains_key(key));

    for node in others {
        let own_key = selector.key.as_ref();
        if own_key.is_some_and(|key| node.labels.get(key) != Some(&pool.name)) {
            continue;
        }

        let other_pool = node.pool_label(pool_label).map(|(key, _)| key);
        let mut keys = other_pool.into_iter().chain(CONTROL_PLANE_KEYS);
        if let Some(key) = keys.find(|key| node.labels.contains_key(*key) && !pool_has_key(key)) {
            selector.absent_keys.insert(key.into());
        } else if let Some((key, value)) = unsupported_label(node) {
            selector.other_labels.insert((key.into(), value.into()));
        }
    }
}

fn unsupported_label(node: &Node) -> Option<(&'static str, &'static str)> {
    let mut labels = UNSUPPORTED_NODE_LABELS.into_iter();
    labels.find(|(key, value)| node.labels.get(*key).is_some_and(|actual| actual == value))
}

fn is_worker(node: &Node, object: &api::Node) -> bool {
    let is_control_plane =
        lasting_taints(object).any(|taint| CONTROL_PLANE_KEYS.contains(&taint.key.as_str()));
    unsupported_label(node).is_none() && !is_control_plane
}

/// A node whose manifest has no conditions at all counts as ready.
fn takes_pods(node: &Node, object: &api::Node) -> bool {
    let has_conditions = object
        .status
        .as_ref()
        .is_some_and(|status| status.conditions.is_some());
    let is_ready = !has_conditions || NodeHealth::of(object).ready;
    is_ready && !is_cordoned(object) && !node.is_being_removed()
}

fn pool_node(node: &Node, object: &api::Node) -> PoolNode {
    let mut extended = ExistingNode::from_api(object).extended;
    let allocatable = object
        .status
        .as_ref()
        .and_then(|status| status.allocatable.as_ref());
    let storage =
        allocatable.and_then(|amounts| quantity::count(&amounts.get(EPHEMERAL_STORAGE)?.0).ok());
    extended.extend(storage.map(|bytes| (EPHEMERAL_STORAGE.into(), bytes)));

    // A small cluster's control plane runs pods too.
    let is_control_plane = CONTROL_PLANE_KEYS
        .iter()
        .any(|key| node.labels.contains_key(*key));
    PoolNode {
        name: node.name.clone(),
        labels: node.labels.clone(),
        taints: lasting_taints(object).cloned().collect(),
        size: node.real,
        max_pods: node.max_pods.unwrap_or(u64::MAX),
        extended,
        daemons: Vec::new(),
        must_stay: is_control_plane || node.hold_annotation().is_some(),
    }
}

/// The taints that keep pods off a node for good.
fn lasting_taints(object: &api::Node) -> impl Iterator<Item = &api::Taint> {
    let is_lasting = |taint: &&api::Taint| {
        let is_transient = TRANSIENT_TAINT_PREFIXES
            .iter()
            .any(|prefix| taint.key.starts_with(prefix));
        let is_plimsolls = Taint::from_key(&taint.key).is_some();
        taint.effect != "PreferNoSchedule" && !is_transient && !is_plimsolls
    };
    let taints = object.spec.as_ref().and_then(|spec| spec.taints.as_ref());
    taints.into_iter().flatten().filter(is_lasting)
}

/// A Node does not say whether its vCPUs are hardware threads. Those of nearly all x86 machines are.
fn has_smt(node: &Node) -> bool {
    let label = |key: &str| node.labels.get(key).map(String::as_str);
    if let Some(value) = label(SMT_LABEL) {
        return value == "true";
    }

    let family = label(INSTANCE_TYPE).and_then(|name| name.split(['.', '-']).next());
    let has_whole_cores = family.is_some_and(|family| WHOLE_CORE_FAMILIES.contains(&family));
    label(ARCH) != Some("arm64") && !has_whole_cores
}
