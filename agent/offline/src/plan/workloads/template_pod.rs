//! Makes the pod that a workload's controller would create from one of its templates.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, json};

use super::{admission::PodAdmission, manifests, pod_group::PodGroup, templates::PodTemplate};
use crate::plan::caveats::Caveats;
use plimsoll_core::model::{Pod, names::BATCH};
use plimsoll_policy::Document;
use plimsoll_scheduler::{ExtendedResources, PodInfo};

const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// The kinds for which a missing number of replicas is known to mean one.
const KINDS_THAT_DEFAULT_TO_ONE_POD: [&str; 10] = [
    // The template with no count is that of the head.
    "RayCluster",
    "RayJob",
    "RayService",
    "Pod",
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "Job",
    "CronJob",
    "Rollout",
];

/// The pod of one template, and the group of all its replicas.
pub(super) struct TemplatePod {
    pub pod: Pod,
    pub group: PodGroup,
}

impl TemplatePod {
    /// Returns `None` for a Pod that has finished.
    pub(super) fn read(
        document: &Document,
        template: &PodTemplate,
        admission: &PodAdmission,
        caveats: &mut Caveats,
    ) -> Result<Option<Self>> {
        let object = &document.value;
        let kind = object["kind"].as_str().unwrap_or_default();
        let namespace = manifests::namespace_of(object);

        let manifest = pod_manifest(object, template);
        // A pod that has a phase has been through admission already.
        let needs_admission = manifest["status"]["phase"].is_null();
        let mut api_pod: api::Pod = document.parse_part(manifest)?;
        let name = format!(
            "{namespace}/{}",
            api_pod.metadata.name.as_deref().unwrap_or_default()
        );

        let spec = api_pod.spec.get_or_insert_default();
        ensure!(!spec.containers.is_empty(), no_containers(document));
        if needs_admission {
            admission.apply(namespace, spec);
            if let Some(class) = admission.unknown_runtime_class(spec) {
                let message = format!(
                    "any overhead of the RuntimeClass {class} is not counted; give that object too"
                );
                caveats.add(&name, message);
            }
        }
        let mut ignored = ignored_constraints(object, spec);

        let Some(pod) = Pod::from_api(&api_pod) else {
            return Ok(None);
        };
        let Some(mut info) = PodInfo::from_api(&api_pod) else {
            return Ok(None);
        };

        ignored.extend(remove_unplanned_requests(&mut info.requests.extended));
        for what in ignored {
            caveats.add(&name, not_checked(what));
        }
        for constraint in &info.constraints.unsupported {
            caveats.add(&name, not_checked(constraint));
        }

        let replicas = count_replicas(document, template)?;
        let is_daemon_set = kind.ends_with("DaemonSet") || pod.daemon_set.is_some();
        if is_daemon_set {
            Arc::make_mut(&mut info.constraints)
                .node_affinity
                .remove_node_pin();
        } else if template.multipliers.is_empty() && !KINDS_THAT_DEFAULT_TO_ONE_POD.contains(&kind)
        {
            caveats.add(
                format!("{kind} {name}"),
                "names no number of replicas, and counts as one pod for each template",
            );
        }

        let group = PodGroup {
            name,
            pod: info,
            replicas: if is_daemon_set { None } else { Some(replicas) },
            conflicts: Vec::new(),
        };
        Ok(Some(Self { pod, group }))
    }
}

/// The error message for a workload from which no pod can be made.
pub(super) fn no_containers(document: &Document) -> String {
    format!(
        "{}: has no containers; give it a pod template",
        document.name()
    )
}

fn not_checked(constraint: impl std::fmt::Display) -> String {
    format!("{constraint} cannot be judged, so more nodes may be needed")
}

/// Writes out the template as a Pod that has its workload's namespace and name.
fn pod_manifest(object: &Value, template: &PodTemplate) -> Value {
    let mut name = &object["metadata"]["name"];
    if name.is_null() {
        name = &object["metadata"]["generateName"];
    }
    let status = if object["kind"] == "Pod" {
        &object["status"]
    } else {
        &Value::Null
    };

    let template_metadata = &template.pod["metadata"];
    json!({
        "metadata": {
            "namespace": manifests::namespace_of(object),
            "name": name,
            "labels": template_metadata["labels"],
            "annotations": template_metadata["annotations"],
            "ownerReferences": template_metadata["ownerReferences"],
        },
        "spec": template.pod["spec"],
        "status": status,
    })
}

/// Names the constraints that a plan ignores, besides those that the scheduler model does.
fn ignored_constraints(object: &Value, spec: &api::PodSpec) -> Vec<&'static str> {
    let mut ignored = Vec::new();

    let is_claim = |volume: &api::Volume| {
        volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
    };
    let has_claim_templates = object["spec"]["volumeClaimTemplates"].is_array();
    if has_claim_templates || spec.volumes.iter().flatten().any(is_claim) {
        ignored.push("the zones and attachment limits of volumes");
    }

    // A Pod's `nodeName` only says where it runs, but a template's pins every replica.
    if spec.node_name.is_some() && object["kind"] != "Pod" {
        ignored.push("nodeName");
    }
    ignored
}

/// Removes the requests for which a plan has no supply, and names those that were above zero.
///
/// A catalogue has no disks, and batch resources are only what other pods leave unused.
fn remove_unplanned_requests(requests: &mut ExtendedResources) -> Vec<&'static str> {
    let storage = requests.remove(EPHEMERAL_STORAGE).unwrap_or(0);
    let batch_cpu = requests.remove(BATCH.cpu).unwrap_or(0);
    let batch_memory = requests.remove(BATCH.memory).unwrap_or(0);
    // A pod counts once against the pod limit, whatever its manifest requests.
    requests.remove("pods");

    let mut removed = Vec::new();
    if storage > 0 {
        removed.push(EPHEMERAL_STORAGE);
    }
    if batch_cpu > 0 || batch_memory > 0 {
        removed.push("batch resources");
    }
    removed
}

fn count_replicas(document: &Document, template: &PodTemplate) -> Result<u64> {
    let mut replicas = 1_u32;
    for &multiplier in &template.multipliers {
        let multiplier = document
            .parse_part(multiplier.clone())
            .map_err(|error| anyhow!("{error}, as the number of pods"))?;
        replicas = replicas.saturating_mul(multiplier);
    }
    Ok(replicas.into())
}
