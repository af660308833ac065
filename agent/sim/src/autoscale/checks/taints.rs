//! Checks the taints that resizes need, and those that follow an eviction.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::model::{Moment, Resources, Taint};

use crate::{
    autoscale::{plimsoll::Plimsoll, pool::SimPool},
    autoscalers::{ModelNode, ModelPod, NodeId, NodePhase},
};

/// A taint that lasts no longer than this was for a resize. One for load lasts minutes.
const MAX_RESIZE_TAINT: Duration = Duration::from_secs(25);
const HOLD_AFTER_EVICTION: Duration = Duration::from_hours(1);

/// The load taint of one node.
struct LoadTaint {
    since: Moment,
    /// The node's requests with all Pending pods, when a node was ordered for those.
    requests_at_order: Option<Resources>,
}

#[derive(Default)]
pub(super) struct TaintChecks {
    present: BTreeMap<NodeId, LoadTaint>,
    /// When each of the latest resize taints ended.
    resize_ends: Vec<Moment>,
    evicted_at: BTreeMap<NodeId, Moment>,
    /// How many nodes have been ordered, and how many of them only because of a resize's taint.
    pub(super) orders: usize,
    pub(super) needless_orders: usize,
}

impl TaintChecks {
    pub(super) fn check(&mut self, pool: &SimPool, plimsoll: &Plimsoll) -> Result<()> {
        let now = pool.clock.now;
        self.check_evictions(pool, plimsoll)?;

        let is_new =
            |node: &&ModelNode| node.phase == NodePhase::Ordered && node.phase_since == now;
        let new_orders = pool.cluster.nodes().filter(is_new).count();
        let has_ordered = new_orders > 0;
        self.orders += new_orders;

        for (id, agent) in &plimsoll.agents {
            if agent.node().taints.contains(&Taint::Load) {
                let taint = self.present.entry(*id).or_insert(LoadTaint {
                    since: now,
                    requests_at_order: None,
                });
                if has_ordered && taint.requests_at_order.is_none() {
                    taint.requests_at_order = requests_with_pending_pods(pool, *id);
                }
            } else if let Some(taint) = self.present.remove(id)
                && now.since(taint.since) <= MAX_RESIZE_TAINT
                && !plimsoll.is_released
                && agent.is_running(now)
            {
                // Pods that do not fit the size after a cut needed their node.
                let allocatable = agent.node().status.allocatable;
                if taint
                    .requests_at_order
                    .is_some_and(|requests| requests.fits_within(allocatable))
                {
                    self.needless_orders += 1;
                }

                // The turns are equal only among the nodes that the controller has divided.
                if plimsoll.controller_runs && !agent.is_new(now) {
                    self.count_resize(&taint, now, plimsoll.agents.len())?;
                }
            }
        }
        Ok(())
    }

    /// At most a tenth of the pool is tainted for a resize at once.
    fn count_resize(&mut self, taint: &LoadTaint, now: Moment, nodes: usize) -> Result<()> {
        self.resize_ends.retain(|end| *end > taint.since);
        self.resize_ends.push(now);

        // Nodes that come and go change the turns, and the size of a tenth.
        let allowed = nodes.div_ceil(10) + 2;
        let resizing = self.resize_ends.len();
        ensure!(
            resizing <= allowed,
            "{resizing} of {nodes} nodes are tainted for a resize at once"
        );
        Ok(())
    }

    /// No pod is evicted twice in an hour, and none lands on a node that has just evicted one.
    fn check_evictions(&mut self, pool: &SimPool, plimsoll: &Plimsoll) -> Result<()> {
        let now = pool.clock.now;
        let is_recent = |time: &Moment| now.since(*time) < HOLD_AFTER_EVICTION;

        for eviction in &plimsoll.evictions {
            self.evicted_at.insert(eviction.node, now);
            ensure!(
                !eviction.previous.as_ref().is_some_and(is_recent),
                "Plimsoll evicts a pod for the second time in an hour"
            );
        }

        for binding in &pool.bindings {
            ensure!(
                plimsoll.is_released || !self.evicted_at.get(&binding.node).is_some_and(is_recent),
                "a pod is placed on {}, which has evicted one within the hour",
                binding.node
            );
        }
        Ok(())
    }
}

/// The node's requests together with those of all Pending pods, if those may run in its zone.
fn requests_with_pending_pods(pool: &SimPool, id: NodeId) -> Option<Resources> {
    let pending = &pool.cluster.pending;
    let node = pool.cluster.node(id).filter(|node| node.is_in_service())?;
    if pending.is_empty() || pending.iter().any(|pod| pod.zone != node.zone) {
        return None;
    }

    let of_pending: Resources = pending.iter().map(ModelPod::requests).sum();
    Some(node.requests() + of_pending)
}
