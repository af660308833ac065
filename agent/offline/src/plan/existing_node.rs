//! A Node from a cluster or a file, whose measured size replaces the estimate for its instance
//! type.

use k8s_openapi::api::core::v1 as api;

use plimsoll_core::model::{Bytes, Node, NodeSize, names::BATCH, quantity};
use plimsoll_policy::karpenter::Labels;
use plimsoll_scheduler::ExtendedResources;

/// The resources that do not count as a node's extended resources.
const STANDARD_RESOURCES: [&str; 6] = [
    "cpu",
    "memory",
    "pods",
    "ephemeral-storage",
    BATCH.cpu,
    BATCH.memory,
];

/// A node that exists, as opposed to one that a pool could launch.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExistingNode {
    pub name: String,
    pub labels: Labels,
    /// The size that kubelet reports, without amplification, if it has reported one.
    pub size: Option<NodeSize>,
    pub max_pods: Option<u64>,
    pub huge_pages: Bytes,
    /// The node's capacity of each extended resource of which it has any.
    pub extended: ExtendedResources,
}

impl ExistingNode {
    pub(crate) fn from_api(node: &api::Node) -> Self {
        let summary = Node::from_api(node);
        let summary = summary.as_ref();

        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            size: summary.map(|node| node.real),
            max_pods: summary.and_then(|node| node.max_pods),
            huge_pages: summary.map(|node| node.huge_pages).unwrap_or_default(),
            extended: node
                .status
                .as_ref()
                .map(extended_resources)
                .unwrap_or_default(),
        }
    }
}

fn extended_resources(status: &api::NodeStatus) -> ExtendedResources {
    // The capacity comes last, so it replaces the allocatable where the Node has both.
    let allocatable = status.allocatable.iter().flatten();
    let capacity = status.capacity.iter().flatten();

    let mut extended = ExtendedResources::new();
    for (name, amount) in allocatable.chain(capacity) {
        let count = quantity::count(&amount.0).unwrap_or(0);
        if count > 0 && !STANDARD_RESOURCES.contains(&name.as_str()) {
            extended.insert(name.clone(), count);
        }
    }
    extended
}
