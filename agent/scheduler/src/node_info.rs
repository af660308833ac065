//! A node as the scheduler sees it, with the pods that are on it.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;

use crate::{
    least_allocated::scored_requests,
    node_resources_fit::NodeResources,
    pod_info::{PodConstraints, PodInfo},
    resource_list::{ExtendedResources, ResourceList},
};
use plimsoll_core::model::{Node, NodeHealth, Resources, quantity};

/// A node, and the totals and constraints of its pods.
///
/// The caller may change the public fields at any time, as when an agent amplifies or taints the
/// node. [`Self::add_pod`] and [`Self::remove_pod`] keep `resources.requested` up to date.
#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<api::Taint>,
    /// The node is cordoned or not ready, and takes no pod, whatever the pod tolerates.
    pub unschedulable: bool,
    pub resources: NodeResources,
    /// The constraints of each pod on the node, in the order in which the pods were added.
    pods: Vec<Arc<PodConstraints>>,
    /// How many of those pods have host ports or anti-affinity.
    excluding_pods: usize,
    /// What the pods count as requesting in a score, beyond their real requests.
    default_requests: Resources,
}

impl NodeInfo {
    /// Makes an empty, schedulable node without a name, labels or taints.
    pub fn new(allocatable: ResourceList) -> Self {
        Self {
            resources: NodeResources::empty(allocatable),
            ..Self::default()
        }
    }

    /// Reads a Node, without any pods. A Node that reports no CPU and memory offers nothing.
    pub fn from_api(node: &api::Node) -> Self {
        let spec = node.spec.clone().unwrap_or_default();
        let is_cordoned = spec.unschedulable == Some(true);

        Self {
            name: node.name_any(),
            labels: node.labels().clone(),
            taints: spec.taints.unwrap_or_default(),
            unschedulable: is_cordoned || !NodeHealth::of(node).ready,
            ..Self::new(allocatable(node).unwrap_or_default())
        }
    }

    /// Puts the pod on the node, whether or not it passes the filters.
    pub fn add_pod(&mut self, pod: &PodInfo) {
        self.resources.requested.add_multiple(&pod.requests, 1);
        self.default_requests = self.default_requests + default_requests(pod);
        self.pods.push(Arc::clone(&pod.constraints));
        if pod.constraints.can_exclude_pods() {
            self.excluding_pods += 1;
        }
    }

    /// Takes a pod off the node. `pod` must be the value that was added or a clone of it, with the
    /// same requests.
    pub fn remove_pod(&mut self, pod: &PodInfo) {
        let is_same = |added: &Arc<PodConstraints>| Arc::ptr_eq(added, &pod.constraints);
        let Some(index) = self.pods.iter().position(is_same) else {
            return;
        };

        self.resources.requested.subtract(&pod.requests);
        self.default_requests = self.default_requests - default_requests(pod);
        self.pods.remove(index);
        if pod.constraints.can_exclude_pods() {
            self.excluding_pods -= 1;
        }
    }

    pub(crate) fn pods(&self) -> &[Arc<PodConstraints>] {
        &self.pods
    }

    pub(crate) fn has_excluding_pods(&self) -> bool {
        self.excluding_pods > 0
    }

    pub(crate) fn scored_requests(&self) -> Resources {
        self.resources.requested.cpu_and_memory() + self.default_requests
    }
}

fn default_requests(pod: &PodInfo) -> Resources {
    let requests = pod.requests.cpu_and_memory();
    scored_requests(requests) - requests
}

/// The allocatable in the Node's status, which is the amplified one if the node is amplified.
fn allocatable(node: &api::Node) -> Option<ResourceList> {
    let summary = Node::from_api(node)?;
    let max_pods = summary.max_pods.unwrap_or(0);

    let mut extended = ExtendedResources::new();
    for (name, amount) in node.status.as_ref()?.allocatable.iter().flatten() {
        if !["cpu", "memory", "pods"].contains(&name.as_str())
            && let Ok(count) = quantity::count(&amount.0)
        {
            extended.insert(name.clone(), count);
        }
    }

    Some(ResourceList::new(summary.status.allocatable, max_pods).with_extended(extended))
}
