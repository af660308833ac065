//! The agent's writes to its Node.
//!
//! The real [`NodeWriteSequence`] chooses each request. This file plays the network and the API
//! server: a request takes time, may fail, and meets a conflict if the Node has changed meanwhile.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use plimsoll_core::{
    decide::{
        NodeUpdate,
        node_write::{NodeRequest, NodeWriteSequence},
    },
    model::{Moment, Node, Taint},
};

use crate::environment::Environment;

/// The agent abandons a write whose requests have together taken this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

/// Writes the Governor's latest update to the Node, one request at a time.
#[derive(Default)]
pub(super) struct SimNodeWriter {
    /// The update to write next. A newer one replaces it.
    pub queued: Option<Box<NodeUpdate>>,
    sequence: NodeWriteSequence,
    in_flight: Option<SentRequest>,
    /// When the present write times out.
    deadline: Moment,
    /// The Node as the present write has read it.
    last_read: Node,
}

struct SentRequest {
    arrives_at: Moment,
    request: NodeRequest,
}

impl SimNodeWriter {
    /// When the request that is on its way arrives, or its write times out.
    pub(super) fn next_arrival(&self) -> Option<Moment> {
        let sent = self.in_flight.as_ref()?;
        Some(sent.arrives_at.min(self.deadline))
    }

    /// Carries out a request that has arrived, and begins the next write once the last has ended.
    pub(super) fn step(&mut self, env: &mut Environment) -> Result<()> {
        let now = env.time.now;
        if now >= self.deadline {
            self.in_flight = None;
        }

        if let Some(sent) = self.in_flight.take_if(|sent| sent.arrives_at <= now)
            && !env.cluster.request_fails(&mut env.time)
        {
            let next = self.carry_out(sent.request, env)?;
            self.send(next, env);
        }

        if self.in_flight.is_none()
            && let Some(update) = self.queued.take()
        {
            let first = self
                .sequence
                .begin(&update.node, &update.intent, &update.claimed, now);
            self.deadline = now + WRITE_TIMEOUT;
            self.send(first, env);
        }
        Ok(())
    }

    /// Sends a request on its way, unless it needs no API server.
    fn send(&mut self, request: NodeRequest, env: &mut Environment) {
        let delay = match &request {
            NodeRequest::Done => return,
            NodeRequest::SetTaints { desired, claimed }
                if merge_taints(&self.last_read, desired, claimed) == self.last_read.taints =>
            {
                let next = self.sequence.on_taints_set(self.last_read.clone());
                return self.send(next, env);
            }
            NodeRequest::ReadNode { delay } => *delay,
            _ => Duration::ZERO,
        };

        let arrives_at = env.cluster.request_arrival(&mut env.time) + delay;
        self.in_flight = Some(SentRequest {
            arrives_at,
            request,
        });
    }

    /// Does what the API server would do with a request, and returns the sequence's next one.
    fn carry_out(&mut self, request: NodeRequest, env: &mut Environment) -> Result<NodeRequest> {
        let version = &env.cluster.node.resource_version;
        let has_conflict = match &request {
            NodeRequest::SetTaints { .. } => self.last_read.resource_version != *version,
            NodeRequest::PatchStatus(patch) => patch.resource_version != *version,
            _ => false,
        };
        if has_conflict {
            return Ok(self.sequence.on_conflict().unwrap_or(NodeRequest::Done));
        }

        let next = match request {
            NodeRequest::Done => NodeRequest::Done,
            NodeRequest::ReadNode { .. } => {
                self.last_read = env.cluster.node.clone();
                self.sequence.on_node_read(&self.last_read)
            }
            NodeRequest::SetTaints { desired, claimed } => {
                let node = write_node(env, |node| {
                    node.taints = merge_taints(node, &desired, &claimed);
                })?;
                self.sequence.on_taints_set(node)
            }
            NodeRequest::CountPods => self.sequence.on_pods_counted(env.kernel.totals.requests),
            NodeRequest::PatchStatus(patch) => {
                let node = write_node(env, |node| patch.apply_to(node))?;
                self.sequence.on_status_patched(node, env.time.now)
            }
            NodeRequest::Readmit => {
                write_node(env, |node| node.status = node.published())?;
                NodeRequest::Done
            }
        };
        Ok(next)
    }
}

/// The Node's taints with the `desired` ones in place of those that are `claimed`.
fn merge_taints(
    node: &Node,
    desired: &BTreeSet<Taint>,
    claimed: &BTreeSet<Taint>,
) -> BTreeSet<Taint> {
    let unclaimed = &node.taints - claimed;
    &unclaimed | desired
}

/// Edits the Node, and returns the result. A change is logged, published and checked.
fn write_node(env: &mut Environment, edit: impl FnOnce(&mut Node)) -> Result<Node> {
    let before = env.cluster.node.clone();
    edit(&mut env.cluster.node);
    if env.cluster.node == before {
        return Ok(before);
    }

    let size = env.cluster.node.status.allocatable;
    let batch = env.cluster.batch_allocatable();
    let taints = &env.cluster.node.taints;
    env.time.log(format!(
        "the Node has {size}, batch {batch}, and {taints:?}"
    ));

    env.cluster.publish_node(env.time.now);
    env.checks.on_node_written(&env.time)?;
    Ok(env.cluster.node.clone())
}
