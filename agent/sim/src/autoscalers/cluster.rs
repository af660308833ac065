//! One pool of a cluster, as an autoscaler sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use plimsoll_core::model::{Moment, NodeSize, Resources};
use plimsoll_scheduler::{NodeInfo, NodeResources, PodInfo, ResourceList};

/// A node's number. Numbers are given out in order, and never again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node-{:04}", self.0)
    }
}

/// A pod's number. A pod that replaces another has a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId(pub u32);

/// A workload's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId(pub usize);

/// An availability zone's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zone(pub u8);

/// A kind of machine that the cloud sells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MachineType {
    pub real: NodeSize,
    pub max_pods: u64,
    /// The price of an hour.
    pub price: f64,
}

/// A pod that belongs to a workload other than a DaemonSet.
#[derive(Clone, Debug)]
pub struct ModelPod {
    pub id: PodId,
    pub workload: WorkloadId,
    pub info: PodInfo,
    /// The only zone in which the pod may run.
    pub zone: Zone,
    pub created: Moment,
}

impl ModelPod {
    pub fn requests(&self) -> Resources {
        self.info.requests.cpu_and_memory()
    }
}

/// How far a node has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePhase {
    /// The machine has been ordered, and has no Node yet.
    Ordered,
    /// Kubelet has created the Node, which is not Ready yet.
    Registered,
    Ready,
    /// The Node was Ready, and its machine has stopped answering.
    Unreachable,
}

/// How far the removal of a node has come. Either step keeps new pods off it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The autoscaler has tainted the node, and may still call the removal off.
    Tainted,
    /// The node's pods are to be evicted, and the node then deleted.
    Draining,
}

/// A machine, and its Node once it has one.
#[derive(Clone, Debug)]
pub struct ModelNode {
    pub id: NodeId,
    pub machine: MachineType,
    pub zone: Zone,
    pub phase: NodePhase,
    pub phase_since: Moment,
    pub removal: Option<Removal>,
    /// The capacity in the Node's status.
    pub capacity: Resources,
    /// The allocatable in the Node's status, what is requested of it, and Plimsoll's taints.
    pub info: NodeInfo,
    /// Cluster Autoscaler's soft taint, which steers pods away from a node that it means to remove.
    pub is_deletion_candidate: bool,
    /// The node no longer matches its NodePool, so Karpenter replaces it.
    pub is_drifted: bool,
    pods: Vec<ModelPod>,
    last_pod_event: Moment,
}

impl ModelNode {
    pub fn pods(&self) -> &[ModelPod] {
        &self.pods
    }

    pub fn allocatable(&self) -> Resources {
        self.info.resources.allocatable.cpu_and_memory()
    }

    /// The requests of all the node's pods, those of DaemonSets included.
    pub fn requests(&self) -> Resources {
        self.info.resources.requested.cpu_and_memory()
    }

    /// Whether the node is Ready, and not on its way out.
    pub fn is_in_service(&self) -> bool {
        self.phase == NodePhase::Ready && self.removal.is_none()
    }

    pub(super) fn last_pod_event(&self) -> Moment {
        self.last_pod_event
    }
}

/// The nodes and pods of one pool.
pub struct Cluster {
    /// The requests of the DaemonSets' pods on each node.
    daemon_sets: PodInfo,
    nodes: BTreeMap<NodeId, ModelNode>,
    /// The pods that the scheduler has found no node for.
    pub pending: Vec<ModelPod>,
    /// The workloads whose disruption budget allows no eviction now.
    pub exhausted_budgets: BTreeSet<WorkloadId>,
    next_node: u32,
    /// Counts the pods and the nodes that have come or gone. A size or a taint does not count.
    membership_changes: u64,
    /// Counts every change of a node.
    changes: u64,
}

