//! Removes what acts on the cluster, and what it wrote outside the nodes' sizes.

use plimsoll_policy::KindExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde_json::json;
use tracing::info;

use crate::nodes::{self, Selection};
use plimsoll_cluster as cluster;
use plimsoll_cluster::write::budget::BudgetLeases;
use plimsoll_controller::{STATUS_ANNOTATION, is_own_status};
use plimsoll_core::{
    model::{
        Node, SharedTaints,
        names::{self, objects},
    },
    policy::Kind,
};
use plimsoll_policy as policy;
use plimsoll_policy::LAST_GOOD_ANNOTATION;

/// A pod on a node that is away never goes, and can write nothing either.
const PODS_PATIENCE: Duration = Duration::from_secs(90);
/// Admission sees Nodes through a cache, so for a moment it may take a released one for amplified.
const ADMISSION_LAG: Duration = Duration::from_secs(15);
/// Keeps admission in force where Plimsoll was installed without Helm.
const FINALIZER: &str = "plimsoll.dev/release";

/// With the wrong namespace, live agents would be taken for dead, and left with no admission.
pub(super) async fn check_namespace(client: &Client, namespace: &str) -> Result<()> {
    let elsewhere = format!("metadata.namespace!={namespace}");
    let params = ListParams::default()
        .labels(cluster::AGENT_SELECTOR)
        .fields(&elsewhere)
        .limit(1);
    let agents = Api::<api::Pod>::all(client.clone())
        .list_metadata(&params)
        .await?;
    match agents.iter().find_map(ResourceExt::namespace) {
        Some(found) => bail!("Plimsoll runs in {found}; run this again with -n {found}"),
        None => Ok(()),
    }
}

pub(super) async fn stop_workloads(
    client: &Client,
    namespace: &str,
    timeout: Duration,
) -> Result<()> {
    info!("stopping the agents and the controller");
    delete(
        client,
        Some(namespace),
        ["apps", "v1", "DaemonSet"],
        objects::AGENT,
    )
    .await?;
    delete(
        client,
        Some(namespace),
        ["apps", "v1", "Deployment"],
        objects::CONTROLLER,
    )
    .await?;
    let (pods, start) = (
        Api::<api::Pod>::namespaced(client.clone(), namespace),
        Instant::now(),
    );
    let ours = ListParams::default()
        .labels("app.kubernetes.io/name=plimsoll")
        .limit(1);
    let end = start + timeout.min(PODS_PATIENCE);
    while !pods.list_metadata(&ours).await?.items.is_empty() && Instant::now() < end {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

pub(super) async fn remove_the_rest(
    client: &Client,
    namespace: &str,
    all: &Selection,
) -> Result<()> {
    let listed = all.list(client).await?;
    if let Some(node) = listed
        .iter()
        .filter_map(Node::from_api)
        .find(|node| node.is_managed(SharedTaints::Ignored))
    {
        bail!("{} has been amplified meanwhile; run this again", node.name);
    }
    for kind in Kind::ALL.into_iter() {
        forget_verdicts(client, kind).await?;
    }
    let names: Vec<_> = listed.iter().map(ResourceExt::name_any).collect();
    let unmark = json!({names::RELEASED: null, names::PAUSED: null, names::CPU_MANAGER: null,
        names::RESUMED: null, names::MOVE: null, names::OVERFULL: null, names::REPORT_UNTIL: null});
    nodes::annotate_all(client, &names, unmark).await?;
    delete(
        client,
        Some(namespace),
        ["coordination.k8s.io", "v1", "Lease"],
        objects::CONTROLLER,
    )
    .await?;
    forget_largest_node(client, namespace).await?;
    BudgetLeases::new(client, namespace).delete_all().await?;
    delete(
        client,
        Some(namespace),
        ["", "v1", "ConfigMap"],
        objects::PAUSE,
    )
    .await?;
    delete(
        client,
        Some(namespace),
        ["", "v1", "Secret"],
        objects::WEBHOOK,
    )
    .await?;
    let policies = objects::ADMISSION
        .into_iter()
        .filter(|it| it.1.contains("Policy"));
    let conversion = policies.flat_map(|(version, kind, _)| {
        [objects::CONVERSION, objects::BATCH_UNITS].map(|name| (version, kind, name))
    });
    for (version, kind, name) in objects::ADMISSION.into_iter().chain(conversion) {
        delete(
            client,
            None,
            [objects::ADMISSION_GROUP, version, kind],
            name,
        )
        .await?;
    }
    for name in [
        objects::SIZE_GUARD,
        objects::NODE_DELETION,
        objects::REMOVAL,
    ] {
        for kind in [
            "ValidatingAdmissionPolicyBinding",
            "ValidatingAdmissionPolicy",
        ] {
            delete(client, None, [objects::ADMISSION_GROUP, "v1", kind], name).await?;
        }
    }
    Ok(())
}

async fn forget_largest_node(client: &Client, namespace: &str) -> Result<()> {
    let unmark = json!({names::LARGEST_REAL_MEMORY: null, names::LARGEST_AMPLIFIED_MEMORY: null});
    let change = json!({"metadata": {"annotations": unmark}});
    match cluster::merge_patch(
        &Api::<api::Namespace>::all(client.clone()),
        namespace,
        &change,
    )
    .await
    {
        Err(error) if cluster::status_code(&error) != Some(404) => Err(error.into()),
        _ => Ok(()),
    }
}

/// A status that nobody keeps up would mislead.
async fn forget_verdicts(client: &Client, kind: Kind) -> Result<()> {
    let (resource, named) = (
        kind.api_resource(),
        cluster::name_selector(plimsoll_core::policy::VOLCANO_CONFIG_MAP),
    );
    let fields = if kind == Kind::ConfigMap { &named } else { "" };
    for policy::Document { value, .. } in cluster::list_documents(client, &resource, fields).await?
    {
        let metadata = &value["metadata"];
        let api = cluster::dynamic_api(client, metadata["namespace"].as_str(), &resource);
        let name = metadata["name"].as_str().unwrap_or_default();
        let keys = [LAST_GOOD_ANNOTATION, STATUS_ANNOTATION];
        if keys
            .iter()
            .any(|key| !metadata["annotations"][key].is_null())
        {
            let change = json!({"metadata": {"annotations": {keys[0]: null, keys[1]: null}}});
            cluster::merge_patch(&api, name, &change).await?;
        }
        if is_own_status(&value["status"]) {
            cluster::merge_patch_status(&api, name, &json!({"status": null})).await?;
        }
    }
    Ok(())
}

/// Deletes an object if it is there, and takes Plimsoll's finalizer off it.
async fn delete(client: &Client, within: Option<&str>, kind: [&str; 3], name: &str) -> Result<()> {
    let api = cluster::dynamic_api(client, within, &cluster::api_resource(kind));
    let start = Instant::now();
    let remaining = loop {
        match api.delete(name, &DeleteParams::background()).await {
            Ok(outcome) => break outcome.left(),
            Err(error) if cluster::status_code(&error) == Some(404) => break None,
            Err(error) => {
                let is_guarded = cluster::api_message(&error).contains(objects::REMOVAL);
                if !is_guarded || start.elapsed() >= ADMISSION_LAG {
                    return Err(error.into());
                }
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };

    let Some(object) = remaining else {
        return Ok(());
    };
    let others: Vec<_> = object
        .finalizers()
        .iter()
        .filter(|key| *key != FINALIZER)
        .collect();
    if others.len() < object.finalizers().len() {
        cluster::merge_patch(&api, name, &json!({"metadata": {"finalizers": others}})).await?;
    }
    Ok(())
}
