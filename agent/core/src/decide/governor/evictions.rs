//! Follows each eviction from its order to its outcome.
//!
//! The pressure rules time their cooldowns by the monotonic clock. This module keeps the same times
//! by the wall clock, so that they can be saved and outlast a restart.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{driver::Clock, saved_state::SavedState};
use crate::{
    decide::{
        budget::{ReservationState, ReservationStep, Waiting},
        pressure::eviction::{EvictionOrder, EvictionOutcome, EvictionTracker},
    },
    model::Moment,
    policy::EvictionCause,
};

/// A time by the wall clock for each cause of eviction.
type TimeByCause = BTreeMap<EvictionCause, Timestamp>;

/// The evictions that are under way, and those that have happened.
pub(super) struct EvictionLedger {
    /// The node's request to the cluster's eviction budget.
    pub(super) reservation: ReservationState,
    /// When each order that has no outcome yet was given.
    pending: TimeByCause,
    /// When the last eviction that may have taken effect ended.
    finished: TimeByCause,
    /// When each rule's circuit breaker opened, because its evictions did not help.
    halted_since: TimeByCause,
}

impl EvictionLedger {
    /// Carries on from an earlier run, and restores its cooldowns and open circuit breakers in
    /// `tracker`.
    pub(super) fn resuming(
        saved: &SavedState,
        clock: Clock,
        tracker: &mut EvictionTracker,
    ) -> Self {
        let finished = no_later_than(&saved.evicted, clock.wall);
        let halted_since = no_later_than(&saved.halted, clock.wall);

        let age = |time: Timestamp| -> Duration {
            let age = clock.wall.duration_since(time);
            age.try_into().unwrap_or_default()
        };
        for (&cause, &time) in &finished {
            tracker.resume_cooldown(cause, clock.now, age(time));
        }
        for (&cause, &time) in &halted_since {
            tracker.circuit_breaker.open(cause, clock.now, age(time));
        }

        Self {
            reservation: ReservationState::default(),
            pending: TimeByCause::new(),
            finished,
            halted_since,
        }
    }

    /// Decides whether an order goes out now, needs the budget's permission first, or is dropped.
    /// A rule repeats a dropped order for as long as the pressure lasts.
    pub(super) fn next_step(
        &mut self,
        order: EvictionOrder,
        needs_reservation: bool,
        now: Moment,
    ) -> ReservationStep {
        // An emergency waits only for its own earlier order, and any other order for all of them.
        let must_wait = if order.cause.is_emergency() {
            self.pending.contains_key(&order.cause)
        } else {
            !self.pending.is_empty()
        };

        if must_wait {
            ReservationStep::Drop
        } else if needs_reservation {
            self.reservation.on_order(order, now)
        } else {
            ReservationStep::Evict(order)
        }
    }

    /// Records that an order has gone out.
    pub(super) fn begin(&mut self, cause: EvictionCause, now: Timestamp) {
        self.pending.insert(cause, now);
    }

    /// Records an order's outcome.
    pub(super) fn finish(
        &mut self,
        cause: EvictionCause,
        outcome: &EvictionOutcome,
        now: Timestamp,
    ) {
        self.pending.remove(&cause);
        if *outcome != EvictionOutcome::Rejected {
            self.finished.insert(cause, now);
        }
    }

    /// Dates the circuit breakers that have just opened, and forgets those that have closed.
    pub(super) fn track_halted_rules(&mut self, tracker: &EvictionTracker, clock: Clock) {
        let mut halted_since = TimeByCause::new();
        for cause in tracker.circuit_breaker.open_causes(clock.now) {
            let since = self.halted_since.get(&cause).copied();
            halted_since.insert(cause, since.unwrap_or(clock.wall));
        }
        self.halted_since = halted_since;
    }

    pub(super) fn halted_since(&self) -> &TimeByCause {
        &self.halted_since
    }

    /// Returns the time of the last eviction for each cause. A pending order counts as one.
    pub(super) fn last_evictions(&self) -> TimeByCause {
        let mut times = self.finished.clone();
        times.extend(&self.pending);
        times
    }

    /// Returns the eviction that waits for the budget, if there is one.
    pub(super) fn waiting(&self, now: Moment) -> Option<Waiting> {
        self.reservation.waiting(now).cloned()
    }
}

/// Moves times in the future back to `now`. A time that a wrong clock put there would start its
/// wait anew at every restart.
fn no_later_than(times: &TimeByCause, now: Timestamp) -> TimeByCause {
    times
        .iter()
        .map(|(&cause, &time)| (cause, time.min(now)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eviction_from_before_a_reboot_keeps_its_age() {
        let two_days = Duration::from_hours(48);
        let just_booted = Clock {
            now: Moment(Duration::from_secs(20)),
            wall: Timestamp::UNIX_EPOCH + two_days,
        };
        let saved = SavedState {
            evicted: [(EvictionCause::Watermark, Timestamp::UNIX_EPOCH)].into(),
            ..SavedState::default()
        };
        let mut tracker = EvictionTracker::default();

        EvictionLedger::resuming(&saved, just_booted, &mut tracker);

        assert_eq!(tracker.last_eviction_age(just_booted.now), Some(two_days));
    }
}
