//! Why a selected pod keeps its ordinary requests.

use std::fmt;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;

use super::{nodes::BatchNodes, resources};
use plimsoll_core::model::{container_requests, containers};

/// The VerticalPodAutoscaler's webhook puts this annotation on each pod that it manages.
const VPA_ANNOTATION: &str = "vpaObservedContainers";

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
    /// In the order in which they are looked for.
    pub const ALL: [Self; 10] = [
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

    pub fn label(self) -> String {
        format!("{self:?}")
    }

    pub fn from_label(value: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|obstacle| obstacle.label() == value)
    }

    pub(super) fn find(pod: &api::Pod, nodes: &BatchNodes) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        Self::ALL.into_iter().find(|obstacle| match obstacle {
            Self::NodeName => spec.node_name.is_some(),
            Self::SchedulingGate => has_any(&spec.scheduling_gates),
            Self::NodeSelector => !nodes.match_selector(spec) || requires_node_affinity(spec),
            Self::Taint => !nodes.are_tolerated(spec),
            Self::Topology => !nodes.whole_cluster && depends_on_topology(spec),
            Self::OtherResources => asks_for_other_resources(spec),
            Self::TooLarge => !nodes.have_room_for(container_requests(spec)),
            Self::RuntimeClass => spec.runtime_class_name.is_some(),
            Self::DownwardApi => reads_own_resources(spec),
            Self::VerticalPodAutoscaler => pod.annotations().contains_key(VPA_ANNOTATION),
        })
    }
}

/// Completes "pods keep their requests, since ...".
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodeName => "they name their node, which may offer no batch resources",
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
            Self::TooLarge => "they request more than the largest offer of batch resources",
            Self::RuntimeClass => "their runtime class may size its sandbox by their limits",
            Self::DownwardApi => "they read their own requests or limits through the downward API",
            Self::VerticalPodAutoscaler => {
                "a VerticalPodAutoscaler would evict them for having no requests"
            }
        })
    }
}

fn has_any<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_some_and(|items| !items.is_empty())
}

fn requires_node_affinity(spec: &api::PodSpec) -> bool {
    let affinity = spec
        .affinity
        .as_ref()
        .and_then(|affinity| affinity.node_affinity.as_ref());
    affinity.is_some_and(|it| {
        it.required_during_scheduling_ignored_during_execution
            .is_some()
    })
}

/// Whether other pods or a volume decide where the pod may run.
fn depends_on_topology(spec: &api::PodSpec) -> bool {
    let mut attractions = spec
        .affinity
        .iter()
        .flat_map(|affinity| &affinity.pod_affinity);
    let mut repulsions = spec
        .affinity
        .iter()
        .flat_map(|affinity| &affinity.pod_anti_affinity);
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let mut volumes = spec.volumes.iter().flatten();

    attractions.any(|it| has_any(&it.required_during_scheduling_ignored_during_execution))
        || repulsions.any(|it| has_any(&it.required_during_scheduling_ignored_during_execution))
        || spreads.any(|spread| spread.when_unsatisfiable == "DoNotSchedule")
        || volumes.any(|volume| volume.persistent_volume_claim.is_some())
}

/// The batch nodes may lack a device, and huge pages and pod-level resources need real requests.
fn asks_for_other_resources(spec: &api::PodSpec) -> bool {
    let is_on_every_node = |name| ["cpu", "memory", "ephemeral-storage"].contains(&name);
    spec.resources.is_some()
        || has_any(&spec.resource_claims)
        || !resources::names(spec).all(is_on_every_node)
}

/// For a limit of zero the downward API gives the whole node, by which a heap would be sized.
fn reads_own_resources(spec: &api::PodSpec) -> bool {
    let variables = containers(spec).flat_map(|container| container.env.iter().flatten());
    let mut sources = variables.flat_map(|variable| &variable.value_from);
    if sources.any(|source| source.resource_field_ref.is_some()) {
        return true;
    }

    let volumes = spec.volumes.as_deref().unwrap_or_default();
    let plain = volumes
        .iter()
        .flat_map(|volume| &volume.downward_api)
        .map(|it| &it.items);
    let projections = volumes.iter().flat_map(|volume| &volume.projected);
    let projected = projections
        .flat_map(|projection| projection.sources.iter().flatten())
        .flat_map(|source| &source.downward_api)
        .map(|it| &it.items);
    plain
        .chain(projected)
        .flatten()
        .flatten()
        .any(|file| file.resource_field_ref.is_some())
}
