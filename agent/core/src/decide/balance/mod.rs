//! Balances load between nodes, under a `BalancePolicy`.
//!
//! *Steering* puts a soft taint on a node whose load is above the policy's threshold, so that new
//! pods prefer other nodes. *Rebalancing* moves a pod off a node that stays there. Each agent reports
//! its [`NodeLoad`], the controller's [`rebalancer::Rebalancer`] picks a pod from those reports and
//! annotates its Node, and the agent then evicts it.

pub(crate) mod load;
pub(crate) mod moves;
pub(crate) mod rebalancer;
mod steering;

use std::time::Duration;

use self::{load::NodeLoad, moves::MoveTracker, steering::Steering};
use super::{
    input::Snapshot,
    pressure::eviction::EvictionOrder,
    taints::{TaintReason, TaintRequest},
};
use crate::{model::Taint, policy::NodePolicy};

/// What balancing asks for in one cycle.
#[derive(Default)]
pub(super) struct BalanceOutcome {
    pub(super) taint_request: Option<TaintRequest>,
    pub(super) order: Option<EvictionOrder>,
}

/// One node's part in balancing.
#[derive(Default)]
pub(super) struct Balancer {
    steering: Steering,
    pub(super) moves: MoveTracker,
    /// The report for the controller. There is none without a policy or a reading, or while paused.
    pub(super) load: Option<NodeLoad>,
}

impl Balancer {
    /// Runs one cycle. `last_eviction_age` is the time since the node last evicted, for any cause.
    pub(super) fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        last_eviction_age: Option<Duration>,
    ) -> BalanceOutcome {
        let balance = match &policy.balance {
            Some(balance) if !snapshot.node.is_paused() => balance,
            Some(_) | None => {
                *self = Self::default();
                return BalanceOutcome::default();
            }
        };

        self.load = self.steering.evaluate(snapshot, balance);
        let taint_request = self.steering.busy_reason().map(|reason| TaintRequest {
            taint: Taint::Busy,
            reason: TaintReason::Pressure(reason.clone()),
            source: Some(balance.source.clone()),
            observe: balance.observe,
        });

        let load = self.load.as_mut();
        let order = self
            .moves
            .evaluate(snapshot, policy, balance, load, last_eviction_age);

        BalanceOutcome {
            taint_request,
            order,
        }
    }
}
