//! How the objects among the manifests relate: owners, autoscalers and borrowed pod templates.
//!
//! An Argo Rollout *borrows* a template when its `workloadRef` names the workload that holds it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::templates::{self, PodTemplate};
use plimsoll_policy::Document;

const AUTOSCALER_KINDS: [&str; 2] = ["HorizontalPodAutoscaler", "ScaledObject"];
/// The kinds that count as workloads even without a pod template, so that its absence is an error.
const STANDARD_WORKLOAD_KINDS: [&str; 4] = ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"];
/// KEDA's default for `maxReplicaCount`.
const DEFAULT_MAX_REPLICAS: u64 = 100;

pub(super) fn is_workload(object: &Value) -> bool {
    STANDARD_WORKLOAD_KINDS
        .iter()
        .any(|kind| object["kind"] == *kind)
        || object["spec"]["workloadRef"].is_object()
        || !templates::find_all(object).is_empty()
}

pub(super) fn is_autoscaler(object: &Value) -> bool {
    AUTOSCALER_KINDS.iter().any(|kind| object["kind"] == *kind)
}

pub(super) fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default")
}

/// The identity by which objects refer to one another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectId<'a> {
    pub namespace: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl<'a> ObjectId<'a> {
    /// Returns `None` for an object without a kind or a name.
    fn of(object: &'a Value) -> Option<Self> {
        Some(Self {
            namespace: namespace_of(object),
            kind: object["kind"].as_str()?,
            name: object["metadata"]["name"].as_str()?,
        })
    }

    /// Resolves a reference that `holder` makes. Without a kind, it refers to a Deployment.
    fn from_reference(reference: &'a Value, holder: &'a Value) -> Option<Self> {
        Some(Self {
            namespace: namespace_of(holder),
            kind: reference["kind"].as_str().unwrap_or("Deployment"),
            name: reference["name"].as_str()?,
        })
    }
}

/// The key by which workloads are sorted, and by which a later manifest replaces an earlier one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ManifestKey<'a> {
    Named {
        id: ObjectId<'a>,
        api_group: Option<&'a str>,
    },
    /// A workload without a name, as with `generateName`, replaces no other.
    Unnamed { position: usize },
}

impl<'a> ManifestKey<'a> {
    fn new(object: &'a Value, position: usize) -> Self {
        let Some(id) = ObjectId::of(object) else {
            return Self::Unnamed { position };
        };
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let api_group = api_version.split_once('/').map(|(group, _version)| group);
        Self::Named { id, api_group }
    }
}

/// The bounds that an autoscaler sets on a workload's replicas.
#[derive(Clone, Copy)]
pub(super) struct ReplicaRange {
    pub min: u64,
    /// The maximum is never below the minimum.
    pub max: u64,
    /// The number that the autoscaler last wanted, if it has a status.
    pub desired: Option<u64>,
}

/// An index of the workloads and autoscalers among the manifests.
#[derive(Default)]
pub(super) struct Manifests<'a> {
    /// The objects that make pods. Of two with one identity in one API group, the later counts.
    pub workloads: Vec<&'a Document>,
    workloads_by_id: BTreeMap<ObjectId<'a>, &'a Document>,
    autoscalers_by_target: BTreeMap<ObjectId<'a>, &'a Document>,
    /// The workloads that a Rollout scales down once it has taken over.
    replaced_by_rollouts: Vec<ObjectId<'a>>,
}

impl<'a> Manifests<'a> {
    pub(super) fn new(documents: &'a [Document]) -> Self {
        let mut manifests = Self::default();
        let mut workloads_by_key = BTreeMap::new();

        for (position, document) in documents.iter().enumerate() {
            let object = &document.value;
            if is_autoscaler(object) {
                let reference = &object["spec"]["scaleTargetRef"];
                if let Some(target) = ObjectId::from_reference(reference, object) {
                    manifests.autoscalers_by_target.insert(target, document);
                }
            } else if is_workload(object) {
                workloads_by_key.insert(ManifestKey::new(object, position), document);
                if let Some(replaced) = workload_replaced_by(object) {
                    manifests.replaced_by_rollouts.push(replaced);
                }
            }
        }

        for (key, document) in workloads_by_key {
            manifests.workloads.push(document);
            if let ManifestKey::Named { id, .. } = key {
                manifests.workloads_by_id.insert(id, document);
            }
        }
        manifests
    }

    pub(super) fn has_workload(&self, id: ObjectId) -> bool {
        self.workloads_by_id.contains_key(&id)
    }

    /// Whether the workload's pods are counted through its owner, or through a Rollout that
    /// replaces it.
    pub(super) fn is_counted_elsewhere(&self, object: &Value) -> bool {
        let owners = object["metadata"]["ownerReferences"].as_array();
        let has_owner_here = owners
            .into_iter()
            .flatten()
            .filter_map(|reference| ObjectId::from_reference(reference, object))
            .any(|owner| self.has_workload(owner));

        has_owner_here
            || ObjectId::of(object).is_some_and(|id| self.replaced_by_rollouts.contains(&id))
    }

    /// Gives the workload's pod templates. There are none if it borrows from a missing workload.
    pub(super) fn templates_of(&self, object: &'a Value) -> Vec<PodTemplate<'a>> {
        let spec = &object["spec"];
        let Some(lender) = ObjectId::from_reference(&spec["workloadRef"], object) else {
            return templates::find_all(object);
        };
        let Some(lender) = self.workloads_by_id.get(&lender) else {
            return Vec::new();
        };

        // The borrower's own number of replicas counts, and not the lender's.
        let mut templates = templates::find_all(&lender.value);
        for template in &mut templates {
            template.multipliers.clear();
            if !spec["replicas"].is_null() {
                template.multipliers.push(&spec["replicas"]);
            }
        }
        templates
    }

    /// Returns `None` for a workload without an autoscaler.
    pub(super) fn replica_range(&self, object: &Value) -> Option<ReplicaRange> {
        let autoscaler = &self
            .autoscalers_by_target
            .get(&ObjectId::of(object)?)?
            .value;
        let spec = &autoscaler["spec"];
        let read = |hpa_field: &str, keda_field: &str| {
            spec[hpa_field].as_u64().or(spec[keda_field].as_u64())
        };

        let min = read("minReplicas", "minReplicaCount").unwrap_or(1);
        let max = read("maxReplicas", "maxReplicaCount").unwrap_or(DEFAULT_MAX_REPLICAS);
        Some(ReplicaRange {
            min,
            max: max.max(min),
            desired: autoscaler["status"]["desiredReplicas"].as_u64(),
        })
    }

    pub(super) fn autoscalers_without_target(&self) -> impl Iterator<Item = &Document> {
        self.autoscalers_by_target
            .iter()
            .filter(|(target, _)| !self.has_workload(**target))
            .map(|(_, autoscaler)| *autoscaler)
    }
}

/// The workload whose template a Rollout borrows, if the Rollout also scales that workload down.
fn workload_replaced_by(rollout: &Value) -> Option<ObjectId<'_>> {
    let reference = &rollout["spec"]["workloadRef"];
    if reference["scaleDown"].as_str()? == "never" {
        return None;
    }
    ObjectId::from_reference(reference, rollout)
}
