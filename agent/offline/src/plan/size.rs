//! What a node of one type holds: by estimate, by kubelet's settings, or as a real one shows.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::Value;

use super::{
    catalog::Labels,
    demand::Amounts,
    reservation::{Machine, Profile, Split},
};
use plimsoll_core::model::{
    Bytes, Millicores, Node, NodeSize, Resource, Resources, names::BATCH, quantity,
};
use plimsoll_policy::Document;

/// A node that exists.
#[derive(Clone, Debug, Default)]
pub struct RealNode {
    pub name: String,
    pub labels: Labels,
    pub size: Option<NodeSize>,
    pub max_pods: Option<u64>,
    pub huge_pages: Bytes,
    /// Its capacity of all but the standard resources.
    pub extended: Amounts,
}

impl RealNode {
    pub fn of(node: &api::Node) -> Self {
        let (known, status) = (
            Node::from_api(node),
            node.status.clone().unwrap_or_default(),
        );
        let is_standard = |name: &str| {
            [
                "cpu",
                "memory",
                "pods",
                "ephemeral-storage",
                BATCH.cpu,
                BATCH.memory,
            ]
            .contains(&name)
        };
        let all = status
            .allocatable
            .into_iter()
            .chain(status.capacity)
            .flatten()
            .filter(|it| !is_standard(&it.0));
        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            size: known.as_ref().map(|it| it.real),
            max_pods: known.as_ref().and_then(|known| known.max_pods),
            huge_pages: known
                .as_ref()
                .map(|known| known.huge_pages)
                .unwrap_or_default(),
            extended: all
                .filter_map(|(name, amount)| {
                    Some((name, quantity::count(&amount.0).ok().filter(|it| *it > 0)?))
                })
                .collect(),
        }
    }
}

/// Those of kubelet's settings that change what a node holds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    max_pods: Option<u64>,
    pods_per_core: Option<u64>,
    kube_reserved: BTreeMap<String, String>,
    system_reserved: BTreeMap<String, String>,
    eviction_hard: BTreeMap<String, String>,
    /// Bottlerocket reserves memory by the pod limit in force, and others by the machine's own.
    #[serde(skip)]
    reserves_by_limit: bool,
}

const AVAILABLE: &str = "memory.available";

impl Kubelet {
    /// From a node class's spec, or an older pool's.
    pub fn read(document: &Document, spec: &Value) -> Result<Self> {
        let written: Option<Self> = document.parse_part(spec["kubelet"].clone())?;
        let mut it = written.unwrap_or_default();
        it.max_pods = it.max_pods.or(spec["maxPods"].as_u64());
        let image = format!("{}{}", spec["amiFamily"], spec["amiSelectorTerms"]);
        it.reserves_by_limit =
            it != Self::default() && image.to_lowercase().contains("bottlerocket");
        let is_readable = !it.eviction_hard.contains_key(AVAILABLE) || it.threshold(0).is_some();
        is_readable.then_some(it).with_context(|| {
            format!(
                "{}: evictionHard.{AVAILABLE}: write it like 500Mi or 5%",
                document.name()
            )
        })
    }

    pub fn sets_pod_limit(&self) -> bool {
        self.max_pods.is_some()
    }

    fn threshold(&self, capacity: u64) -> Option<u64> {
        let text = self.eviction_hard.get(AVAILABLE)?;
        match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .map(|it: f64| (capacity as f64 * it / 100.0).ceil() as u64),
            None => quantity::count(text).ok(),
        }
    }

    /// The allocatable before huge pages, and the pod limit. A real node's own figures count if it
    /// runs under these settings, and else only its capacity does.
    pub fn size(
        &self,
        profile: Profile,
        machine: &Machine,
        real: Option<(&RealNode, bool)>,
    ) -> (Resources, u64) {
        let seen = real.and_then(|(node, _)| node.size);
        let machine = Machine {
            capacity_memory: seen.map(|it| it.capacity.memory),
            ..*machine
        };
        let alike = real
            .filter(|(_, is_in_pool)| *is_in_pool || *self == Self::default())
            .map(|it| it.0);
        let by_cores = self
            .pods_per_core
            .filter(|it| *it > 0)
            .map(|each| each.saturating_mul(machine.cpu.0 / 1000));
        let usual = alike
            .and_then(|it| it.max_pods)
            .unwrap_or(profile.breakdown(&machine).pods);
        let pods = self
            .max_pods
            .unwrap_or(usual)
            .min(by_cores.unwrap_or(u64::MAX));
        let is_as_seen = |node: &&RealNode| node.max_pods.is_none_or(|seen| seen == pods);
        if let Some((node, size)) = alike.filter(is_as_seen).zip(seen) {
            return (
                Resources {
                    memory: size.allocatable.memory + node.huge_pages,
                    ..size.allocatable
                },
                pods,
            );
        }

        let by_limit =
            self.reserves_by_limit || profile != Profile::Eks || machine.max_pods.is_none();
        let all = profile.breakdown(&Machine {
            max_pods: if by_limit {
                Some(pods)
            } else {
                machine.max_pods
            },
            ..machine
        });
        let left = |each: Resource, split: Split, threshold: Option<u64>| {
            let read = |list: &BTreeMap<String, String>| match (each, list.get(each.name())?) {
                (Resource::Cpu, text) => quantity::cpu(text).ok().map(|it| it.0),
                (Resource::Memory, text) => quantity::count(text).ok(),
            };
            let kept = [
                read(&self.kube_reserved).unwrap_or(split.kube_reserved),
                read(&self.system_reserved).unwrap_or(split.system_reserved),
                threshold.unwrap_or(split.eviction_threshold),
            ];
            Split::new(split.capacity, kept).allocatable
        };
        let memory = left(
            Resource::Memory,
            all.memory,
            self.threshold(all.memory.capacity),
        );
        (
            Resources {
                cpu: Millicores(left(Resource::Cpu, all.cpu, None)),
                memory: Bytes(memory),
            },
            pods,
        )
    }
}
