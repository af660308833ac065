//! A Node's real and published size, and what Plimsoll has put on it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as api;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Millicores, PerResource, Ratio, Resource, Resources, SuspendedTaints, Taint,
    names::{self, Field},
    parse_resources, quantity, text_of,
};

/// Plimsoll's own, then those of Karpenter, EKS, GKE and AKS.
const POOL_LABELS: [&str; 5] = [
    names::OVERCOMMIT_POOL,
    names::NODE_POOL,
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl Size {
    fn parse<'a>(text: impl Fn(Field, Resource) -> Option<&'a String>) -> Option<Self> {
        Some(Self {
            capacity: parse_resources(|resource| text(Field::Capacity, resource))?,
            allocatable: parse_resources(|resource| text(Field::Allocatable, resource))?,
        })
    }

    /// One figure as a Kubernetes quantity.
    pub fn quantity(&self, field: Field, resource: Resource) -> String {
        let Resources {
            cpu: Millicores(millis),
            memory: Bytes(bytes),
        } = match field {
            Field::Capacity => self.capacity,
            Field::Allocatable => self.allocatable,
        };
        match resource {
            Resource::Cpu if millis % 1000 == 0 => (millis / 1000).to_string(),
            Resource::Cpu => format!("{millis}m"),
            Resource::Memory if bytes % 1024 == 0 => format!("{}Ki", bytes / 1024),
            Resource::Memory => bytes.to_string(),
        }
    }
}

/// A taint that keeps pods off a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl NodeTaint {
    /// Absent for a soft taint, and for those that Plimsoll and Kubernetes set and clear themselves.
    fn lasting(taint: &api::Taint) -> Option<Self> {
        let passes =
            Taint::from_key(&taint.key).is_some() || taint.key.starts_with("node.kubernetes.io/");
        if passes || taint.effect == "PreferNoSchedule" {
            return None;
        }
        Some(Self {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.clone(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Kubelet's own figures.
    pub real: Size,
    /// The figures that the scheduler sees.
    pub status: Size,
    /// The figures that Plimsoll, or Katalyst before it, has asked admission to publish.
    pub amplified: Option<Size>,
    /// The real allocatable that `amplified` was computed for. Absent unless Plimsoll wrote it.
    pub computed_for: Option<Resources>,
    /// The batch resources in the status, where Plimsoll put them there.
    pub batch: Option<PerResource<Option<u64>>>,
    pub taints: BTreeSet<Taint>,
    /// The taints that others have set to keep pods off for good, as on a dedicated pool.
    pub foreign_taints: Vec<NodeTaint>,
    pub max_pods: Option<u64>,
    /// The memory that is set aside in huge pages of any size.
    pub huge_pages: Bytes,
    /// A pause of the whole cluster covers this node.
    pub paused_by_cluster: bool,
}

impl Node {
    /// Absent until kubelet has reported the node's CPU and memory.
    pub fn from_api(node: &api::Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        let list = |field: Field| field.of(status);
        // The API server takes a missing allocatable to be the capacity; files may also lack that.
        let reported = |field, resource: Resource| {
            [field, Field::Capacity, Field::Allocatable]
                .into_iter()
                .find_map(|field| text_of(list(field), resource.name()))
        };
        let count = |field, name| quantity::count(text_of(list(field), name)?).ok();
        let annotations = node.metadata.annotations.clone().unwrap_or_default();
        let computed_for = parse_resources(|each| annotations.get(&names::computed_for(each)));
        let taints = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten());
        Some(Self {
            name: node.metadata.name.clone()?,
            uid: node.metadata.uid.clone().unwrap_or_default(),
            version: node.metadata.resource_version.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            real: Size::parse(|field, each| {
                annotations
                    .get(&names::original(field, each))
                    .or(reported(field, each))
            })?,
            status: Size::parse(reported)?,
            amplified: Size::parse(|field, each| annotations.get(&names::overcommit(field, each))),
            computed_for,
            batch: annotations
                .contains_key(names::BATCH_OWNER)
                .then(|| PerResource::from_fn(|each| count(Field::Capacity, names::BATCH[each]))),
            foreign_taints: taints.clone().filter_map(NodeTaint::lasting).collect(),
            taints: taints
                .filter_map(|taint| Taint::from_key(&taint.key))
                .chain(SuspendedTaints::of(node))
                .collect(),
            max_pods: count(Field::Allocatable, "pods"),
            huge_pages: huge_pages(node),
            paused_by_cluster: false,
            annotations,
        })
    }

    /// The label that names its pool, by default the first of the usual ones.
    pub fn pool(&self, label: Option<&str>) -> Option<(&str, &str)> {
        let keys = label
            .as_ref()
            .map_or(&POOL_LABELS[..], std::slice::from_ref);
        keys.iter()
            .find_map(|key| self.labels.get_key_value(*key))
            .map(|it| (&**it.0, &**it.1))
    }

    /// What is published now, or will be again as soon as admission next sees the Node.
    pub fn published(&self) -> Size {
        self.amplified.unwrap_or(self.status)
    }

    /// False while the status lacks the amplification that Plimsoll asked admission for.
    pub fn is_as_published(&self) -> bool {
        self.computed_for != Some(self.real.allocatable) || self.status == self.published()
    }

    pub fn paused(&self) -> bool {
        let annotation = self.annotations.get(names::PAUSED);
        let is_annotated = annotation.is_some_and(|value| value != "false");
        (is_annotated || self.paused_by_cluster) && !self.released()
    }

    /// Whether something has saved the amplified size as kubelet's own, as Katalyst's webhook does.
    /// Amplifying that again would compound the ratio without end.
    pub fn is_echoed(&self) -> bool {
        self.amplified == Some(self.real)
            && self
                .computed_for
                .is_some_and(|real| real != self.real.allocatable)
    }

    pub fn released(&self) -> bool {
        self.annotations.contains_key(names::RELEASED)
    }

    /// Whether it has a size, batch resources or a taint of Plimsoll's. The pressure taints bear
    /// other projects' names, so they count only on a node that is `governed`.
    pub fn is_marked(&self, governed: bool) -> bool {
        let own = |taint: &Taint| governed || taint.is_only_plimsolls();
        self.computed_for.is_some() || self.batch.is_some() || self.taints.iter().any(own)
    }

    /// The last ratio that was predicted from history.
    pub fn predicted_ratio(&self, resource: Resource) -> Option<Ratio> {
        let ratio = self
            .annotations
            .get(&names::predicted_ratio(resource))?
            .parse()
            .ok();
        ratio.filter(|ratio| *ratio >= 1.0).map(Ratio)
    }

    pub fn static_cpu_manager(&self) -> bool {
        has_static_cpu_manager(&self.annotations)
    }
}

/// Whether kubelet gives pods exclusive cores, as the agent or Katalyst has annotated on a Node.
pub fn has_static_cpu_manager(annotations: &BTreeMap<String, String>) -> bool {
    let ours = annotations.get(names::CPU_MANAGER);
    let katalysts = annotations.get(names::KATALYST_CPU_MANAGER);
    ours.or(katalysts).is_some_and(|policy| policy == "static")
}

/// The memory that the Node has set aside in huge pages of any size.
fn huge_pages(node: &api::Node) -> Bytes {
    let capacity = node
        .status
        .iter()
        .flat_map(|status| status.capacity.iter().flatten());
    let pools = capacity.filter(|(name, _)| name.starts_with("hugepages-"));
    pools
        .flat_map(|(_, amount)| quantity::memory(&amount.0))
        .sum()
}
