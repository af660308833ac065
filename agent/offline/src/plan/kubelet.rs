//! The kubelet settings of a NodePool or node class, and the allocatable that results from them.
//!
//! A node's allocatable comes from the best source there is: an existing node that runs with the
//! same settings, then the settings themselves, and then the provider's [`ReservationProfile`].

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{
    existing_node::ExistingNode,
    reservation::{MachineSpec, ReservationProfile, Reserved, ResourceBreakdown},
};
use plimsoll_core::model::{Bytes, Millicores, Resource, Resources, quantity};
use plimsoll_policy::Document;
use plimsoll_scheduler::ResourceList;

/// The eviction signal whose hard threshold comes out of the allocatable memory.
const MEMORY_AVAILABLE: &str = "memory.available";

/// The kubelet settings that change a node's allocatable.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a map")]
pub(super) struct KubeletSettings {
    max_pods: Option<u64>,
    pods_per_core: Option<u64>,
    kube_reserved: BTreeMap<String, String>,
    system_reserved: BTreeMap<String, String>,
    eviction_hard: BTreeMap<String, String>,
    /// On EKS, Bottlerocket reserves memory by the pod limit that is in force. Other images go by
    /// the machine's own limit, whatever kubelet's is.
    #[serde(skip)]
    reserves_by_effective_pod_limit: bool,
}

/// An existing node of the instance type that is being sized.
#[derive(Clone, Copy)]
pub(super) struct ReferenceNode<'a> {
    pub node: &'a ExistingNode,
    /// The node belongs to the NodePool that is being planned, so it has that pool's settings.
    pub is_in_pool: bool,
}

impl KubeletSettings {
    /// Reads the settings from a node class's spec, or from the template of an older NodePool.
    pub(super) fn read(document: &Document, spec: &Value) -> Result<Self> {
        let written: Option<Self> = document.parse_part(spec["kubelet"].clone())?;
        let mut settings = written.unwrap_or_default();
        settings.max_pods = settings.max_pods.or(spec["maxPods"].as_u64());

        if !settings.is_default() {
            let image = format!("{}{}", spec["amiFamily"], spec["amiSelectorTerms"]);
            settings.reserves_by_effective_pod_limit =
                image.to_lowercase().contains("bottlerocket");
        }

        if settings.eviction_hard.contains_key(MEMORY_AVAILABLE) {
            ensure!(
                settings.memory_eviction_threshold(0).is_some(),
                "{}: evictionHard.{MEMORY_AVAILABLE}: write it like 500Mi or 5%",
                document.name()
            );
        }
        Ok(settings)
    }

    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn sets_pod_limit(&self) -> bool {
        self.max_pods.is_some()
    }

    /// Computes a machine's allocatable CPU, memory and pods, before huge pages are taken out.
    ///
    /// The reference node's allocatable counts if that node runs with these settings. Otherwise
    /// only its memory capacity does.
    pub(super) fn allocatable(
        &self,
        profile: ReservationProfile,
        machine: &MachineSpec,
        reference: Option<ReferenceNode>,
    ) -> ResourceList {
        let measured_size = reference.and_then(|reference| reference.node.size);
        let machine = MachineSpec {
            capacity_memory: measured_size.map(|size| size.capacity.memory),
            ..*machine
        };

        let node_with_same_settings = reference
            .filter(|reference| reference.is_in_pool || self.is_default())
            .map(|reference| reference.node);
        let default_limit = node_with_same_settings
            .and_then(|node| node.max_pods)
            .unwrap_or(profile.breakdown(&machine).pods);
        let pod_limit = self.pod_limit(machine.cpu, default_limit);

        if let Some(node) = node_with_same_settings
            && let Some(size) = node.size
            && node.max_pods.is_none_or(|limit| limit == pod_limit)
        {
            let mut allocatable = size.allocatable;
            allocatable.memory = allocatable.memory + node.huge_pages;
            return ResourceList::new(allocatable, pod_limit);
        }

        ResourceList::new(
            self.estimate_allocatable(profile, machine, pod_limit),
            pod_limit,
        )
    }

    fn pod_limit(&self, cpu: Millicores, default_limit: u64) -> u64 {
        let limit = self.max_pods.unwrap_or(default_limit);
        match self.pods_per_core {
            None | Some(0) => limit,
            Some(pods_per_core) => {
                let whole_cores = cpu.0 / 1000;
                limit.min(pods_per_core.saturating_mul(whole_cores))
            }
        }
    }

    /// Takes the profile's reservations, and replaces those that the settings name.
    fn estimate_allocatable(
        &self,
        profile: ReservationProfile,
        mut machine: MachineSpec,
        pod_limit: u64,
    ) -> Resources {
        let reserves_by_machine_limit = profile == ReservationProfile::Eks
            && !self.reserves_by_effective_pod_limit
            && machine.max_pods.is_some();
        if !reserves_by_machine_limit {
            machine.max_pods = Some(pod_limit);
        }

        let defaults = profile.breakdown(&machine);
        Resources {
            cpu: Millicores(self.allocatable_of(Resource::Cpu, defaults.cpu)),
            memory: Bytes(self.allocatable_of(Resource::Memory, defaults.memory)),
        }
    }

    fn allocatable_of(&self, resource: Resource, defaults: ResourceBreakdown) -> u64 {
        let eviction_threshold = match resource {
            Resource::Cpu => None,
            Resource::Memory => self.memory_eviction_threshold(defaults.capacity),
        };
        let reserved = Reserved {
            kube: amount_in(&self.kube_reserved, resource).unwrap_or(defaults.kube_reserved),
            system: amount_in(&self.system_reserved, resource).unwrap_or(defaults.system_reserved),
            eviction_threshold: eviction_threshold.unwrap_or(defaults.eviction_threshold),
        };
        reserved.taken_from(defaults.capacity).allocatable
    }

    /// The hard eviction threshold in bytes, or `None` if it is not set or cannot be parsed.
    fn memory_eviction_threshold(&self, capacity: u64) -> Option<u64> {
        let text = self.eviction_hard.get(MEMORY_AVAILABLE)?;
        let Some(percent) = text.strip_suffix('%') else {
            return quantity::count(text).ok();
        };

        let percent: f64 = percent.parse().ok()?;
        Some((capacity as f64 * percent / 100.0).ceil() as u64)
    }
}

/// Reads one resource from a list of quantities, in millicores or bytes.
fn amount_in(quantities: &BTreeMap<String, String>, resource: Resource) -> Option<u64> {
    let text = quantities.get(resource.name())?;
    match resource {
        Resource::Cpu => quantity::cpu(text).ok().map(|cpu| cpu.0),
        Resource::Memory => quantity::count(text).ok(),
    }
}
