//! The slack that bursts earn: just enough to sit out the next one.
//!
//! A step cannot be told from a burst until it has outlasted one, so any more delays a real cut.

use std::time::Duration;

use crate::model::{Millicores, Moment};

/// The slack is kept this long at first, and ever longer while bursts keep coming back.
const SHORTEST_HOLD: Duration = Duration::from_secs(10);
const LONGEST_HOLD: Duration = Duration::from_secs(160);
/// How it grows with each burst that it was too small for. Uneven bursts soon double it.
const GROWTH: [f64; 3] = [1.2, 1.5, 2.0];

#[derive(Clone, Copy, Default)]
pub(super) struct Patience {
    /// Of the burst that it allows for.
    runtime: Duration,
    length: Duration,
    /// The demand between bursts.
    calm: Millicores,
    since: Moment,
    hold: Duration,
    misses: usize,
}

/// A rise that did not last.
pub(super) struct Burst {
    /// The estimate before it, and its own rate.
    pub before: Millicores,
    pub height: Millicores,
    /// The time from its start until now, and the mean of that.
    pub age: Duration,
    pub mean: Millicores,
    /// What may have gone by before its start was seen, and a margin.
    pub unseen: Duration,
}

impl Patience {
    /// Above a band that ends at `high`. Once the hold is over, it halves in each such time.
    pub(crate) fn slack(&self, now: Moment, high: Millicores) -> Duration {
        let halvings = now
            .since(self.since)
            .div_duration_f64(self.hold.max(SHORTEST_HOLD))
            - 1.0;
        self.runtime
            .saturating_sub(self.length.mul_f64(high.cores()))
            .mul_f64(0.5f64.powf(halvings.max(0.0)))
    }

    pub(crate) fn earn(&mut self, now: Moment, burst: &Burst, high: Millicores, most: Duration) {
        let (passed, old) = (now.since(self.since), *self);
        let (is_held, recurs) = (passed < old.hold, passed < 2 * old.hold);
        let calm = if recurs {
            old.calm.min(burst.before)
        } else {
            burst.before
        };
        let share = (burst.mean - calm).cores() / (burst.height - calm).cores().max(0.001);
        let length = burst.age.mul_f64(share.min(1.0)) + burst.unseen;
        let (under, misses) = (
            length.mul_f64(high.cores()),
            if is_held { old.misses + 1 } else { 0 },
        );
        let growth = misses
            .checked_sub(1)
            .map_or(1.0, |before| GROWTH[before.min(GROWTH.len() - 1)]);
        let earlier = old
            .slack(if recurs { old.since } else { now }, high)
            .mul_f64(growth);
        *self = Self {
            runtime: length
                .mul_f64(burst.height.cores())
                .max(earlier + under)
                .min(most + under),
            hold: if recurs {
                (2 * old.hold).min(LONGEST_HOLD)
            } else {
                SHORTEST_HOLD
            },
            since: now,
            length,
            calm,
            misses,
        };
    }
}
