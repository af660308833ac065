//! Converts the CPU and memory requests of a new pod into batch resources.
//!
//! A `ColocationPolicy` can make the pods of some namespaces best-effort in this way, without any
//! edit to their workloads. The controller's webhook runs this code. The chart's admission policy,
//! `batch-policy.yaml`, holds the same rules, so change the two together.
//!
//! The API server passes a pod through its mutating admission at most twice. The first pass only
//! marks the pod, which brings about the second. By then other webhooks have added their sidecars,
//! requests and gates, so one step converts the whole pod, or nothing.

mod nodes;
mod obstacle;
mod resources;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::{model::names, policy::protection::PodSelection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{nodes::BatchNodes, obstacle::Obstacle, resources::cores_to_millicores};

// This is `status.conversion` of a `ColocationPolicy`, so the doc comments are part of the CRD.
/// What admission converts. The controller works it out from the version in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conversion {
    #[serde(flatten)]
    pub pods: PodSelection,
    /// Pods are only annotated.
    pub observe: bool,
    /// What a pod must fit. No pod is converted without it.
    pub nodes: Option<BatchNodes>,
}

impl Conversion {
    /// Whether the policy selects this pod. It never selects one that the cluster depends on.
    pub fn selects(&self, namespace: &str, pod: &api::Pod) -> bool {
        // A selection without namespaces would match them all, and a conversion must name its own.
        let names_namespace = self.pods.namespaces.contains(namespace);

        names_namespace
            && !is_system_pod(namespace, pod)
            && self.pods.selects(namespace, pod.labels())
    }

    /// Converts a pod that has passed every other webhook, or labels it with what is in the way.
    ///
    /// A policy that only observes annotates the pods that it would convert, and no others.
    pub fn apply(&self, policy_name: &str, namespace: &str, pod: &mut api::Pod) {
        let Some(nodes) = &self.nodes else {
            return;
        };
        let is_convertible = pod.spec.as_ref().is_some_and(resources::are_convertible);
        if !is_convertible || !self.selects(namespace, pod) {
            return;
        }

        match Obstacle::find(pod, nodes) {
            Some(_) if self.observe => {}
            Some(obstacle) => {
                let labels = pod.labels_mut();
                labels.insert(names::NOT_CONVERTED.into(), obstacle.label());
            }
            None if self.observe => {
                let annotations = pod.annotations_mut();
                annotations.insert(names::WOULD_CONVERT.into(), policy_name.into());
            }
            None => convert(policy_name, pod),
        }
    }
}

/// Rewrites the pod's resources, and records on the pod what they were and which policy did it.
fn convert(policy_name: &str, pod: &mut api::Pod) {
    let original_resources = resources::convert_to_batch(pod);

    let annotations = pod.annotations_mut();
    annotations.insert(names::CONVERTED_BY.into(), policy_name.into());
    annotations.insert(names::ORIGINAL_RESOURCES.into(), original_resources);

    // Another policy may have found that the pod does not fit its own nodes.
    if let Some(labels) = &mut pod.metadata.labels {
        labels.remove(names::NOT_CONVERTED);
    }
}

/// Whether the name of a namespace suggests that the cluster depends on its pods.
pub(crate) fn is_system_namespace(name: &str) -> bool {
    name.starts_with("kube-") || name.starts_with("openshift") || name.ends_with("-system")
}

fn is_system_pod(namespace: &str, pod: &api::Pod) -> bool {
    let priority_class = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.priority_class_name.as_ref());
    let has_system_priority = priority_class.is_some_and(|name| name.starts_with("system-"));

    let is_daemon = pod
        .owner_references()
        .iter()
        .any(|owner| owner.kind.ends_with("DaemonSet"));

    is_system_namespace(namespace) || has_system_priority || is_daemon
}
