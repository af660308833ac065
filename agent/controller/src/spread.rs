//! Moves a replica off a node that it shares with another.
//!
//! The scheduler keeps the replicas apart where it can, but never moves one afterwards, as when a
//! drained node comes back or a cluster gets its second node.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{EvictParams, ListParams},
};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::with_timeout;
use plimsoll_scheduler::{NodeInfo, PodConstraints, filter_node};

const INTERVAL: Duration = Duration::from_secs(15);
/// The wait after a move, in case the scheduler puts the new replica on the same node.
const BACKOFF: Duration = Duration::from_secs(600);
/// The most nodes that are considered.
const CANDIDATES: u32 = 100;

/// `leader` is the name of this replica's pod.
pub(crate) async fn run(
    client: Client,
    namespace: String,
    leader: String,
    leading: watch::Receiver<bool>,
) {
    let mut failure_log = FailureLog::default();
    loop {
        sleep(INTERVAL).await;
        if !*leading.borrow() {
            continue;
        }
        let moved = with_timeout(move_one(&client, &namespace, &leader)).await;
        if failure_log.report("move a replica to a node of its own", moved) == Some(true) {
            sleep(BACKOFF).await;
        }
    }
}

/// Says whether a replica was evicted.
async fn move_one(client: &Client, namespace: &str, leader: &str) -> Result<bool> {
    let replicas = cluster::controller_replicas(client, namespace).await?;
    let Some(crowded) = crowded_replica(&replicas, leader) else {
        return Ok(false);
    };

    let selector = crowded
        .spec
        .iter()
        .flat_map(|spec| spec.node_selector.iter().flatten());
    let labels: Vec<_> = selector
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let params = ListParams::default()
        .labels(&labels.join(","))
        .limit(CANDIDATES);
    let nodes = Api::<api::Node>::all(client.clone()).list(&params).await?;

    let taken: BTreeSet<_> = replicas.iter().filter_map(node_of).collect();
    let constraints = PodConstraints::from_api(crowded);
    let is_free = |node: &api::Node| !taken.contains(&node.name_any()) && takes(node, &constraints);
    if !nodes.iter().any(is_free) {
        return Ok(false);
    }

    let name = crowded.name_any();
    let pods = Api::<api::Pod>::namespaced(client.clone(), namespace);
    pods.evict(&name, &EvictParams::default()).await?;
    info!("evicted {name}, which shared a node with another replica");
    Ok(true)
}

/// A replica other than the leader that shares its node. There is none during a rollout.
fn crowded_replica<'a>(replicas: &'a [api::Pod], leader: &str) -> Option<&'a api::Pod> {
    let is_settled =
        |pod: &api::Pod| cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none();
    if !replicas.iter().all(is_settled) {
        return None;
    }
    let shares_node = |pod: &api::Pod| {
        replicas
            .iter()
            .filter(|other| node_of(other) == node_of(pod))
            .count()
            > 1
    };
    replicas
        .iter()
        .find(|pod| pod.name_any() != leader && shares_node(pod))
}

fn node_of(pod: &api::Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

fn takes(node: &api::Node, constraints: &PodConstraints) -> bool {
    filter_node(constraints, &NodeInfo::from_api(node)).is_ok()
}
