//! The input of an assessment: the nodes of one pool, and the pods that have run on them.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{Autoscaler, NodeSize, Pod, Resources, names::ZONE};
use plimsoll_policy::karpenter::Labels;
use plimsoll_scheduler::{ExtendedResources, PodInfo, ResourceList};

use crate::{
    plan::Caveats,
    replay::{PodTimeline, TRACED, UsageSample},
};

/// A history has one step for every five minutes.
pub(super) const STEPS_PER_HOUR: usize = 12;

/// A node pool as it is today, with the history of its pods.
#[derive(Debug, Default)]
pub struct PoolHistory {
    pub(super) name: String,
    pub(super) selector: PoolSelector,
    pub(super) autoscaler: Option<Autoscaler>,
    /// A warning that the autoscaler, or the lack of one, is only assumed.
    pub(super) autoscaler_note: Option<&'static str>,
    /// Whether kubelet gives exclusive cores to Guaranteed pods that request whole ones.
    pub(super) static_cpu_manager: bool,
    /// Whether the nodes' vCPUs are hardware threads, two of which share a core.
    pub(super) has_smt: bool,
    /// The nodes that take pods now.
    pub(super) nodes: Vec<PoolNode>,

    /// The time of step 0, if it is known.
    pub(super) start: Option<Timestamp>,
    /// The length of the history, in steps of five minutes.
    pub(super) steps: usize,
    pub(super) replicas: Vec<ReplicaHistory>,
    pub(super) daemons: Vec<DaemonHistory>,
    /// What the nodes used at each step beyond what their pods are known to have. It is empty if
    /// the nodes' own use is not known.
    pub(super) untraced: Vec<UsageSample>,
    /// The mean number of nodes that the pool really had, if that is known.
    pub(super) mean_past_nodes: Option<f64>,

    /// The reasons to distrust the history, other than its length and its missing readings. Any
    /// one of them keeps the result from being `confident`.
    pub(super) doubts: Vec<String>,
    /// What had to be assumed of the whole pool, and what of single pods and nodes. Both are shown
    /// as warnings.
    pub(super) notes: Vec<String>,
    pub(super) caveats: Caveats,
}

/// The labels by which a policy selects a pool's nodes, and no others.
#[derive(Clone, Debug, Default)]
pub(super) struct PoolSelector {
    /// The key of the label whose value is the pool's name.
    pub(super) key: Option<String>,
    /// The keys of labels that only other nodes have.
    pub(super) absent_keys: BTreeSet<String>,
    /// The labels of other nodes, whose keys the pool's nodes may have too.
    pub(super) other_labels: BTreeSet<(String, String)>,
}

/// A node of a pool, as the scheduler sees it.
#[derive(Clone, Debug, Default)]
pub(super) struct PoolNode {
    pub(super) name: String,
    pub(super) labels: Labels,
    /// The taints that keep pods off for good.
    pub(super) taints: Vec<api::Taint>,
    /// The real size, without amplification.
    pub(super) size: NodeSize,
    pub(super) max_pods: u64,
    /// The allocatable of the other resources, such as GPUs and ephemeral storage.
    pub(super) extended: ExtendedResources,
    /// The node's DaemonSets and static pods, as indices into [`PoolHistory::daemons`].
    pub(super) daemons: Vec<usize>,
    /// The node cannot be removed, however empty it is.
    pub(super) must_stay: bool,
}

/// A replica of a workload over time: a pod, and the pods that replaced it.
#[derive(Clone, Debug)]
pub(super) struct ReplicaHistory {
    pub(super) pod: Arc<Pod>,
    /// The pod as the scheduler sees it. Its CPU and memory change with the timeline.
    pub(super) scheduling: PodInfo,
    pub(super) confinement: Confinement,
    /// Whether an `OvercommitPolicy` may evict or move the pod.
    pub(super) is_movable: bool,
    /// The pod is gone, and nothing says what it requested.
    pub(super) has_guessed_requests: bool,
    pub(super) timeline: PodTimeline,
}

/// A limit on a pod's nodes that its spec does not show.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Confinement {
    #[default]
    None,
    /// The pod has a volume, which is taken to be bound to the zone that the pod is in.
    Zone(String),
    /// The pod's spec is gone. It ran on a node with these taints, and keeps to such nodes.
    Taints(Vec<api::Taint>),
}

/// A DaemonSet or a static pod, whose pods come and go with their nodes.
#[derive(Clone, Debug)]
pub(super) struct DaemonHistory {
    pub(super) pod: Arc<Pod>,
    pub(super) scheduling: PodInfo,
    /// The mean use of its pods.
    pub(super) timeline: PodTimeline,
}

impl PoolNode {
    pub(super) fn zone(&self) -> Option<&str> {
        self.labels.get(ZONE).map(String::as_str)
    }

    pub(super) fn allocatable(&self) -> ResourceList {
        ResourceList::new(self.size.allocatable, self.max_pods).with_extended(self.extended.clone())
    }
}

impl ReplicaHistory {
    /// Names the workload in full, unless it is from a trace, which has no namespaces or kinds.
    pub(super) fn display_name(&self) -> String {
        let workload = &self.pod.workload;
        if workload.kind == TRACED {
            workload.name.clone()
        } else {
            workload.to_string()
        }
    }

    /// The most that the replica ever requests of each resource.
    pub(super) fn highest_requests(&self) -> ResourceList {
        let mut requests = self.scheduling.requests.clone();
        requests.set_cpu_and_memory(self.timeline.highest_requests());
        requests
    }
}

impl PoolHistory {
    /// Has the assessment assume this autoscaler, whatever the cluster shows.
    pub fn set_autoscaler(&mut self, autoscaler: Option<Autoscaler>) {
        self.autoscaler = autoscaler;
        self.autoscaler_note = None;
    }

    /// Returns the greatest allocatable of any one node, for each resource.
    pub(super) fn largest_allocatable(&self) -> Resources {
        self.nodes
            .iter()
            .map(|node| node.size.allocatable)
            .fold(Resources::default(), Resources::max)
    }

    pub(super) fn total_allocatable(&self) -> Resources {
        self.nodes.iter().map(|node| node.size.allocatable).sum()
    }
}
