//! The step of a turn that runs a review: it takes the readings, has the `Reviewer` decide, and
//! passes the result to the driver.

use super::{
    Governor,
    decisions::Decisions,
    driver::{Action, Driver, NodeUpdate},
    snapshot::{self, ReviewKind},
};
use crate::decide::{input::Snapshot, reason::EventSubject};

impl Governor {
    /// Decides the node's size, its taints and an eviction, and has the driver carry them out.
    pub(super) fn review(&mut self, kind: ReviewKind, driver: &mut dyn Driver) {
        let Some(mut snapshot) = self.take_snapshot(kind, driver) else {
            return;
        };
        if kind == ReviewKind::EndOfCycle {
            self.pods
                .observe_cycle(&snapshot, &self.policy, &self.reviewer.taints, driver);
        }

        let clock = driver.clock();
        self.reviewer.growth.annotate(&mut snapshot.pods, clock.now);
        let mut decisions = self.decide(kind, &snapshot);
        self.evictions
            .track_halted_rules(&self.reviewer.evictions, clock);
        for event in decisions.events.drain(..) {
            driver.emit(event, EventSubject::Node);
        }

        // A pod that starves is evicted only while no rule wants another to go.
        let mut order = decisions.eviction.take();
        if order.is_none() && kind == ReviewKind::EndOfCycle && !snapshot.node.is_paused() {
            order = self.pods.order_for_starvation(&self.policy, driver);
        }
        if let Some(order) = order {
            self.dispatch_eviction(order, driver);
        }

        let policy = self.policy.effective();
        self.pods.warn_batch_pods(&snapshot, policy, driver);

        if policy.lock_held_by_other {
            driver.perform(Action::CancelNodeUpdate);
        } else {
            driver.perform(Action::UpdateNode(Box::new(NodeUpdate {
                node: snapshot.node,
                intent: decisions.node.clone(),
                claimed: self.reviewer.taints.claimed().clone(),
            })));
        }
        self.last_decisions = Some(decisions);

        if self.saver.checkpoint_is_due(clock.now) {
            self.saver.checkpoint(&self.reviewer, policy, driver);
        }
    }

    /// Takes the readings for a review. Returns `None` while the node's pods are unknown.
    fn take_snapshot(&mut self, kind: ReviewKind, driver: &mut dyn Driver) -> Option<Snapshot> {
        let mut snapshot = snapshot::read_node(
            kind,
            &self.policy,
            &self.reviewer,
            &mut self.sampler,
            driver,
        )?;
        snapshot.best_effort_is_held_back = self.leaves_best_effort_out_of_load();

        let rules = &self.policy.effective().rules;
        snapshot::read_pods(&mut snapshot, rules, &self.reviewer, driver.sensors());
        Some(snapshot)
    }

    fn decide(&mut self, kind: ReviewKind, snapshot: &Snapshot) -> Decisions {
        let policy = self.policy.effective();

        if kind == ReviewKind::MemoryAlarm
            && let Some(mut decisions) = self.last_decisions.take()
        {
            self.reviewer
                .react_to_memory_pressure(snapshot, &policy.rules, &mut decisions);
            return decisions;
        }
        self.reviewer
            .review(snapshot, &policy.rules, policy.permissions)
    }
}
