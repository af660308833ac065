//! The made-up Nodes and pods of the measurements, and their creation in bulk.
//!
//! The library creates objects by starting kubectl for each, which is too slow for thousands.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use plimsoll_tests::POOL_LABEL;
use serde_json::{Value, json};

pub(crate) const NODE_COUNT: usize = 5000;

/// The pool to which all the Nodes belong.
pub(crate) const POOL: &str = "scale";

pub(crate) const REAL_CPU: &str = "16";
pub(crate) const AMPLIFIED_CPU: &str = "32";
const MEMORY: &str = "64Gi";

const LABELS_PER_NODE: usize = 20;
const IMAGES_PER_NODE: usize = 50;
const CONCURRENT_REQUESTS: usize = 8;

/// Creates [`NODE_COUNT`] Nodes that are already amplified.
pub(crate) async fn create_nodes(client: &Client) -> Result<()> {
    let nodes = (0..NODE_COUNT).map(|index| node(index, AMPLIFIED_CPU));
    create_all(client, nodes).await
}

/// Creates objects of the core API group, several at a time.
pub(crate) async fn create_all(
    client: &Client,
    objects: impl Iterator<Item = Value>,
) -> Result<()> {
    stream::iter(objects)
        .map(|object| create(client, object))
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}

/// Creates one object of the core API group, with its status.
pub(crate) async fn create(client: &Client, object: Value) -> Result<()> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
    let api: Api<DynamicObject> = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };

    let manifest = serde_json::from_value(object.clone())?;
    let created = api.create(&PostParams::default(), &manifest).await?;

    // The API server keeps the status of a new Node, but not that of a new pod.
    if kind == "Pod" && object["status"].is_object() {
        let name = created.metadata.name.unwrap_or_default();
        let status = Patch::Merge(json!({"status": object["status"]}));
        api.patch_status(&name, &PatchParams::default(), &status)
            .await?;
    }
    Ok(())
}

/// Returns a minimal pod that is bound to `node`.
pub(crate) fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]},
    })
}

pub(crate) fn node_name(index: usize) -> String {
    format!("node-{index:04}.region-1.compute.example")
}

/// Returns a Node object as large as a cloud's, whose status shows `status_cpu`.
pub(crate) fn node(index: usize, status_cpu: &str) -> Value {
    let mut labels = json!({POOL_LABEL: POOL});
    for label in 1..LABELS_PER_NODE {
        labels[format!("topology.example/label-{label}")] =
            format!("value-{}", index % label).into();
    }

    let size = json!({"cpu": status_cpu, "memory": MEMORY, "pods": "110"});
    let images: Vec<Value> = (0..IMAGES_PER_NODE).map(image).collect();

    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": node_name(index),
            "labels": labels,
            "annotations": amplification_annotations(),
        },
        "spec": {"unschedulable": true},
        "status": {"capacity": size, "allocatable": size, "images": images},
    })
}

fn image(index: usize) -> Value {
    let name = format!("registry.example/team/image-{index}@sha256:{index:064}");
    json!({"names": [name], "sizeBytes": 1 << 28})
}

/// Returns the annotations that an agent writes when it doubles its node's CPU.
fn amplification_annotations() -> Value {
    let mut annotations = json!({});

    for (resource, real, amplified) in
        [("cpu", REAL_CPU, AMPLIFIED_CPU), ("memory", MEMORY, MEMORY)]
    {
        annotations[format!("plimsoll.dev/computed-for-{resource}")] = real.into();
        for field in ["capacity", "allocatable"] {
            annotations[format!("katalyst.kubewharf.io/original_{field}_{resource}")] = real.into();
            annotations[format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")] =
                amplified.into();
        }
    }
    annotations
}
