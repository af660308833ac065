//! Removes the agents, the controller and admission, and what they wrote besides the nodes' sizes.
//!
//! These are the last steps in releasing a whole cluster. CRDs and policies stay.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams},
};
use plimsoll_cluster::{self as cluster, ApiObject, write::budget::BudgetLeases};
use plimsoll_core::{
    model::{
        Node, SharedTaints,
        names::{self, objects},
    },
    policy::{Kind, VOLCANO_CONFIG_MAP},
};
use plimsoll_policy::{
    KindExt, LAST_GOOD_ANNOTATION,
    status::{STATUS_ANNOTATION, is_own_status},
};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::info;

use crate::nodes::{self, NodeSelection};

/// The longest wait for Plimsoll's pods to end. A pod on an unreachable node never does, but it
/// cannot write anything either.
const POD_TERMINATION_TIMEOUT: Duration = Duration::from_secs(90);
/// The time for which a refused deletion is retried. Admission sees Nodes through a cache, so for a
/// moment it may take a released one for amplified.
const ADMISSION_CACHE_LAG: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The finalizer that keeps admission in force where Plimsoll was installed without Helm.
const FINALIZER: &str = "plimsoll.dev/release";

const NOT_FOUND: u16 = 404;

// The group, version and kind of the objects that are deleted in Plimsoll's namespace.
const DAEMON_SET: [&str; 3] = ["apps", "v1", "DaemonSet"];
const DEPLOYMENT: [&str; 3] = ["apps", "v1", "Deployment"];
const LEASE: [&str; 3] = ["coordination.k8s.io", "v1", "Lease"];
const CONFIG_MAP: [&str; 3] = ["", "v1", "ConfigMap"];
const SECRET: [&str; 3] = ["", "v1", "Secret"];

/// Fails if agents run in another namespace. They would be taken for dead, and left to run with no
/// admission.
pub(super) async fn check_namespace(client: &Client, namespace: &str) -> Result<()> {
    let params = ListParams::default()
        .labels(cluster::AGENT_SELECTOR)
        .fields(&format!("metadata.namespace!={namespace}"))
        .limit(1);
    let agents_elsewhere = Api::<api::Pod>::all(client.clone())
        .list_metadata(&params)
        .await?;

    if let Some(actual) = agents_elsewhere.iter().find_map(ResourceExt::namespace) {
        bail!("Plimsoll runs in {actual}; run this again with -n {actual}");
    }
    Ok(())
}

