//! The parts of a Kubernetes Node that decisions need.
//!
//! An amplified Node has three sizes. Kubelet reports the *real* one. The agent writes the
//! *amplified* one into annotations. On each update, admission (a policy or a webhook) saves
//! kubelet's values in the `original_*` annotations and copies the amplified ones into the
//! *status*, which is what the scheduler sees.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as api;

use super::{
    Bytes, ForeignTaint, NodeSize, PerResource, Ratio, Resource, Resources, SharedTaints,
    SizeField, SuspendedTaints, Taint, is_cordoned,
    metadata::MetadataExt,
    names,
    quantity::{self, parse_resources, quantity_text},
};

/// The labels by which Karpenter, EKS, GKE and AKS name the pool that a node was created in.
const PROVIDER_POOL_LABELS: [&str; 4] = [
    names::NODE_POOL,
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];

/// The taints that Karpenter and Cluster Autoscaler put on a node that they are about to remove.
const REMOVAL_TAINTS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];

/// The Node annotations that keep Karpenter and Cluster Autoscaler from removing a node.
const HOLD_ANNOTATIONS: [&str; 2] = [
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
];

/// A Node's identity, its sizes, and what Plimsoll has put on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The size that kubelet reports.
    pub real: NodeSize,
    /// The size that the scheduler sees.
    pub status: NodeSize,
    /// The size that Plimsoll, or Katalyst before it, has asked admission to publish.
    pub amplified: Option<NodeSize>,
    /// The real allocatable that `amplified` was computed for. Only Plimsoll writes this.
    pub computed_for: Option<Resources>,
    /// The batch resources in the status, if Plimsoll put them there.
    pub batch: Option<PerResource<Option<u64>>>,
    /// The taints that have Plimsoll's keys, including those for which a cordon stands in.
    pub taints: BTreeSet<Taint>,
    /// The taints that others have set to keep pods off for good, as on a dedicated pool.
    pub foreign_taints: Vec<ForeignTaint>,
    /// The node takes no ordinary pod, because it is cordoned, not ready or short of something.
    pub unschedulable: bool,
    pub max_pods: Option<u64>,
    /// The memory that is set aside in huge pages of any size.
    pub huge_pages: Bytes,
    /// A pause of the whole cluster covers this node: see [`Self::with_cluster_pause`].
    pub paused_by_cluster: bool,
}

impl Node {
    /// Returns `None` until kubelet has reported the node's CPU and memory.
    pub fn from_api(node: &api::Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        let annotations = node.annotations();

        // A Node that admission has never amplified still has kubelet's values in its status.
        let real = NodeSize::parse(|field, resource| {
            let original = annotations.get(&names::original(field, resource));
            original.or(status_quantity(status, field, resource))
        })?;
        let status_size =
            NodeSize::parse(|field, resource| status_quantity(status, field, resource))?;
        let amplified =
            NodeSize::parse(|field, resource| annotations.get(&names::overcommit(field, resource)));
        let computed_for =
            parse_resources(|resource| annotations.get(&names::computed_for(resource)));

        let owns_batch_resources = annotations.contains_key(names::BATCH_OWNER);
        let batch = owns_batch_resources.then(|| batch_capacity(status));

        let all_taints = api_taints(node);
        let mut taints = SuspendedTaints::of(node);
        taints.extend(
            all_taints
                .iter()
                .filter_map(|taint| Taint::from_key(&taint.key)),
        );

        Some(Self {
            name: node.metadata.name.clone()?,
            uid: node.metadata.uid.clone().unwrap_or_default(),
            resource_version: node.metadata.resource_version.clone().unwrap_or_default(),
            labels: node.labels().clone(),
            annotations: annotations.clone(),
            real,
            status: status_size,
            amplified,
            computed_for,
            batch,
            taints,
            foreign_taints: all_taints
                .iter()
                .filter_map(ForeignTaint::from_api)
                .collect(),
            unschedulable: is_cordoned(node) || all_taints.iter().any(is_condition_taint),
            max_pods: status_count(status, SizeField::Allocatable, "pods"),
            huge_pages: huge_pages(status),
            paused_by_cluster: false,
        })
    }

    /// Returns the key and the value of the label that names the node's pool. Unless the caller
    /// gives the `key`, it is the first of the well-known ones that the node has.
    pub fn pool_label(&self, key: Option<&str>) -> Option<(&str, &str)> {
        let (key, pool) = match key {
            Some(key) => self.labels.get_key_value(key)?,
            None => std::iter::once(names::OVERCOMMIT_POOL)
                .chain(PROVIDER_POOL_LABELS)
                .find_map(|key| self.labels.get_key_value(key))?,
        };
        Some((key, pool))
    }

    /// The pool in which Karpenter or a cloud has created the node.
    pub fn provider_pool(&self) -> Option<&str> {
        let mut keys = PROVIDER_POOL_LABELS.into_iter();
        keys.find_map(|key| self.labels.get(key))
            .map(String::as_str)
    }

    /// The size that is in the status, or will be again as soon as admission next sees the Node.
    pub fn published(&self) -> NodeSize {
        self.amplified.unwrap_or(self.status)
    }

