//! Restores the amplified size of Nodes whose real size was stored while the webhook was down.
//!
//! An empty update of the Node's status is enough, since admission then patches it.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use plimsoll_cluster::{ApiFailureLog, ReflectorCache, write::NodeWriter};
use plimsoll_core::model::{Node, TaintKeys};
use tokio::time::sleep;

use crate::{POLL_INTERVAL, certificates::Certificates};

const MAX_CONCURRENT_REPAIRS: usize = 16;

/// Repairs Nodes forever. Every replica runs this and not only the leader, since the lease may take
/// a while to pass on, and a second repair changes nothing.
pub(crate) async fn repair(
    client: Client,
    nodes: ReflectorCache<Node>,
    certificates: Arc<Certificates>,
) {
    let writer = NodeWriter::new(&client, TaintKeys::Usual);
    let mut failure_log = ApiFailureLog::default();

    loop {
        sleep(POLL_INTERVAL).await;

        let is_serving_webhook = certificates.acceptor().is_some();
        if !is_serving_webhook {
            continue;
        }

        let repairs = readmit_all(&writer, nodes_to_repair(&nodes));
        failure_log
            .run("restore a node's amplified size", repairs)
            .await;
    }
}

/// Returns the names of the Nodes whose status lacks the size that their agent asked for.
fn nodes_to_repair(nodes: &ReflectorCache<Node>) -> Vec<String> {
    let mut names = Vec::new();

    for (name, node) in nodes.borrow().iter().flatten() {
        if !node.status_is_in_sync() {
            names.push(name.clone());
        }
    }
    names
}

/// Stops at the first failure, so that an outage is not met with a flood of requests.
async fn readmit_all(writer: &NodeWriter, names: Vec<String>) -> Result<()> {
    stream::iter(names)
        .map(|name| async move { writer.readmit(&name).await })
        .buffer_unordered(MAX_CONCURRENT_REPAIRS)
        .try_collect()
        .await
}
