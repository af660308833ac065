//! The review, which turns a snapshot of a node into its size, its taints and an eviction.
//!
//! This is the slow loop, which runs once a cycle. It takes no readings and carries nothing out, so
//! the offline tools and most tests run it without a Governor.

use super::{decisions::Decisions, observed::ObservedTotals, saved_state::SavedState};
use crate::{
    decide::{
        autoscaled_taint::{AutoscaledTaint, PressureSummary},
        balance::Balancer,
        input::{Permissions, Snapshot},
        pressure::{
            PressureRules,
            eviction::{EvictionOutcome, EvictionTracker},
            growth::GrowthTracker,
        },
        reason::Event,
        size::{Sizer, history::History, predict::Predictor},
        taints::{TaintRequest, Taints},
    },
    model::{Moment, NodeSample, Taint},
    policy::{EvictionCause, NodePolicy},
};

/// The state that each review hands to the next.
#[derive(Default)]
pub struct Reviewer {
    pub(in crate::decide) predictor: Predictor,
    pub(in crate::decide) sizer: Sizer,
    pub(in crate::decide) rules: PressureRules,
    pub(in crate::decide) evictions: EvictionTracker,
    pub(in crate::decide) growth: GrowthTracker,
    pub(in crate::decide) balancer: Balancer,
    pub(in crate::decide) autoscaled_taint: AutoscaledTaint,
    pub(in crate::decide) taints: Taints,
    pub(in crate::decide) observed_totals: ObservedTotals,
}

impl Reviewer {
    /// Carries on from an earlier run's history, taints and observed totals.
    pub(super) fn resuming(saved: &SavedState, history: History) -> Self {
        let rules = PressureRules::default();
        let own_taints = match &saved.taints {
            Some(taints) => taints.clone(),
            None => rules.taints(&saved.policy).collect(),
        };

        Self {
            predictor: Predictor::new(history),
            rules,
            taints: Taints::resuming(own_taints),
            observed_totals: saved.observed_totals,
            ..Self::default()
        }
    }

    /// Decides everything for one cycle.
    pub fn review(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        permissions: Permissions,
    ) -> Decisions {
        // Other projects use some of the same keys, so the agent clears only the taints it claims.
        if permissions.owns_all_taints {
            self.taints.claim(snapshot, Taint::ALL.into_iter());
        } else {
            self.taints.claim(snapshot, self.rules.taints(policy));
        }

        let mut events = Vec::new();
        let sizing = self.sizer.reconcile(
            snapshot,
            policy,
            permissions,
            &mut self.predictor,
            &mut events,
        );
        let mut decisions = Decisions {
            node: sizing.node,
            amplification: sizing.breakdown,
            events,
            ..Decisions::default()
        };

        self.evaluate_all_rules(snapshot, policy, sizing.taint_requests, &mut decisions);
        self.observed_totals.add_cycle(snapshot, policy, &decisions);
        decisions
    }

    /// The node's load as of the last review, for its pool's history.
    pub fn pool_sample(&self) -> Option<NodeSample> {
        self.sizer.pool_sample()
    }

    /// Updates the last review's decisions with the answer to sudden memory pressure.
    pub(in crate::decide) fn react_to_memory_pressure(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        decisions: &mut Decisions,
    ) {
        let taint = Taint::MemoryPressure;

        let mut rule_events = Vec::new();
        let outcome = self.rules.evaluate(
            snapshot,
            policy,
            Some(taint),
            &mut self.evictions,
            &mut rule_events,
        );
        decisions.eviction = outcome.order;

        let requests = &outcome.taint_requests;
        self.reconcile_taints(&[taint], requests, rule_events, snapshot.now, decisions);
        self.observed_totals.add_evictions(decisions);
    }

    /// Records an eviction that has happened. It starts the cooldown, and is expected to help.
    pub fn record_eviction(&mut self, cause: EvictionCause, at: Moment) {
        self.evictions.record(cause, EvictionOutcome::Evicted, at);
    }

    /// Evaluates the pressure rules and the balancer, and sets the taints and the eviction in
    /// `decisions`. `resize_requests` are the taints that a change of the node's size needs.
    pub(super) fn evaluate_all_rules(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        resize_requests: Vec<TaintRequest>,
        decisions: &mut Decisions,
    ) {
        let mut rule_events = Vec::new();
        let pressure = self.rules.evaluate(
            snapshot,
            policy,
            None,
            &mut self.evictions,
            &mut rule_events,
        );
        let last_eviction_age = self.evictions.last_eviction_age(snapshot.now);
        let balance = self.balancer.evaluate(snapshot, policy, last_eviction_age);

        // Relieving pressure comes before rebalancing.
        decisions.eviction = pressure.order.or(balance.order);

        let mut requests = pressure.taint_requests;
        let summary = PressureSummary {
            is_tainted: requests.iter().any(|request| !request.observe),
            order: decisions.eviction.as_ref(),
            last_eviction_age,
        };
        let breakdown = decisions.amplification.as_ref();
        if let Some(request) = self
            .autoscaled_taint
            .evaluate(snapshot, policy, breakdown, &summary)
        {
            requests.push(request);
        }
        if let Some(request) = balance.taint_request {
            requests.push(request);
        }
        if !snapshot.node.is_paused() {
            requests.extend(resize_requests);
        }
        self.reconcile_taints(&Taint::ALL, &requests, rule_events, snapshot.now, decisions);
    }

    /// Sets or clears each of `taints`. The events for those go ahead of `rule_events`.
    fn reconcile_taints(
        &mut self,
        taints: &[Taint],
        requests: &[TaintRequest],
        rule_events: Vec<Event>,
        now: Moment,
        decisions: &mut Decisions,
    ) {
        for &taint in taints {
            self.taints
                .reconcile(taint, requests, now, &mut decisions.events);
        }
        decisions.events.extend(rule_events);

        decisions.node.taints = self.taints.wanted();
        decisions.observed_taints = self.taints.observed();
    }
}
