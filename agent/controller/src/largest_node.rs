//! Publishes the largest node's memory, so that admission knows how much one pod can really have.
//!
//! An *amplified* node advertises more memory than its machine has, so it could attract a pod that
//! fits no machine. An admission policy can look up one object cheaply, but cannot search the
//! Nodes. The sizes therefore go in annotations on Plimsoll's Namespace, which every API server
//! caches.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use plimsoll_cluster::{self as cluster, ApiFailureLog, ReflectorCache};
use plimsoll_core::model::{Node, NodeSize, Resource, SizeField, names};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The values of the two annotations, as quantities of allocatable memory.
///
/// Both are `None` unless Plimsoll makes some node look larger than every machine.
#[derive(Default, PartialEq)]
struct LargestMemory {
    real: Option<String>,
    /// The amplified size, against which admission checks new pods. It is also `None` where an
    /// autoscaler may add a larger machine.
    amplified: Option<String>,
}

impl LargestMemory {
    fn among(nodes: &BTreeMap<String, Node>) -> Self {
        let memory = |size: &NodeSize| size.allocatable.memory;
        let quantity = |size: NodeSize| size.quantity(SizeField::Allocatable, Resource::Memory);

        let largest_real = nodes.values().map(|node| node.real).max_by_key(memory);
        let largest_amplified = nodes
            .values()
            .filter(|node| node.computed_for.is_some())
            .map(Node::published)
            .max_by_key(memory);

        let (Some(real), Some(amplified)) = (largest_real, largest_amplified) else {
            return Self::default();
        };
        if memory(&amplified) <= memory(&real) {
            return Self::default();
        }

        let has_karpenter = nodes
            .values()
            .any(|node| node.labels.contains_key(names::NODE_POOL));
        Self {
            real: Some(quantity(real)),
            amplified: (!has_karpenter).then(|| quantity(amplified)),
        }
    }
}

/// Keeps the annotations up to date while this replica is the leader.
pub(crate) async fn run(
    client: Client,
    namespace: String,
    nodes: ReflectorCache<Node>,
    is_leader: watch::Receiver<bool>,
) {
    let mut failure_log = ApiFailureLog::default();
    let mut last_published = None;
    loop {
        sleep(CHECK_INTERVAL).await;

        if *is_leader.borrow() {
            let attempt = publish(&client, &namespace, &nodes, &mut last_published);
            failure_log
                .run("publish the size of the largest node", attempt)
                .await;
        } else {
            // Another leader may write other values meanwhile.
            last_published = None;
        }
    }
}

async fn publish(
    client: &Client,
    namespace: &str,
    nodes: &ReflectorCache<Node>,
    last_published: &mut Option<LargestMemory>,
) -> Result<()> {
    let Some(mut largest) = nodes.borrow().as_ref().map(LargestMemory::among) else {
        return Ok(());
    };
    if largest.amplified.is_some() && cluster::autoscaler_runs(client, namespace).await? {
        largest.amplified = None;
    }
    if last_published.as_ref() == Some(&largest) {
        return Ok(());
    }

    // `None` becomes null, which removes the annotation.
    let annotations = json!({
        names::LARGEST_REAL_MEMORY: largest.real,
        names::LARGEST_AMPLIFIED_MEMORY: largest.amplified,
    });
    let patch = json!({"metadata": {"annotations": annotations}});
    let namespaces = Api::<api::Namespace>::all(client.clone());
    cluster::merge_patch(&namespaces, namespace, &patch).await?;

    *last_published = Some(largest);
    Ok(())
}
