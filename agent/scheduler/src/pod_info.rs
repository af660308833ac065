//! A pod as the scheduler sees it: its requests, and its constraints on where it runs.

use std::{fmt, sync::Arc};

use k8s_openapi::api::core::v1 as api;

use crate::{
    inter_pod_affinity::{self, AntiAffinity},
    node_affinity::RequiredNodeAffinity,
    node_ports::HostPorts,
    resource_list::ResourceList,
    taint_toleration::Tolerations,
    unschedulable::Unschedulable,
};
use plimsoll_core::model::{self, Pod, Resources, names::HOSTNAME};

/// A pod that is to be scheduled, or that is on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub requests: ResourceList,
    /// The constraints are shared, so that a pod is cheap to clone and to add to a node.
    pub constraints: Arc<PodConstraints>,
}

impl PodInfo {
    /// Returns `None` for a pod that has finished, since it takes nothing from its node.
    pub fn from_api(pod: &api::Pod) -> Option<Self> {
        let cpu_and_memory = Pod::from_api(pod)?.requests;
        let extended = model::other_requests(pod.spec.as_ref()?);

        Some(Self {
            requests: ResourceList::for_pod(cpu_and_memory).with_extended(extended),
            constraints: Arc::new(PodConstraints::from_api(pod)),
        })
    }

    /// Makes a pod that requests only CPU and memory, and has no constraints or tolerations.
    pub fn unconstrained(requests: Resources) -> Self {
        Self {
            requests: ResourceList::for_pod(requests),
            constraints: Arc::default(),
        }
    }
}

/// Everything that limits where a pod can run, apart from its requests and its volumes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodConstraints {
    pub node_affinity: RequiredNodeAffinity,
    pub tolerations: Tolerations,
    host_ports: HostPorts,
    pub anti_affinity: AntiAffinity,
    /// The pod's constraints that the filters ignore. The caller must warn of them, or give up.
    pub unsupported: Vec<UnsupportedConstraint>,
}

impl PodConstraints {
    pub fn from_api(pod: &api::Pod) -> Self {
        let Some(spec) = &pod.spec else {
            return Self::default();
        };
        Self {
            node_affinity: RequiredNodeAffinity::from_api(spec),
            tolerations: Tolerations::from_api(spec),
            host_ports: HostPorts::from_api(spec),
            anti_affinity: AntiAffinity::from_api(pod, spec),
            unsupported: UnsupportedConstraint::find_all(spec),
        }
    }

    /// Whether the pod has host ports or anti-affinity, by which it may keep others off its node.
    pub fn can_exclude_pods(&self) -> bool {
        !self.host_ports.is_empty() || !self.anti_affinity.is_empty()
    }

    /// Checks that the two pods can share a node. The result is the same in both directions.
    pub fn filter_neighbour(&self, neighbour: &Self) -> Result<(), Unschedulable<'static>> {
        if self.host_ports.overlap(&neighbour.host_ports) {
            return Err(Unschedulable::HostPortInUse);
        }
        if self.anti_affinity.conflicts_with(&neighbour.anti_affinity) {
            return Err(Unschedulable::AntiAffinity);
        }
        Ok(())
    }

    /// Keeps only the node affinity and the tolerations, so that pods which can go to the same
    /// nodes compare as equal.
    #[must_use]
    pub fn on_nodes_only(&self) -> Self {
        Self {
            node_affinity: self.node_affinity.clone(),
            tolerations: self.tolerations.clone(),
            ..Self::default()
        }
    }
}

/// A constraint that the model cannot check, since it looks at one node at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsupportedConstraint {
    PodAffinity,
    /// Anti-affinity by a topology other than the host name, such as the zone.
    WideAntiAffinity,
    /// A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`.
    TopologySpread,
    ResourceClaims,
}

impl UnsupportedConstraint {
    fn find_all(spec: &api::PodSpec) -> Vec<Self> {
        let mut unsupported = Vec::new();

        if !inter_pod_affinity::required_affinity(spec).is_empty() {
            unsupported.push(Self::PodAffinity);
        }

        let anti_affinity = inter_pod_affinity::required_anti_affinity(spec);
        if anti_affinity
            .iter()
            .any(|term| term.topology_key != HOSTNAME)
        {
            unsupported.push(Self::WideAntiAffinity);
        }

        let mut spreads = spec.topology_spread_constraints.iter().flatten();
        if spreads.any(|spread| spread.when_unsatisfiable == "DoNotSchedule") {
            unsupported.push(Self::TopologySpread);
        }

        let claims = spec.resource_claims.as_deref().unwrap_or_default();
        if !claims.is_empty() {
            unsupported.push(Self::ResourceClaims);
        }

        unsupported
    }
}

impl fmt::Display for UnsupportedConstraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PodAffinity => "pod affinity",
            Self::WideAntiAffinity => "anti-affinity beyond one node",
            Self::TopologySpread => "topology spread",
            Self::ResourceClaims => "resource claims",
        })
    }
}
