//! The input of an assessment: the nodes of one pool, and the pods that have run on them.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{NodeSize, Pod, Resources};
use plimsoll_policy::karpenter::Labels;
use plimsoll_scheduler::{ExtendedResources, PodInfo};

use crate::{plan::Caveats, replay::PodTimeline};

/// A node pool as it is today, with the history of its pods.
#[derive(Debug, Default)]
pub struct PoolHistory {
    pub(super) name: String,
    /// The key of the node label whose value is the pool's name.
    pub(super) label: Option<String>,
    /// The nodes. A trial on fewer nodes keeps the first ones.
    pub(super) nodes: Vec<PoolNode>,
    pub(super) replicas: Vec<ReplicaHistory>,
    /// The length of the history, in steps of five minutes.
    pub(super) steps: usize,
    /// Whether kubelet gives exclusive cores to Guaranteed pods that request whole ones.
    pub(super) static_cpu_manager: bool,
    /// Whether Karpenter manages the nodes, which are then not amplified by default.
    pub(super) is_autoscaled: bool,
    /// The reasons to distrust the history, other than its length and its missing readings. Any
    /// one of them keeps the result from being `confident`.
    pub(super) doubts: Vec<String>,
    /// What had to be left out or assumed. Caveats are shown as warnings.
    pub(super) caveats: Caveats,
}

/// A node of a pool, as the scheduler sees it.
#[derive(Clone, Debug, Default)]
pub(super) struct PoolNode {
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) taints: Vec<api::Taint>,
    /// The real size, without amplification.
    pub(super) size: NodeSize,
    pub(super) max_pods: u64,
    /// The capacity of extended resources, such as GPUs.
    pub(super) extended: ExtendedResources,
}

/// A replica of a workload over time: a pod, and the pods that replaced it.
#[derive(Clone, Debug)]
pub(super) struct ReplicaHistory {
    pub(super) pod: Arc<Pod>,
    /// The pod as the scheduler sees it. Its CPU and memory change with the timeline.
    pub(super) scheduling: PodInfo,
    pub(super) timeline: PodTimeline,
    /// The node to which a DaemonSet's pod or a static pod belongs, as an index into
    /// [`PoolHistory::nodes`]. Such a replica is removed with its node.
    pub(super) pinned_node: Option<usize>,
}

impl PoolHistory {
    /// Returns the greatest allocatable of any one node, for each resource.
    pub(super) fn largest_allocatable(&self) -> Resources {
        self.nodes
            .iter()
            .map(|node| node.size.allocatable)
            .fold(Resources::default(), Resources::max)
    }

    /// Returns the name of each extended resource that some pod requests.
    pub(super) fn requested_extended_resources(&self) -> BTreeSet<&String> {
        self.replicas
            .iter()
            .flat_map(|replica| replica.scheduling.requests.extended.keys())
            .collect()
    }

    pub(super) fn total_allocatable(&self) -> Resources {
        self.nodes.iter().map(|node| node.size.allocatable).sum()
    }
}
