//! The slow loop: from a snapshot to the node's size, its taints and an eviction.

use super::{decisions::Decisions, observed::ObservedTotals};
use crate::{
    decide::{
        balance::Balancer,
        input::{Permissions, Snapshot},
        pressure::{
            PressureRules,
            eviction::{EvictionOutcome, Evictions},
            growth::GrowthTracker,
            rule::Facts,
        },
        size::{Sizer, predict::Predictor},
        taints::{Call, Taints},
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
    pub evictions: Evictions,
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
        let mut notes = Vec::new();
        let (node, amplification, holds) = self.sizer.step(
            snapshot,
            policy,
            permissions,
            &mut self.predictor,
            &mut notes,
        );
        let mut out = Decisions {
            node,
            amplification,
            notes,
            ..Decisions::default()
        };
        self.judge(snapshot, policy, None, holds, &mut out);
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
        holds: Vec<Call>,
        out: &mut Decisions,
    ) {
        let throttled = snapshot.best_effort_is_held_back;
        let facts = Facts {
            snapshot,
            throttled,
            load: snapshot.load(),
        };
        let mut notes = Vec::new();
        let (mut calls, mut order) =
            self.rules
                .judge((&facts, policy), only, &mut self.evictions, &mut notes);
        if only.is_none() {
            let last = self.evictions.last();
            let (busy, to_move) = self.balancer.step((&facts, policy), last);
            calls.extend(busy);
            order = order.or(to_move);
        }
        calls.extend(holds.into_iter().filter(|_| !snapshot.node.is_paused()));
        for taint in Taint::ALL
            .into_iter()
            .filter(|taint| only.is_none_or(|only| only == *taint))
        {
            self.taints
                .settle(taint, &calls, snapshot.now, &mut out.notes);
        }
        out.notes.append(&mut notes);
        (out.node.taints, out.observed_taints) =
            (self.taints.raised(false), self.taints.raised(true));
        out.eviction = order;
    }
}
