//! The reasons why a selected pod is not converted to batch resources.
//!
//! A pod keeps its ordinary requests if, once converted, it might find no node or might misbehave.

use std::fmt;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::model::{container_requests, containers};

use super::{nodes::BatchNodes, resources};

/// The annotation that the VerticalPodAutoscaler's webhook puts on each pod that it manages.
const VPA_ANNOTATION: &str = "vpaObservedContainers";
/// The resources that every node has.
const STANDARD_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// A reason not to convert a pod. The `Display` text explains each one.
///
/// The variants' names are the values of the label `plimsoll.dev/batch-not-converted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NodeName,
    SchedulingGate,
    NodeSelector,
    Taint,
    Topology,
    OtherResources,
    TooLarge,
    RuntimeClass,
    DownwardApi,
    VerticalPodAutoscaler,
}

impl Obstacle {
    /// Every obstacle, in the order in which a pod is checked for them.
    const ALL: [Self; 10] = [
        Self::NodeName,
        Self::SchedulingGate,
        Self::NodeSelector,
        Self::Taint,
        Self::Topology,
        Self::OtherResources,
        Self::TooLarge,
        Self::RuntimeClass,
        Self::DownwardApi,
        Self::VerticalPodAutoscaler,
    ];

    /// Returns the value of the label that marks a pod with this obstacle.
    pub fn label(self) -> String {
        format!("{self:?}")
    }

    /// Parses a value of the label `plimsoll.dev/batch-not-converted`.
    pub fn from_label(value: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|obstacle| obstacle.label() == value)
    }

    /// Returns the first obstacle to running `pod` on batch resources on these nodes.
    pub(super) fn find(pod: &api::Pod, nodes: &BatchNodes) -> Option<Self> {
        let spec = pod.spec.as_ref()?;

        Self::ALL.into_iter().find(|obstacle| match obstacle {
            Self::NodeName => spec.node_name.is_some(),
            Self::SchedulingGate => has_items(spec.scheduling_gates.as_deref()),
            Self::NodeSelector => !nodes.match_node_selector(spec) || requires_node_affinity(spec),
            Self::Taint => !nodes.are_tolerated_by(spec),
            Self::Topology => !nodes.whole_cluster && depends_on_topology(spec),
            Self::OtherResources => asks_for_other_resources(spec),
            Self::TooLarge => !nodes.can_fit(container_requests(spec)),
            Self::RuntimeClass => spec.runtime_class_name.is_some(),
            Self::DownwardApi => reads_own_resources(spec),
            Self::VerticalPodAutoscaler => pod.annotations().contains_key(VPA_ANNOTATION),
        })
    }
}

/// Completes the sentence "pods keep their requests, since ...".
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodeName => "they name their node, which may have no batch resources",
            Self::SchedulingGate => {
                "they wait at a scheduling gate, whose queue may not admit batch resources"
            }
            Self::NodeSelector => {
                "their node selector or affinity may rule out the nodes with batch resources"
            }
            Self::Taint => "they do not tolerate the taints of the nodes with batch resources",
            Self::Topology => {
                "a volume, pod affinity or spread may need a node with no batch resources"
            }
            Self::OtherResources => "they ask for devices, huge pages or pod-level resources",
            Self::TooLarge => "they request more batch resources than any node has",
            Self::RuntimeClass => "their runtime class may size its sandbox by their limits",
            Self::DownwardApi => "they read their own requests or limits through the downward API",
            Self::VerticalPodAutoscaler => {
                "a VerticalPodAutoscaler would evict them for having no requests"
            }
        })
    }
}

fn has_items<T>(list: Option<&[T]>) -> bool {
    list.is_some_and(|items| !items.is_empty())
}

fn requires_node_affinity(spec: &api::PodSpec) -> bool {
    let Some(affinity) = &spec.affinity else {
        return false;
    };
    let Some(node_affinity) = &affinity.node_affinity else {
        return false;
    };
    node_affinity
        .required_during_scheduling_ignored_during_execution
        .is_some()
}

/// Whether other pods or a volume decide where the pod may run.
fn depends_on_topology(spec: &api::PodSpec) -> bool {
    let depends_on_pods = spec.affinity.as_ref().is_some_and(has_required_pod_terms);

    let mut spread_constraints = spec.topology_spread_constraints.iter().flatten();
    let must_spread =
        spread_constraints.any(|constraint| constraint.when_unsatisfiable == "DoNotSchedule");

    let mut volumes = spec.volumes.iter().flatten();
    let claims_volume = volumes.any(|volume| volume.persistent_volume_claim.is_some());

    depends_on_pods || must_spread || claims_volume
}

/// Whether the pod must run beside some pods, or apart from some.
fn has_required_pod_terms(affinity: &api::Affinity) -> bool {
    let beside = affinity.pod_affinity.as_ref().and_then(|rules| {
        rules
            .required_during_scheduling_ignored_during_execution
            .as_deref()
    });
    let apart = affinity.pod_anti_affinity.as_ref().and_then(|rules| {
        rules
            .required_during_scheduling_ignored_during_execution
            .as_deref()
    });
    has_items(beside) || has_items(apart)
}

/// Whether the pod asks for more than its containers' standard resources.
///
/// The batch nodes may lack a device, and huge pages and pod-level resources need real requests.
fn asks_for_other_resources(spec: &api::PodSpec) -> bool {
    let has_pod_level_resources = spec.resources.is_some();
    let claims_devices = has_items(spec.resource_claims.as_deref());
    let has_nonstandard_resources =
        resources::names(spec).any(|name| !STANDARD_RESOURCES.contains(&name));

    has_pod_level_resources || claims_devices || has_nonstandard_resources
}

/// Whether the pod reads its own requests or limits through the downward API.
///
/// Conversion sets them to zero. For a limit of zero the downward API gives the size of the whole
/// node, by which a program would then size its heap.
fn reads_own_resources(spec: &api::PodSpec) -> bool {
    let reads_from_variable = containers(spec)
        .flat_map(|container| container.env.iter().flatten())
        .filter_map(|variable| variable.value_from.as_ref())
        .any(|source| source.resource_field_ref.is_some());

    let volumes = spec.volumes.iter().flatten();
    let reads_from_file = volumes
        .flat_map(downward_api_files)
        .any(|file| file.resource_field_ref.is_some());

    reads_from_variable || reads_from_file
}

/// Returns the files that the downward API fills in a volume, whether directly or by projection.
fn downward_api_files(volume: &api::Volume) -> Vec<&api::DownwardAPIVolumeFile> {
    let mut files = Vec::new();
    if let Some(downward_api) = &volume.downward_api {
        files.extend(downward_api.items.iter().flatten());
    }

    if let Some(projected) = &volume.projected {
        for source in projected.sources.iter().flatten() {
            if let Some(downward_api) = &source.downward_api {
                files.extend(downward_api.items.iter().flatten());
            }
        }
    }
    files
}
