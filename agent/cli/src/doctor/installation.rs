//! What the installation lacks: admission, CRDs and rights.

use anyhow::Result;
use k8s_openapi::api::{authorization::v1::SubjectAccessReview, core::v1 as api};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use plimsoll_policy::KindExt;
use serde_json::{Value, from_value, json};

use super::{Findings, Level};
use plimsoll_cluster as cluster;
use plimsoll_core::{
    model::{
        Node, Resource, SizeField, TaintKeys,
        names::{self, objects},
    },
    policy::Kind,
};
use plimsoll_policy::{InstallOptions, crds};

const CLUSTER: &str = "the cluster";
const INSTALL: &str = "install the chart, or run `helm upgrade`";

pub(super) async fn check(client: &Client, namespace: &str, findings: &mut Findings) -> Result<()> {
    if admission(client, findings).await? {
        let some = Api::<api::Node>::all(client.clone())
            .list(&ListParams::default().limit(10))
            .await?;
        if let Some(node) = some.iter().find_map(Node::from_api) {
            try_admission(client, namespace, &node, findings).await;
        }
    }
    for kind in Kind::ALL
        .into_iter()
        .filter(|kind| *kind != Kind::ConfigMap)
    {
        crd(client, kind, findings).await?;
    }
    rights(client, namespace, findings).await;
    Ok(())
}

pub(super) async fn check_autoscaler(
    client: &Client,
    install_options: &InstallOptions,
    findings: &mut Findings,
) {
    if install_options.taint_keys(true) == TaintKeys::Usual
        && cluster::autoscaler_status_exists(client).await
    {
        let message = "Cluster Autoscaler adds no nodes to a pool that has Plimsoll's taints";
        let fix = "set autoscalerTaints=auto, or give it --status-taint for each key";
        findings.warn("autoscaler", CLUSTER, message, fix);
    }
}

async fn find(client: &Client, kind: [&str; 3], name: &str) -> Result<Option<Value>> {
    let mut found = cluster::list_documents(
        client,
        &cluster::api_resource(kind),
        &cluster::name_selector(name),
    )
    .await?;
    Ok(found.pop().map(|document| document.value))
}

/// Says whether something is installed that should work.
async fn admission(client: &Client, findings: &mut Findings) -> Result<bool> {
    let before = findings.0.len();
    let mut found = Vec::new();
    for (version, kind, name) in objects::ADMISSION {
        found.extend(find(client, [objects::ADMISSION_GROUP, version, kind], name).await?);
    }
    let of_kind = |kind| found.iter().find(|object| object["kind"] == kind);
    let policy = of_kind("MutatingAdmissionPolicy").and(of_kind("MutatingAdmissionPolicyBinding"));
    match (policy, of_kind("MutatingWebhookConfiguration")) {
        (Some(_), _) => findings.ok("admission", CLUSTER, "by the admission policy"),
        (None, None) => {
            let message = "neither the policy nor the webhook is installed";
            findings.fail("admission", CLUSTER, message, INSTALL);
        }
        (None, Some(webhook)) if webhook["webhooks"][0]["clientConfig"]["caBundle"].is_null() => {
            let fix = "read the controller's log";
            findings.fail("admission", CLUSTER, "the webhook has no certificate", fix);
        }
        (None, Some(_)) => {
            let message = "by the webhook, so amplified Nodes get no status updates while the controller is down";
            let fix = "where the cluster can serve MutatingAdmissionPolicy, turn it on and run `helm upgrade`";
            findings.warn("admission", CLUSTER, message, fix);
        }
    }
    let confinement = [
        objects::ADMISSION_GROUP,
        "v1",
        "ValidatingAdmissionPolicyBinding",
    ];
    for (name, message) in [
        (
            objects::CONFINEMENT,
            "agents are not confined to their own Nodes",
        ),
        (
            objects::BUDGET,
            "an agent's token can widen the eviction budget",
        ),
    ] {
        if find(client, confinement, name).await?.is_none() {
            findings.warn("permissions", CLUSTER, message, INSTALL);
        }
    }
    if find(client, confinement, objects::SIZE_GUARD)
        .await?
        .is_none()
    {
        let message = "the size guard is missing, so a kubelet that restarts while admission fails kills pods";
        findings.warn("admission", CLUSTER, message, INSTALL);
    }
    Ok(findings
        .0
        .iter()
        .skip(before)
        .all(|finding| finding.level != Level::Error))
}

