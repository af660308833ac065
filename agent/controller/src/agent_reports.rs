//! Asks agents for their status, through the API server's proxy.
//!
//! A caller asks only a sample of the nodes at a time, so that its cost does not grow with the
//! cluster. The sample rotates, and every node gets its turn.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::Client;
use plimsoll_cluster as cluster;
use plimsoll_core::{decide::GovernorStatus, report::AgentReport};
use tokio::time::timeout;
use tracing::debug;

const MAX_CONCURRENT_REQUESTS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// One agent's answer.
pub(crate) enum Answer<T> {
    Value(T),
    /// The node has no ready agent, or its agent has nothing to report. Neither is a fault of the
    /// network.
    Nothing,
    Unreachable,
}

/// Takes up to `count` nodes, starting where the previous pass stopped.
pub(crate) fn next_in_rotation(mut nodes: Vec<String>, count: usize, pass: usize) -> Vec<String> {
    let start = pass.wrapping_mul(count) % nodes.len().max(1);
    nodes.rotate_left(start);
    nodes.truncate(count);
    nodes
}

/// Asks the agents in `namespace` on these nodes, and keeps what `select` picks from each status.
pub(crate) async fn ask<T>(
    client: &Client,
    namespace: &str,
    nodes: Vec<String>,
    select: fn(GovernorStatus) -> Option<T>,
) -> Vec<(String, Answer<T>)> {
    let ask_node = |node: String| async move {
        let answer = match request_status(client, namespace, &node).await {
            Ok(status) => status
                .and_then(select)
                .map_or(Answer::Nothing, Answer::Value),
            Err(error) => {
                debug!("cannot ask {node}: {error:#}");
                Answer::Unreachable
            }
        };
        (node, answer)
    };

    stream::iter(nodes)
        .map(ask_node)
        .buffer_unordered(MAX_CONCURRENT_REQUESTS)
        .collect()
        .await
}

/// Returns `None` if the node has no ready agent.
async fn request_status(
    client: &Client,
    namespace: &str,
    node: &str,
) -> Result<Option<GovernorStatus>> {
    let request = async {
        let agent = cluster::find_agent(client, namespace, node).await?;
        let Some(agent) = agent.filter(cluster::is_ready) else {
            return Ok(None);
        };
        let report: AgentReport = cluster::get_pod_page(client, &agent, "status/brief").await?;
        Ok(Some(report.status))
    };

    timeout(REQUEST_TIMEOUT, request)
        .await
        .context("no answer came in time")?
}
