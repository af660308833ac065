//! Balance: each node says how hot it is, and the controller picks moves from what they say.

pub(crate) mod heat;
pub(crate) mod moves;
pub(crate) mod rebalancer;
mod steering;

use self::{heat::Heat, moves::Moves, steering::Steering};
use super::{
    pressure::{eviction::EvictionOrder, rule::Facts},
    taints::Call,
};
use crate::{
    model::{Moment, Taint},
    policy::NodePolicy,
};

/// One node's part in it.
#[derive(Default)]
pub struct Balancer {
    steering: Steering,
    pub(super) moves: Moves,
    /// Absent with no policy, with no reading, and while the node is paused.
    pub(super) heat: Option<Heat>,
}

impl Balancer {
    /// Call it once a cycle.
    pub(super) fn step(
        &mut self,
        (facts, policy): (&Facts, &NodePolicy),

        last_eviction: Option<Moment>,
    ) -> (Option<Call>, Option<EvictionOrder>) {
        let balance = policy.balance.as_ref();
        let Some(balance) = balance.filter(|_| !facts.snapshot.node.is_paused()) else {
            *self = Self::default();
            return (None, None);
        };
        self.heat = self.steering.step(facts, balance);
        let order = self
            .moves
            .step((facts, policy), balance, self.heat.as_mut(), last_eviction);
        let (source, observe) = (Some(balance.source.clone()), balance.observe);
        let call = |reason| Call {
            taint: Taint::Busy,
            reason,
            source,
            observe,
        };
        (self.steering.busy.clone().map(call), order)
    }
}
