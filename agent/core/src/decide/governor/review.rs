//! The slow loop: from a snapshot to the node's size, its taints and an eviction.

use super::{decisions::Decisions, observed::ObservedTotals};
use crate::{
    decide::{
        balance::Balancer,
        input::{Permissions, Snapshot},
        pressure::{
            PressureRules,
            eviction::{EvictionOutcome, EvictionTracker},
            growth::GrowthTracker,
        },
        size::{Sizer, predict::Predictor},
        taints::{TaintRequest, Taints},
    },
    model::{Moment, Taint},
    policy::{EvictionCause, NodePolicy},
};

#[derive(Default)]
pub struct Reviewer {
    pub predictor: Predictor,
    pub observed_totals: ObservedTotals,
    pub(in crate::decide) sizer: Sizer,
    pub rules: PressureRules,
    pub evictions: EvictionTracker,
    pub growth: GrowthTracker,
    pub taints: Taints,
    pub balancer: Balancer,
}

impl Reviewer {
    pub fn review(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        permissions: Permissions,
    ) -> Decisions {
        let all = Taint::ALL
            .into_iter()
            .filter(|_| permissions.owns_all_taints);
        self.taints
            .claim(snapshot, all.chain(self.rules.taints(policy)));
        let mut events = Vec::new();
        let sizing = self.sizer.reconcile(
            snapshot,
            policy,
            permissions,
            &mut self.predictor,
            &mut events,
        );
        let mut out = Decisions {
            node: sizing.node,
            amplification: sizing.breakdown,
            events,
            ..Decisions::default()
        };
        self.judge(snapshot, policy, None, sizing.taint_requests, &mut out);
        self.observed_totals.step(snapshot, policy, &out);
        out
    }

    /// Adds the answer to sudden memory pressure to the last review's decisions.
    pub fn react(&mut self, snapshot: &Snapshot, policy: &NodePolicy, decisions: &mut Decisions) {
        self.judge(
            snapshot,
            policy,
            Some(Taint::MemoryPressure),
            Vec::new(),
            decisions,
        );
        self.observed_totals.count_evictions(decisions);
    }

    /// For an eviction that has happened: it starts the cooldown, and is expected to help.
    pub fn evicted(&mut self, cause: EvictionCause, at: Moment) {
        self.evictions.record(cause, EvictionOutcome::Evicted, at);
    }

    pub(super) fn judge(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        only: Option<Taint>,
        holds: Vec<TaintRequest>,
        out: &mut Decisions,
    ) {
        let mut notes = Vec::new();
        let pressure = self
            .rules
            .evaluate(snapshot, policy, only, &mut self.evictions, &mut notes);
        let mut calls = pressure.taint_requests;
        let mut order = pressure.order;
        if only.is_none() {
            let balance = self
                .balancer
                .evaluate(snapshot, policy, self.evictions.last_eviction());
            calls.extend(balance.taint_request);
            order = order.or(balance.order);
        }
        calls.extend(holds.into_iter().filter(|_| !snapshot.node.is_paused()));
        for taint in Taint::ALL
            .into_iter()
            .filter(|taint| only.is_none_or(|only| only == *taint))
        {
            self.taints
                .reconcile(taint, &calls, snapshot.now, &mut out.events);
        }
        out.events.append(&mut notes);
        (out.node.taints, out.observed_taints) = (self.taints.wanted(), self.taints.observed());
        out.eviction = order;
    }
}
