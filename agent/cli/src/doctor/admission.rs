//! Checks Plimsoll's admission objects.
//!
//! Kubelet keeps writing a node's real size into its status. A mutating admission policy, or else a
//! webhook, replaces that with the amplified size from the Node's annotations. Validating policies
//! limit what the agents may do, and guard the size.

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use plimsoll_cluster as cluster;
use plimsoll_core::model::{
    Node, NodeSize, Resource, SizeField,
    names::{self, objects},
};
use serde_json::{Map, Value, json};

use super::checkup::{CLUSTER, Checkup, FIX_AS_ADMINISTRATOR, FIX_BY_INSTALLING};

const NOT_WORKING: &str = "no Node can be given its amplified size, as a dry run shows";

/// The number of Nodes among which one with a size is sought for the trial update.
const TRIAL_CANDIDATES: u32 = 10;

pub(super) async fn check(client: &Client, namespace: &str, checkup: &mut Checkup) -> Result<()> {
    let should_work = check_amplification_is_installed(client, checkup).await?;
    check_validating_policies(client, checkup).await?;
    if !should_work {
        return Ok(());
    }

    let candidates = Api::<api::Node>::all(client.clone())
        .list(&ListParams::default().limit(TRIAL_CANDIDATES))
        .await?;
    if let Some(node) = candidates.iter().find_map(Node::from_api) {
        check_trial_update(client, namespace, &node, checkup).await;
    }
    Ok(())
}

/// Returns a cluster-scoped object, or `None` if it or its kind does not exist.
pub(super) async fn find_object(
    client: &Client,
    group_version_kind: [&str; 3],
    name: &str,
) -> Result<Option<Value>> {
    let resource = cluster::api_resource(group_version_kind);
    let selector = cluster::name_selector(name);
    let mut documents = cluster::list_documents(client, &resource, &selector).await?;
    Ok(documents.pop().map(|document| document.value))
}

/// Looks for the mutating policy or the webhook, and returns whether one of them should work.
async fn check_amplification_is_installed(client: &Client, checkup: &mut Checkup) -> Result<bool> {
    let mut installed = Vec::new();
    for (version, kind, name) in objects::ADMISSION {
        let group_version_kind = [objects::ADMISSION_GROUP, version, kind];
        if let Some(object) = find_object(client, group_version_kind, name).await? {
            installed.push(object);
        }
    }
    let of_kind = |kind: &str| installed.iter().find(|object| object["kind"] == kind);

    if of_kind("MutatingAdmissionPolicy").is_some()
        && of_kind("MutatingAdmissionPolicyBinding").is_some()
    {
        checkup.pass("admission", CLUSTER, "by the admission policy");
        return Ok(true);
    }

    let Some(webhook) = of_kind("MutatingWebhookConfiguration") else {
        let message = "neither the policy nor the webhook is installed";
        checkup.fail("admission", CLUSTER, message, FIX_BY_INSTALLING);
        return Ok(false);
    };

    if webhook["webhooks"][0]["clientConfig"]["caBundle"].is_null() {
        let fix = "read the controller's log";
        checkup.fail("admission", CLUSTER, "the webhook has no certificate", fix);
        return Ok(false);
    }

    let message =
        "by the webhook, so amplified Nodes get no status updates while the controller is down";
    let fix =
        "where the cluster can serve MutatingAdmissionPolicy, turn it on and run `helm upgrade`";
    checkup.warn("admission", CLUSTER, message, fix);
    Ok(true)
}

async fn check_validating_policies(client: &Client, checkup: &mut Checkup) -> Result<()> {
    if !binding_exists(client, objects::CONFINEMENT).await? {
        let message = "agents are not confined to their own Nodes";
        checkup.warn("permissions", CLUSTER, message, FIX_BY_INSTALLING);
    }
    if !binding_exists(client, objects::BUDGET).await? {
        let message = "an agent's token can widen the eviction budget";
        checkup.warn("permissions", CLUSTER, message, FIX_BY_INSTALLING);
    }
    if !binding_exists(client, objects::SIZE_GUARD).await? {
        let message = "the size guard (a ValidatingAdmissionPolicy) is missing, so kubelet can \
                       kill pods if it restarts while Plimsoll's admission is down";
        checkup.warn("admission", CLUSTER, message, FIX_BY_INSTALLING);
    }
    Ok(())
}

async fn binding_exists(client: &Client, name: &str) -> Result<bool> {
    let kind = "ValidatingAdmissionPolicyBinding";
    let binding = find_object(client, [objects::ADMISSION_GROUP, "v1", kind], name).await?;
    Ok(binding.is_some())
}

/// Asks for one more millicore in a dry run, and checks that admission puts it into the status.
async fn check_trial_update(client: &Client, namespace: &str, node: &Node, checkup: &mut Checkup) {
    let mut trial_size = node.status;
    trial_size.capacity.cpu.0 += 1;

    let annotations = size_annotations(&node.real, &trial_size);
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let result = Api::<api::Node>::all(client.clone())
        .patch_status(&node.name, &PatchParams::default().dry_run(), &patch)
        .await;

    let admitted = match result {
        Ok(api_node) => Node::from_api(&api_node),
        Err(error) => {
            let message = format!("cannot try an update: {}", cluster::api_message(&error));
            checkup.warn("admission", CLUSTER, message, FIX_AS_ADMINISTRATOR);
            return;
        }
    };

    if admitted.is_some_and(|admitted| admitted.status == trial_size) {
        checkup.pass(
            "admission",
            CLUSTER,
            "Nodes keep their amplified size, as a dry run shows",
        );
    } else if controller_is_down(client, namespace).await {
        let message = format!("{NOT_WORKING}, since the controller has no ready replica");
        let fix = "scale the Deployment plimsoll-controller up, or read its pods' Events and logs";
        checkup.fail("admission", CLUSTER, message, fix);
    } else {
        let fix = "for the webhook, let the control plane reach controller.webhookPort, or set \
                   controller.hostNetwork";
        checkup.fail("admission", CLUSTER, NOT_WORKING, fix);
    }
}

/// Returns the annotations that ask admission to publish `amplified` in place of `real`.
fn size_annotations(real: &NodeSize, amplified: &NodeSize) -> Map<String, Value> {
    let mut annotations = Map::new();
    for resource in Resource::ALL {
        let real_allocatable = real.quantity(SizeField::Allocatable, resource);
        annotations.insert(names::computed_for(resource), real_allocatable.into());

        for field in SizeField::ALL {
            let real_amount = real.quantity(field, resource);
            annotations.insert(names::original(field, resource), real_amount.into());

            let amplified_amount = amplified.quantity(field, resource);
            annotations.insert(names::overcommit(field, resource), amplified_amount.into());
        }
    }
    annotations
}

/// Whether the controller is known to have no ready replica. Unreadable pods give false.
async fn controller_is_down(client: &Client, namespace: &str) -> bool {
    let Ok(replicas) = cluster::controller_replicas(client, namespace).await else {
        return false;
    };
    let is_serving =
        |pod: &api::Pod| cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none();
    !replicas.iter().any(is_serving)
}
