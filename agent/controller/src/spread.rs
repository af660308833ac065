//! Evicts a replica of the controller that shares its node with another replica.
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
use plimsoll_cluster::{self as cluster, ApiFailureLog, with_timeout};
use plimsoll_scheduler::{NodeInfo, PodConstraints, filter_node};
use tokio::{sync::watch, time::sleep};
use tracing::info;

const CHECK_INTERVAL: Duration = Duration::from_secs(15);
/// The wait after an eviction, in case the scheduler puts the new replica on the same node.
const EVICTION_BACKOFF: Duration = Duration::from_mins(10);
/// The most nodes that are listed in search of a free one.
const MAX_CANDIDATE_NODES: u32 = 100;

/// Keeps the replicas apart while this one, whose pod is `own_name`, is the leader.
pub(crate) async fn run(
    client: Client,
    namespace: String,
    own_name: String,
    is_leader: watch::Receiver<bool>,
) {
    let mut failure_log = ApiFailureLog::default();
    loop {
        sleep(CHECK_INTERVAL).await;
        if !*is_leader.borrow() {
            continue;
        }

        let result = with_timeout(evict_colocated_replica(&client, &namespace, &own_name)).await;
        let evicted = failure_log.report("move a replica to a node of its own", result);
        if evicted == Some(true) {
            sleep(EVICTION_BACKOFF).await;
        }
    }
}

/// Evicts a replica that shares its node, if it has somewhere else to go. Returns whether it did.
async fn evict_colocated_replica(client: &Client, namespace: &str, leader: &str) -> Result<bool> {
    let replicas = cluster::controller_replicas(client, namespace).await?;
    let Some(replica) = find_colocated_replica(&replicas, leader) else {
        return Ok(false);
    };
    if !has_free_node(client, replica, &replicas).await? {
        return Ok(false);
    }

    let name = replica.name_any();
    let pods = Api::<api::Pod>::namespaced(client.clone(), namespace);
    pods.evict(&name, &EvictParams::default()).await?;
    info!("evicted {name}, which shared a node with another replica");
    Ok(true)
}

/// Finds a replica other than the leader that shares its node. Returns `None` during a rollout.
fn find_colocated_replica<'a>(replicas: &'a [api::Pod], leader: &str) -> Option<&'a api::Pod> {
    let is_stable =
        |pod: &api::Pod| cluster::is_ready(pod) && pod.metadata.deletion_timestamp.is_none();
    if !replicas.iter().all(is_stable) {
        return None;
    }

    let shares_node = |pod: &api::Pod| {
        let on_same_node = replicas
            .iter()
            .filter(|other| node_of(other) == node_of(pod));
        on_same_node.count() > 1
    };
    replicas
        .iter()
        .find(|pod| pod.name_any() != leader && shares_node(pod))
}

/// Whether some node has none of the replicas, and would admit a replacement for `replica`.
async fn has_free_node(client: &Client, replica: &api::Pod, replicas: &[api::Pod]) -> Result<bool> {
    let params = ListParams::default()
        .labels(&node_label_selector(replica))
        .limit(MAX_CANDIDATE_NODES);
    let nodes = Api::<api::Node>::all(client.clone()).list(&params).await?;

    let occupied: BTreeSet<_> = replicas.iter().filter_map(node_of).collect();
    let constraints = PodConstraints::from_api(replica);
    Ok(nodes
        .iter()
        .filter(|node| !occupied.contains(&node.name_any()))
        .any(|node| filter_node(&constraints, &NodeInfo::from_api(node)).is_ok()))
}

/// Writes the pod's `nodeSelector` as the label selector of a list request.
fn node_label_selector(pod: &api::Pod) -> String {
    let mut terms = Vec::new();
    if let Some(spec) = &pod.spec {
        for (key, value) in spec.node_selector.iter().flatten() {
            terms.push(format!("{key}={value}"));
        }
    }
    terms.join(",")
}

fn node_of(pod: &api::Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}
