//! The way of an eviction order through the Governor: to the eviction budget, then to the API
//! server, and back as an outcome. The `EvictionLedger` holds the state between those steps.

use super::{
    Governor,
    driver::{Clock, Driver},
    mode::AgentMode,
};
use crate::{
    decide::{
        budget::{Grant, ReservationStep},
        pressure::eviction::{EvictionOrder, EvictionOutcome},
        reason::EventSubject,
    },
    model::Moment,
    policy::EvictionCause,
};

impl Governor {
    /// Carries an order out, once the cluster's eviction budget allows it.
    pub(super) fn dispatch_eviction(&mut self, order: EvictionOrder, driver: &mut dyn Driver) {
        let has_budget = self.view().is_some_and(|view| view.has_eviction_budget);
        let needs_reservation =
            has_budget && self.mode == AgentMode::Live && !order.cause.is_emergency();

        let now = driver.clock().now;
        match self.evictions.next_step(order, needs_reservation, now) {
            ReservationStep::Evict(order) => self.evict(order, driver),
            ReservationStep::Ask(order) => {
                if driver.request_reservation(order).is_err() {
                    self.on_grant(Grant::Nothing, driver);
                }
            }
            ReservationStep::Drop => {}
        }
    }

    fn evict(&mut self, order: EvictionOrder, driver: &mut dyn Driver) {
        let clock = driver.clock();
        let cause = order.cause;
        if cause.is_move() {
            self.end_move(clock.now);
        }

        if self.mode != AgentMode::Live {
            if let Some(event) = order.dry_run_event() {
                driver.emit(event, EventSubject::Node);
                self.reviewer.evictions.start_cooldown(cause, clock.now);
            }
            return;
        }

        // The eviction is saved as done until it has an outcome, in case the agent dies before.
        self.evictions.begin(cause, clock.wall);
        self.save_state(driver);
        if driver.request_eviction(order).is_err() {
            self.on_eviction_outcome(cause, EvictionOutcome::Rejected, clock);
        }
    }

    /// Takes the eviction budget's answer to [`Driver::request_reservation`].
    pub fn on_grant(&mut self, grant: Grant, driver: &mut dyn Driver) {
        let Clock { now, wall } = driver.clock();
        let effect = self.evictions.reservation.on_grant(grant, now, wall);

        if effect.move_denied {
            self.end_move(now);
        }
        if let Some(event) = effect.event {
            driver.emit(event, EventSubject::Node);
        }
    }

    /// Takes the result of [`Driver::request_eviction`].
    pub fn on_eviction_outcome(
        &mut self,
        cause: EvictionCause,
        outcome: EvictionOutcome,
        clock: Clock,
    ) {
        self.evictions.finish(cause, &outcome, clock.wall);
        self.reviewer.evictions.record(cause, outcome, clock.now);
    }

    /// Records that a move has been made or turned down. A *move* is an eviction that is meant to
    /// put a pod on another node, either to rebalance or because the pod starves.
    fn end_move(&mut self, now: Moment) {
        self.reviewer.balancer.moves.end_request(now);
        self.pods.start_starvation_cooldown(now);
    }

    /// Starts the cooldowns of an agent that finds its node released. The release has emptied the
    /// state folder, and the guards that the node keeps may have evicted a moment ago.
    pub(super) fn assume_recent_evictions(&mut self, now: Moment) {
        for cause in EvictionCause::PRESSURES {
            if !cause.is_emergency() {
                self.reviewer.evictions.start_cooldown(cause, now);
            }
        }
    }
}
