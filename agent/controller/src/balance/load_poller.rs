//! Asks agents for their node's load, through the API server's proxy.
//!
//! One pass polls only a sample of each policy's nodes, so that its cost does not grow with the
//! cluster. The sample rotates, and every node gets its turn.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::Client;
use tokio::{sync::watch, time::timeout};
use tracing::debug;

use plimsoll_cluster::{self as cluster, ReflectorCache};
use plimsoll_core::{
    decide::{NodeLoad, NodeLoads},
    model::{Node, Taint},
    report::AgentReport,
};

/// How many of a policy's nodes with the busy taint one pass polls.
const BUSY_SAMPLE_SIZE: usize = 16;
/// How many of a policy's other nodes one pass polls.
const OTHER_SAMPLE_SIZE: usize = 48;
const MAX_CONCURRENT_REQUESTS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The nodes whose agent is ready, but did not answer when it was last polled.
pub(crate) type UnreachableNodes = BTreeSet<String>;

/// Polls a rotating sample of agents, and keeps track of those that do not answer.
pub(super) struct LoadPoller {
    client: Client,
    /// The namespace of the agents' pods.
    namespace: String,
    nodes: ReflectorCache<Node>,
    unreachable: watch::Sender<UnreachableNodes>,
    finished_passes: usize,
}

impl LoadPoller {
    pub(super) fn new(client: &Client, namespace: &str, nodes: ReflectorCache<Node>) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
            nodes,
            unreachable: watch::Sender::default(),
            finished_passes: 0,
        }
    }

    pub(super) fn watch_unreachable(&self) -> watch::Receiver<UnreachableNodes> {
        self.unreachable.subscribe()
    }

    /// Polls this pass's sample of one policy's nodes. A node that does not answer is left out.
    pub(super) async fn poll(&self, pool: &[String]) -> NodeLoads {
        let poll_node = |node: String| async move {
            let answer = self.request_load(&node).await;
            (node, answer)
        };
        let answers: Vec<_> = stream::iter(self.sample(pool))
            .map(poll_node)
            .buffer_unordered(MAX_CONCURRENT_REQUESTS)
            .collect()
            .await;

        let mut loads = NodeLoads::new();
        for (node, answer) in answers {
            match answer {
                Ok(load) => {
                    self.unreachable
                        .send_if_modified(|nodes| nodes.remove(&node));
                    if let Some(load) = load {
                        loads.insert(node, load);
                    }
                }
                Err(error) => {
                    debug!("cannot ask {node}: {error:#}");
                    self.unreachable
                        .send_if_modified(|nodes| nodes.insert(node));
                }
            }
        }
        loads
    }

    /// Moves on to the next sample, and forgets the nodes that no policy rebalances any more.
    pub(super) fn finish_pass(&mut self, rebalanced_nodes: &BTreeSet<&String>) {
        self.unreachable.send_if_modified(|nodes| {
            let count_before = nodes.len();
            nodes.retain(|name| rebalanced_nodes.contains(name));
            nodes.len() != count_before
        });
        self.finished_passes += 1;
    }

    fn sample(&self, pool: &[String]) -> Vec<String> {
        let nodes = self.nodes.borrow();
        let is_busy = |name: &String| {
            let node = nodes.as_ref().and_then(|nodes| nodes.get(name));
            node.is_some_and(|node| node.taints.contains(&Taint::Busy))
        };
        let (busy, others) = pool.iter().cloned().partition(is_busy);

        let mut sample = self.next_in_rotation(busy, BUSY_SAMPLE_SIZE);
        sample.extend(self.next_in_rotation(others, OTHER_SAMPLE_SIZE));
        sample
    }

    /// Takes up to `count` nodes, starting where the previous pass stopped.
    fn next_in_rotation(&self, mut nodes: Vec<String>, count: usize) -> Vec<String> {
        let start = self.finished_passes * count % nodes.len().max(1);
        nodes.rotate_left(start);
        nodes.truncate(count);
        nodes
    }

    /// Returns `None` if the node has no ready agent, which is no fault of the network, or if its
    /// agent reports no load.
    async fn request_load(&self, node: &str) -> Result<Option<NodeLoad>> {
        let request = async {
            let agent = cluster::find_agent(&self.client, &self.namespace, node).await?;
            let Some(agent) = agent.filter(cluster::is_ready) else {
                return Ok(None);
            };
            let report: AgentReport =
                cluster::get_pod_page(&self.client, &agent, "status/brief").await?;
            Ok(report.status.heat)
        };

        timeout(REQUEST_TIMEOUT, request)
            .await
            .context("no answer came in time")?
    }
}