/// Sends a status update that stores nothing, and sees whether admission amplifies it.
async fn try_admission(client: &Client, namespace: &str, node: &Node, findings: &mut Findings) {
    let mut larger = node.status;
    larger.capacity.cpu.0 += 1;
    let mut notes = serde_json::Map::new();
    for each in Resource::ALL {
        let real = node.real.quantity(SizeField::Allocatable, each);
        notes.insert(names::computed_for(each), real.into());
        for field in SizeField::ALL {
            notes.insert(
                names::original(field, each),
                node.real.quantity(field, each).into(),
            );
            notes.insert(
                names::overcommit(field, each),
                larger.quantity(field, each).into(),
            );
        }
    }
    let change = Patch::Merge(json!({"metadata": {"annotations": notes}}));
    let (nodes, params) = (
        Api::<api::Node>::all(client.clone()),
        PatchParams::default().dry_run(),
    );
    match nodes.patch_status(&node.name, &params, &change).await {
        Ok(tried) if Node::from_api(&tried).is_some_and(|tried| tried.status == larger) => {
            findings.ok("admission", CLUSTER, "a trial update is amplified");
        }
        Ok(_) if has_no_ready_replica(client, namespace).await => {
            let message = "a trial update is not amplified: the controller has no ready replica";
            let fix =
                "scale the Deployment plimsoll-controller up, or read its pods' Events and logs";
            findings.fail("admission", CLUSTER, message, fix);
        }
        Ok(_) => {
            let fix = "for the webhook, let the control plane reach controller.webhookPort, or set controller.hostNetwork";
            findings.fail("admission", CLUSTER, "a trial update is not amplified", fix);
        }
        Err(error) => {
            let message = format!("cannot try an update: {}", cluster::api_message(&error));
            findings.warn(
                "admission",
                CLUSTER,
                message,
                "run this as an administrator",
            );
        }
    }
}

/// False if the pods cannot be read.
async fn has_no_ready_replica(client: &Client, namespace: &str) -> bool {
    let replicas = cluster::controller_replicas(client, namespace).await;
    let serves =
        |pod: &api::Pod| cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none();
    replicas.is_ok_and(|replicas| !replicas.iter().any(serves))
}

async fn crd(client: &Client, kind: Kind, findings: &mut Findings) -> Result<()> {
    let installed = find(client, cluster::CRD_KIND, &kind.crd_name()).await?;
    let (subject, fix) = (
        kind.to_string(),
        "apply Plimsoll's CRD from deploy/crds, then the policies again",
    );
    match installed
        .map(|crd| crds::dropped_fields(kind, &crd).join(", "))
        .as_deref()
    {
        None => findings.warn("CRDs", &subject, "not installed", fix),
        Some("") => findings.ok("CRDs", &subject, "every field is stored"),
        Some(lost) => findings.warn(
            "CRDs",
            &subject,
            format!("the installed CRD drops {lost}"),
            fix,
        ),
    }
    Ok(())
}

async fn rights(client: &Client, namespace: &str, findings: &mut Findings) {
    let user = format!("system:serviceaccount:{namespace}:{}", objects::AGENT);
    let to_evict = "for evictions, set eviction.enabled=true and observeOnly=false";
    let api = Api::<SubjectAccessReview>::all(client.clone());
    for (level, verb, path, fix) in [
        (Level::Error, "watch", "pods", INSTALL),
        (Level::Error, "patch", "nodes", INSTALL),
        (Level::Error, "patch", "nodes/status", INSTALL),
        (Level::Error, "create", "events", INSTALL),
        (Level::Warning, "create", "pods/eviction", to_evict),
    ] {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = json!({"verb": verb, "resource": resource, "subresource": subresource});
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        let (review, right) = (
            from_value(review).unwrap_or_default(),
            format!("{verb} {path}"),
        );
        let lack = format!("the agents may not {right}");
        match api.create(&PostParams::default(), &review).await {
            Ok(review) if review.status.as_ref().is_some_and(|status| status.allowed) => {
                findings.ok("permissions", &right, "the agents have this right");
            }
            Ok(_) => findings.add(level, "permissions", &right, lack, fix),
            Err(error) => {
                let message = format!(
                    "cannot check the agents' rights: {}",
                    cluster::api_message(&error)
                );
                findings.warn(
                    "permissions",
                    CLUSTER,
                    message,
                    "run this as an administrator",
                );
            }
        }
    }
}
