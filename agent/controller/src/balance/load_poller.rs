//! Asks a sample of each policy's agents for their node's load.

use std::collections::BTreeSet;

use kube::Client;
use plimsoll_cluster::ReflectorCache;
use plimsoll_core::{
    decide::NodeLoads,
    model::{Node, Taint},
};
use tokio::sync::watch;

use crate::agent_reports::{self, Answer, next_in_rotation};

/// How many of a policy's nodes with the busy taint one pass polls.
const BUSY_SAMPLE_SIZE: usize = 16;
/// How many of a policy's other nodes one pass polls.
const OTHER_SAMPLE_SIZE: usize = 48;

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
        let sample = self.sample(pool);
        let answers =
            agent_reports::ask(&self.client, &self.namespace, sample, |status| status.load).await;

        let mut loads = NodeLoads::new();
        for (node, answer) in answers {
            self.unreachable.send_if_modified(|nodes| match answer {
                Answer::Value(_) | Answer::Nothing => nodes.remove(&node),
                Answer::Unreachable => nodes.insert(node.clone()),
            });
            if let Answer::Value(load) = answer {
                loads.insert(node, load);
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

        let pass = self.finished_passes;
        let mut sample = next_in_rotation(busy, BUSY_SAMPLE_SIZE, pass);
        sample.extend(next_in_rotation(others, OTHER_SAMPLE_SIZE, pass));
        sample
    }
}
