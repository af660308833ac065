//! Turns a new pod's requests into batch resources. The chart's admission policy does the same.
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
pub use nodes::BatchNodes;
pub use obstacle::Obstacle;
pub use resources::cores_to_millicores;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::protection::PodSelection;
use plimsoll_core::model::names;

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

pub(super) fn is_system_namespace(name: &str) -> bool {
    name.starts_with("kube-") || name.starts_with("openshift") || name.ends_with("-system")
}

impl Conversion {
    /// Whether the policy is about this pod. It is never about one that the cluster depends on.
    pub fn selects(&self, namespace: &str, pod: &api::Pod) -> bool {
        let priority_class = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.priority_class_name.as_ref());
        let is_system_pod = is_system_namespace(namespace)
            || priority_class.is_some_and(|name| name.starts_with("system-"))
            || pod
                .owner_references()
                .iter()
                .any(|owner| owner.kind.ends_with("DaemonSet"));

        !is_system_pod
            && self.pods.namespaces.contains(namespace)
            && self.pods.selects(namespace, pod.labels())
    }

    /// Converts a pod that has passed every other webhook, or labels it with what is in the way.
    pub fn apply(&self, policy: &str, namespace: &str, pod: &mut api::Pod) {
        let (Some(nodes), Some(spec)) = (&self.nodes, &pod.spec) else {
            return;
        };
        if !self.selects(namespace, pod) || !resources::are_ordinary(spec) {
            return;
        }

        match (Obstacle::find(pod, nodes), self.observe) {
            (Some(_), true) => {}
            (Some(obstacle), false) => {
                pod.labels_mut()
                    .insert(names::NOT_CONVERTED.into(), obstacle.label());
            }
            (None, true) => {
                pod.annotations_mut()
                    .insert(names::WOULD_CONVERT.into(), policy.into());
            }
            (None, false) => {
                let originals = resources::convert(pod);
                pod.annotations_mut()
                    .insert(names::CONVERTED_BY.into(), policy.into());
                pod.annotations_mut()
                    .insert(names::ORIGINAL_RESOURCES.into(), originals);

                // Another policy may have found that the pod does not fit its own nodes.
                if let Some(labels) = &mut pod.metadata.labels {
                    labels.remove(names::NOT_CONVERTED);
                }
            }
        }
    }
}
