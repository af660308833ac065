//! Tells admission how much memory one pod can really have.
//!
//! An admission policy can look up one object cheaply, but not search the Nodes. So the sizes go
//! in annotations on Plimsoll's Namespace, which every API server has in its cache.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::Mirror;
use plimsoll_core::model::{Node, Resource, SizeField, names};

const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn run(
    client: Client,
    namespace: String,
    nodes: Mirror<Node>,
    leading: watch::Receiver<bool>,
) {
    let mut failure_log = FailureLog::default();
    let mut published = None;
    loop {
        sleep(INTERVAL).await;
        if *leading.borrow() {
            let job = publish(&client, &namespace, &nodes, &mut published);
            failure_log
                .run("publish the size of the largest node", job)
                .await;
        } else {
            published = None;
        }
    }
}

async fn publish(
    client: &Client,
    namespace: &str,
    nodes: &Mirror<Node>,
    published: &mut Option<Value>,
) -> Result<()> {
    let wanted = nodes
        .borrow()
        .as_ref()
        .map(|nodes| annotations(nodes.values().collect()));
    let Some(mut wanted) = wanted else {
        return Ok(());
    };
    let amplified = &mut wanted[names::LARGEST_AMPLIFIED_MEMORY];
    if !amplified.is_null() && cluster::autoscaler_runs(client, namespace).await? {
        *amplified = Value::Null;
    }

    if published.as_ref() != Some(&wanted) {
        let namespaces = Api::<api::Namespace>::all(client.clone());
        cluster::merge(
            &namespaces,
            namespace,
            &json!({"metadata": {"annotations": wanted}}),
        )
        .await?;
        *published = Some(wanted);
    }
    Ok(())
}

/// Both are null unless Plimsoll makes some node look larger than every machine. The amplified
/// size, which new pods are judged by, is also null where an autoscaler may add a larger machine.
fn annotations(nodes: Vec<&Node>) -> Value {
    let mut annotations =
        json!({names::LARGEST_REAL_MEMORY: null, names::LARGEST_AMPLIFIED_MEMORY: null});
    let real = nodes
        .iter()
        .map(|node| node.real)
        .max_by_key(|size| size.allocatable.memory);
    let ours = nodes.iter().filter(|node| node.computed_for.is_some());
    let amplified = ours
        .map(|node| node.published())
        .max_by_key(|size| size.allocatable.memory);

    if let (Some(real), Some(amplified)) = (real, amplified)
        && amplified.allocatable.memory > real.allocatable.memory
    {
        annotations[names::LARGEST_REAL_MEMORY] = real
            .quantity(SizeField::Allocatable, Resource::Memory)
            .into();
        let has_karpenter = nodes
            .iter()
            .any(|node| node.labels.contains_key(names::NODE_POOL));
        if !has_karpenter {
            annotations[names::LARGEST_AMPLIFIED_MEMORY] = amplified
                .quantity(SizeField::Allocatable, Resource::Memory)
                .into();
        }
    }
    annotations
}