impl Cluster {
    pub fn new(daemon_set_requests: Resources) -> Self {
        Self {
            daemon_sets: PodInfo::unconstrained(daemon_set_requests),
            nodes: BTreeMap::new(),
            pending: Vec::new(),
            exhausted_budgets: BTreeSet::new(),
            next_node: 0,
            membership_changes: 0,
            changes: 0,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &ModelNode> + Clone {
        self.nodes.values()
    }

    pub fn node(&self, id: NodeId) -> Option<&ModelNode> {
        self.nodes.get(&id)
    }

    /// Changes a node, if it still exists.
    pub fn update(&mut self, id: NodeId, change: impl FnOnce(&mut ModelNode)) {
        if let Some(node) = self.nodes.get_mut(&id) {
            let phase = node.phase;
            change(node);

            self.changes += 1;
            if node.phase != phase {
                self.membership_changes += 1;
            }
        }
    }

    /// Orders a machine. Until it registers it has its real size, and only its DaemonSets' pods.
    pub fn order(&mut self, machine: MachineType, zone: Zone, now: Moment) -> NodeId {
        let id = NodeId(self.next_node);
        self.next_node += 1;

        let mut info = NodeInfo::new(ResourceList::new(
            machine.real.allocatable,
            machine.max_pods,
        ));
        info.add_pod(&self.daemon_sets);

        let node = ModelNode {
            id,
            machine,
            zone,
            phase: NodePhase::Ordered,
            phase_since: now,
            removal: None,
            capacity: machine.real.capacity,
            info,
            is_deletion_candidate: false,
            is_drifted: false,
            pods: Vec::new(),
            last_pod_event: now,
        };
        self.nodes.insert(id, node);
        self.note_membership_change();
        id
    }

    pub fn delete(&mut self, id: NodeId) -> Option<ModelNode> {
        self.note_membership_change();
        self.nodes.remove(&id)
    }

    /// Puts a pod on a node, whether or not it fits.
    pub fn bind(&mut self, pod: ModelPod, id: NodeId, now: Moment) {
        self.note_membership_change();
        self.update(id, |node| {
            node.info.add_pod(&pod.info);
            node.pods.push(pod);
            node.last_pod_event = now;
        });
    }

    pub fn unbind(&mut self, pod: PodId, id: NodeId, now: Moment) {
        self.note_membership_change();
        self.update(id, |node| {
            if let Some(index) = node.pods.iter().position(|bound| bound.id == pod) {
                node.info.remove_pod(&node.pods.remove(index).info);
                node.last_pod_event = now;
            }
        });
    }

    /// The resources of a node of this size that has only its DaemonSets' pods.
    pub(super) fn empty_node(&self, allocatable: Resources, max_pods: u64) -> NodeResources {
        NodeResources {
            allocatable: ResourceList::new(allocatable, max_pods),
            requested: self.daemon_sets.requests.clone(),
        }
    }

    /// Whether a disruption budget forbids the eviction of one of the node's pods.
    pub(super) fn has_blocked_pod(&self, node: &ModelNode) -> bool {
        let mut pods = node.pods.iter();
        pods.any(|pod| self.exhausted_budgets.contains(&pod.workload))
    }

    /// A number that grows with every change of a node, so that an equal one means an equal cluster.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub(super) fn membership_changes(&self) -> u64 {
        self.membership_changes
    }

    fn note_membership_change(&mut self) {
        self.membership_changes += 1;
        self.changes += 1;
    }
}

/// Free space in one zone, as an autoscaler's own simulation of the scheduler fills it.
#[derive(Clone, Debug)]
pub(super) struct Space {
    pub(super) zone: Zone,
    pub(super) resources: NodeResources,
}

impl Space {
    pub(super) fn of(node: &ModelNode) -> Self {
        Self {
            zone: node.zone,
            resources: node.info.resources.clone(),
        }
    }

    /// Adds the pod if it fits, and returns whether it did.
    pub(super) fn try_add(&mut self, pod: &ModelPod) -> bool {
        let fits = self.zone == pod.zone && self.resources.filter(&pod.info.requests).is_ok();
        if fits {
            self.resources.requested.add_multiple(&pod.info.requests, 1);
        }
        fits
    }
}
