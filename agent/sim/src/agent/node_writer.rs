//! A model of the agent's writes to its Node: first the taints, and then the status.

use std::time::Duration;

use anyhow::Result;
use plimsoll_core::{
    decide::{DesiredSize, NodeUpdate},
    model::{Moment, Resources, Taint},
};

use crate::environment::Environment;

/// After a rise the real writer waits for this long, so that kubelet sees the rise.
const KUBELET_LAG: Duration = Duration::from_secs(2);

/// Writes the Governor's latest update to the Node, one request at a time.
#[derive(Default)]
pub(super) struct SimNodeWriter {
    /// The update to write next. A newer one replaces it.
    pub queued: Option<Box<NodeUpdate>>,
    in_flight: Option<SentRequest>,
    last_rise: Moment,
}

struct SentRequest {
    arrives_at: Moment,
    step: WriteStep,
    update: Box<NodeUpdate>,
}

enum WriteStep {
    Taints,
    Status { had_load_taint: bool },
}

impl SimNodeWriter {
    pub(super) fn next_arrival(&self) -> Option<Moment> {
        self.in_flight.as_ref().map(|sent| sent.arrives_at)
    }

    /// Carries out a request that has arrived, and begins the next write once the last has ended.
    pub(super) fn step(&mut self, env: &mut Environment) -> Result<()> {
        if let Some(sent) = self
            .in_flight
            .take_if(|sent| sent.arrives_at <= env.time.now)
            && !env.cluster.request_fails(&mut env.time)
        {
            let before = env.cluster.node.clone();
            self.carry_out(sent, env);
            if env.cluster.node != before {
                publish_change(env)?;
            }
        }

        if self.in_flight.is_none()
            && let Some(update) = self.queued.take()
            && changes_node(&update)
        {
            let arrives_at = env.cluster.request_arrival(&mut env.time);
            self.in_flight = Some(SentRequest {
                arrives_at: arrives_at.max(self.last_rise + KUBELET_LAG),
                step: WriteStep::Taints,
                update,
            });
        }
        Ok(())
    }

    fn carry_out(&mut self, sent: SentRequest, env: &mut Environment) {
        let update = sent.update;
        let batch_before = env.cluster.batch_allocatable();
        let node = &mut env.cluster.node;

        match sent.step {
            WriteStep::Taints => {
                let had_load_taint = node.taints.contains(&Taint::Load);
                node.taints = &(&node.taints - &update.claimed) | &update.intent.taints;
                self.in_flight = Some(SentRequest {
                    arrives_at: env.cluster.request_arrival(&mut env.time),
                    step: WriteStep::Status { had_load_taint },
                    update,
                });
            }
            WriteStep::Status { had_load_taint } => {
                let before = node.published().allocatable;
                let requests = if update.intent.cuts(node) {
                    env.kernel.totals.requests.min(before)
                } else {
                    Resources::default()
                };
                let safe = update.intent.safe_for(node, had_load_taint, requests);
                env.cluster.write_status(&safe);

                let rose = !env.cluster.node.status.allocatable.fits_within(before);
                if rose || env.cluster.batch_allocatable() != batch_before {
                    self.last_rise = env.time.now;
                }
            }
        }
    }
}

/// Logs, publishes and checks a change that the agent has made to the Node.
fn publish_change(env: &mut Environment) -> Result<()> {
    let size = env.cluster.node.status.allocatable;
    let batch = env.cluster.batch_allocatable();
    let taints = &env.cluster.node.taints;
    env.time.log(format!(
        "the Node has {size}, batch {batch}, and {taints:?}"
    ));

    env.cluster.publish_node(env.time.now);
    env.checks.on_node_written(&env.time)
}

fn changes_node(update: &NodeUpdate) -> bool {
    let NodeUpdate {
        node,
        intent: desired,
        claimed,
    } = update;
    &node.taints & claimed != desired.taints
        || node.batch != desired.batch
        || node.has_static_cpu_manager() != desired.static_cpu_manager
        || desired.size != DesiredSize::Keep
}