/// Deletes the agents and the controller, and waits a while for their pods to end.
pub(super) async fn stop_workloads(
    client: &Client,
    namespace: &str,
    timeout: Duration,
) -> Result<()> {
    info!("stopping the agents and the controller");
    delete(client, Some(namespace), DAEMON_SET, objects::AGENT).await?;
    delete(client, Some(namespace), DEPLOYMENT, objects::CONTROLLER).await?;

    let pods = Api::<api::Pod>::namespaced(client.clone(), namespace);
    let params = ListParams::default()
        .labels("app.kubernetes.io/name=plimsoll")
        .limit(1);
    let deadline = Instant::now() + timeout.min(POD_TERMINATION_TIMEOUT);
    loop {
        let remaining = pods.list_metadata(&params).await?;
        if remaining.items.is_empty() || Instant::now() >= deadline {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Removes what the stopped agents and controller have left behind, and then admission.
pub(super) async fn remove_the_rest(
    client: &Client,
    namespace: &str,
    all_nodes: &NodeSelection,
) -> Result<()> {
    let api_nodes = all_nodes.list(client).await?;
    for node in api_nodes.iter().filter_map(Node::from_api) {
        if node.is_managed(SharedTaints::Ignored) {
            bail!("{} has been amplified meanwhile; run this again", node.name);
        }
    }

    for kind in Kind::ALL {
        clear_policy_statuses(client, kind).await?;
    }
    clear_node_annotations(client, &api_nodes).await?;

    delete(client, Some(namespace), LEASE, objects::CONTROLLER).await?;
    clear_namespace_annotations(client, namespace).await?;
    clear_pools(client, namespace).await?;
    BudgetLeases::new(client, namespace).delete_all().await?;
    delete(client, Some(namespace), CONFIG_MAP, objects::PAUSE).await?;
    delete(client, Some(namespace), SECRET, objects::WEBHOOK).await?;

    delete_mutating_admission(client).await?;
    delete_validating_admission(client).await
}

/// Removes what the controller wrote on the policies of one kind. A status that nobody keeps up to
/// date would mislead.
async fn clear_policy_statuses(client: &Client, kind: Kind) -> Result<()> {
    let resource = kind.api_resource();
    let field_selector = if kind == Kind::ConfigMap {
        cluster::name_selector(VOLCANO_CONFIG_MAP)
    } else {
        String::new()
    };

    for document in cluster::list_documents(client, &resource, &field_selector).await? {
        let metadata = &document.value["metadata"];
        let name = metadata["name"].as_str().unwrap_or_default();
        let api = cluster::dynamic_api(client, metadata["namespace"].as_str(), &resource);

        let has_annotation = |key: &str| !metadata["annotations"][key].is_null();
        if has_annotation(LAST_GOOD_ANNOTATION) || has_annotation(STATUS_ANNOTATION) {
            let removals = json!({LAST_GOOD_ANNOTATION: null, STATUS_ANNOTATION: null});
            let patch = json!({"metadata": {"annotations": removals}});
            cluster::merge_patch(&api, name, &patch).await?;
        }

        if is_own_status(&document.value["status"]) {
            cluster::merge_patch_status(&api, name, &json!({"status": null})).await?;
        }
    }
    Ok(())
}

async fn clear_node_annotations(client: &Client, api_nodes: &[api::Node]) -> Result<()> {
    let node_names: Vec<_> = api_nodes.iter().map(ResourceExt::name_any).collect();
    let removals = json!({
        names::RELEASED: null,
        names::PAUSED: null,
        names::CPU_MANAGER: null,
        names::RESUMED: null,
        names::MOVE: null,
        names::OVERFULL: null,
        names::REPORT_UNTIL: null,
    });
    nodes::annotate_all(client, &node_names, removals).await
}

/// Removes the size of the largest node and the ratios of new nodes from Plimsoll's Namespace.
async fn clear_namespace_annotations(client: &Client, namespace: &str) -> Result<()> {
    let removals = json!({
        names::LARGEST_REAL_MEMORY: null,
        names::LARGEST_AMPLIFIED_MEMORY: null,
        names::NEW_NODE_RATIOS: null,
    });
    let patch = json!({"metadata": {"annotations": removals}});

    let api = Api::<api::Namespace>::all(client.clone());
    patch_if_present(&api, namespace, &patch).await
}

/// Empties the ConfigMaps of the pools. The objects themselves are the chart's.
async fn clear_pools(client: &Client, namespace: &str) -> Result<()> {
    let api = Api::<api::ConfigMap>::namespaced(client.clone(), namespace);
    for name in [objects::POOLS, objects::POOL_HISTORY] {
        patch_if_present(&api, name, &json!({"data": null})).await?;
    }
    Ok(())
}

async fn patch_if_present<K: ApiObject>(api: &Api<K>, name: &str, patch: &Value) -> Result<()> {
    match cluster::merge_patch(api, name, patch).await {
        Err(error) if cluster::status_code(&error) != Some(NOT_FOUND) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Deletes the admission that amplifies Nodes, and then that which changes pods' batch resources.
async fn delete_mutating_admission(client: &Client) -> Result<()> {
    for (version, kind, name) in objects::ADMISSION {
        let group_version_kind = [objects::ADMISSION_GROUP, version, kind];
        delete(client, None, group_version_kind, name).await?;
    }

    // The other policies and bindings come in the same API versions. They share that webhook.
    for (version, kind, _) in objects::ADMISSION {
        if !kind.contains("Policy") {
            continue;
        }
        let group_version_kind = [objects::ADMISSION_GROUP, version, kind];
        for name in [
            objects::NEW_NODES,
            objects::CONVERSION,
            objects::BATCH_UNITS,
        ] {
            delete(client, None, group_version_kind, name).await?;
        }
    }
    Ok(())
}

async fn delete_validating_admission(client: &Client) -> Result<()> {
    let policy_names = [
        objects::SIZE_GUARD,
        objects::NODE_DELETION,
        objects::REMOVAL,
    ];
    let kinds = [
        "ValidatingAdmissionPolicyBinding",
        "ValidatingAdmissionPolicy",
    ];

    for name in policy_names {
        for kind in kinds {
            delete(client, None, [objects::ADMISSION_GROUP, "v1", kind], name).await?;
        }
    }
    Ok(())
}

/// Deletes an object if it exists, and takes Plimsoll's finalizer off it.
async fn delete(
    client: &Client,
    namespace: Option<&str>,
    group_version_kind: [&str; 3],
    name: &str,
) -> Result<()> {
    let resource = cluster::api_resource(group_version_kind);
    let api = cluster::dynamic_api(client, namespace, &resource);

    let Some(terminating) = request_deletion(&api, name).await? else {
        return Ok(());
    };

    let finalizers = terminating.finalizers();
    let kept: Vec<_> = finalizers.iter().filter(|key| *key != FINALIZER).collect();
    if kept.len() < finalizers.len() {
        let patch = json!({"metadata": {"finalizers": kept}});
        cluster::merge_patch(&api, name, &patch).await?;
    }
    Ok(())
}

/// Asks for an object's deletion, and returns the object if it has not gone at once.
async fn request_deletion(api: &Api<DynamicObject>, name: &str) -> Result<Option<DynamicObject>> {
    let start = Instant::now();
    loop {
        let error = match api.delete(name, &DeleteParams::background()).await {
            Ok(object_or_status) => return Ok(object_or_status.left()),
            Err(error) if cluster::status_code(&error) == Some(NOT_FOUND) => return Ok(None),
            Err(error) => error,
        };

        // The API server names the admission policy that refused.
        let refused_by_removal_guard = cluster::api_message(&error).contains(objects::REMOVAL);
        if !refused_by_removal_guard || start.elapsed() >= ADMISSION_CACHE_LAG {
            return Err(error.into());
        }
        sleep(POLL_INTERVAL).await;
    }
}
