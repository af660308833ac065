//! The workloads that a storm evicts from: real objects, bound to nodes that do not exist.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::DEFAULT_NAMESPACE;
use plimsoll_core::model::{Pod, Workload, names::objects::AGENT};
use serde_json::{Value, json};

const PODS_PER_NODE: usize = 3;
/// Workloads of these sizes take turns, so that both of the budget's limits bind.
const WORKLOAD_SIZES: [usize; 4] = [3, 8, 40, 99];
const CONCURRENT_REQUESTS: usize = 8;

/// A pod of the storm, with the name of its node.
pub(super) struct BoundPod {
    pub node: String,
    pub pod: Pod,
}

/// Creates enough workloads for this many nodes, each in a namespace of its own. Returns each
/// workload's number of replicas.
pub(super) async fn create(admin: &Client, nodes: usize) -> Result<BTreeMap<Workload, usize>> {
    let mut replicas = BTreeMap::new();
    let mut pods = Vec::new();
    for (number, size) in WORKLOAD_SIZES.into_iter().cycle().enumerate() {
        if pods.len() >= nodes * PODS_PER_NODE {
            break;
        }

        let namespace = format!("storm-{number}");
        for object in workload_objects(&namespace, size) {
            create_object(admin, object).await?;
        }
        for _ in 0..size {
            pods.push(pod_object(&namespace, pods.len(), nodes));
        }
        let workload = Workload {
            namespace,
            kind: "ReplicaSet".into(),
            name: "web".into(),
        };
        replicas.insert(workload, size);
    }

    stream::iter(pods)
        .map(|pod| create_object(admin, pod))
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect::<()>()
        .await?;
    set_agent_count(admin, nodes).await?;
    Ok(replicas)
}

pub(super) async fn list_pods(admin: &Client) -> Result<Vec<BoundPod>> {
    let all_pods = Api::<api::Pod>::all(admin.clone());
    let params = ListParams::default().labels("storm");

    let mut pods = Vec::new();
    cluster::for_each_object(&all_pods, params, |object: api::Pod| {
        let node = object.spec.as_ref().and_then(|spec| spec.node_name.clone());
        if let Some(node) = node
            && let Some(pod) = Pod::from_api(&object)
        {
            pods.push(BoundPod { node, pod });
        }
    })
    .await?;
    Ok(pods)
}

/// The objects that must exist before a workload's pods can.
fn workload_objects(namespace: &str, replicas: usize) -> [Value; 3] {
    let labels = json!({"app": "web"});
    [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": namespace},
        }),
        json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": "web", "namespace": namespace},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod_spec()},
            },
            "status": {"replicas": replicas},
        }),
    ]
}

/// The storm's pod of this `number`. The pods are dealt out to the nodes in turn.
fn pod_object(namespace: &str, number: usize, nodes: usize) -> Value {
    let mut spec = pod_spec();
    spec["nodeName"] = format!("storm-{}", number % nodes).into();

    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("web-{number}"),
            "namespace": namespace,
            "labels": {"storm": "true"},
            "ownerReferences": [{
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": "web",
                "uid": "1",
                "controller": true,
            }],
        },
        "spec": spec,
    })
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "none"}], "terminationGracePeriodSeconds": 30})
}

/// Creates an object of any kind, and then writes its status if it has one.
async fn create_object(admin: &Client, object: Value) -> Result<()> {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", "v1"));
    let kind = object["kind"].as_str().unwrap_or_default();
    let namespace = object["metadata"]["namespace"].as_str();
    let objects = cluster::dynamic_api(
        admin,
        namespace,
        &cluster::api_resource([group, version, kind]),
    );

    let parsed = serde_json::from_value(object.clone())?;
    let created = objects.create(&PostParams::default(), &parsed).await?;
    if object["status"].is_object() {
        let name = created.metadata.name.unwrap_or_default();
        cluster::merge_patch_status(&objects, &name, &json!({"status": object["status"]})).await?;
    }
    Ok(())
}

/// Sets the size of the agents' DaemonSet, from which the budget learns the number of nodes.
async fn set_agent_count(admin: &Client, agents: usize) -> Result<()> {
    let kind = cluster::api_resource(["apps", "v1", "DaemonSet"]);
    let daemon_sets = cluster::dynamic_api(admin, Some(DEFAULT_NAMESPACE), &kind);
    let patch = json!({"status": {"desiredNumberScheduled": agents}});
    cluster::merge_patch_status(&daemon_sets, AGENT, &patch).await?;
    Ok(())
}