    /// Returns false while the status lacks the amplification that Plimsoll asked admission for.
    pub fn status_is_in_sync(&self) -> bool {
        // A size that was computed for another real size is out of date, and awaits replacement.
        let expects_amplification = self.computed_for == Some(self.real.allocatable);
        !expects_amplification || self.status == self.published()
    }

    /// Whether something has saved the amplified size as kubelet's own, as Katalyst's webhook does.
    /// Amplifying that size again would compound the ratio without end.
    pub fn original_was_overwritten(&self) -> bool {
        let real_size_changed = self
            .computed_for
            .is_some_and(|allocatable| allocatable != self.real.allocatable);
        real_size_changed && self.amplified == Some(self.real)
    }

    /// Whether the node or the whole cluster is paused. A release overrides a pause.
    pub fn is_paused(&self) -> bool {
        let annotation = self.annotations.get(names::PAUSED);
        let paused_by_annotation = annotation.is_some_and(|value| value != "false");
        (paused_by_annotation || self.paused_by_cluster) && !self.is_released()
    }

    /// Whether the node's agent is to follow no policy, and to undo what it did.
    pub fn is_released(&self) -> bool {
        self.annotations.contains_key(names::RELEASED)
    }

    /// Whether the Node has a size, batch resources or a taint of Plimsoll's.
    ///
    /// Other projects set the pressure taints too, so the caller counts those only on a node that
    /// it knows Plimsoll to govern.
    pub fn is_managed(&self, shared_taints: SharedTaints) -> bool {
        let has_own_taint = match shared_taints {
            SharedTaints::Counted => !self.taints.is_empty(),
            SharedTaints::Ignored => self.taints.iter().any(|taint| taint.has_exclusive_key()),
        };
        self.computed_for.is_some() || self.batch.is_some() || has_own_taint
    }

    /// The key of the annotation that keeps an autoscaler from removing the node, if it has one.
    pub fn hold_annotation(&self) -> Option<&'static str> {
        let is_set = |key: &&str| {
            self.annotations
                .get(*key)
                .is_some_and(|value| value == "true")
        };
        HOLD_ANNOTATIONS.into_iter().find(is_set)
    }

    /// Whether an autoscaler is draining the node.
    pub fn is_being_removed(&self) -> bool {
        let mut taints = self.foreign_taints.iter();
        taints.any(|taint| REMOVAL_TAINTS.contains(&taint.key.as_str()))
    }

    /// Whether the scheduler would place a pod here that tolerates only the pool's own taints.
    pub fn takes_pods(&self) -> bool {
        let has_hard_taint = self.taints.iter().any(|taint| *taint != Taint::Busy);
        !has_hard_taint && !self.unschedulable && !self.is_being_removed()
    }

    /// Whether the published capacity is the real one, however far allocatable is amplified.
    pub fn has_real_capacity(&self) -> bool {
        let NodeSize {
            capacity,
            allocatable,
        } = self.published();

        // The second test holds for a machine whose real capacity has changed since.
        capacity == self.real.capacity || !allocatable.fits_within(capacity)
    }

    /// The last ratio that was predicted from history.
    pub fn predicted_ratio(&self, resource: Resource) -> Option<Ratio> {
        let annotation = self.annotations.get(&names::predicted_ratio(resource))?;
        let ratio = Ratio(annotation.parse().ok()?);
        (ratio >= Ratio::ONE).then_some(ratio)
    }

    /// Whether kubelet gives pods exclusive cores.
    pub fn has_static_cpu_manager(&self) -> bool {
        has_static_cpu_manager(&self.annotations)
    }
}

/// Whether a Node's annotations say that kubelet gives pods exclusive cores. The agent's own
/// annotation takes precedence over Katalyst's.
pub fn has_static_cpu_manager(annotations: &BTreeMap<String, String>) -> bool {
    let ours = annotations.get(names::CPU_MANAGER);
    let katalysts = annotations.get(names::KATALYST_CPU_MANAGER);
    ours.or(katalysts).is_some_and(|policy| policy == "static")
}

/// Returns a resource's quantity in one field of the status or, failing that, in the other.
///
/// The API server takes a missing allocatable to be the capacity, and a Node in a file may lack the
/// capacity instead.
fn status_quantity(
    status: &api::NodeStatus,
    field: SizeField,
    resource: Resource,
) -> Option<&String> {
    [field, SizeField::Capacity, SizeField::Allocatable]
        .into_iter()
        .find_map(|field| quantity_text(field.of(status), resource.name()))
}

fn status_count(status: &api::NodeStatus, field: SizeField, name: &str) -> Option<u64> {
    quantity::count(quantity_text(field.of(status), name)?).ok()
}

fn batch_capacity(status: &api::NodeStatus) -> PerResource<Option<u64>> {
    PerResource::from_fn(|resource| {
        status_count(status, SizeField::Capacity, names::BATCH[resource])
    })
}

fn huge_pages(status: &api::NodeStatus) -> Bytes {
    let capacity = status.capacity.iter().flatten();
    capacity
        .filter(|(name, _)| name.starts_with("hugepages-"))
        .filter_map(|(_, amount)| quantity::memory(&amount.0).ok())
        .sum()
}

/// Whether Kubernetes has set the taint for one of the node's conditions.
fn is_condition_taint(taint: &api::Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}

fn api_taints(node: &api::Node) -> &[api::Taint] {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref());
    taints.unwrap_or_default()
}
