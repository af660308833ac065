//! Virtual time, chance, and what has happened lately.

use std::{collections::VecDeque, fmt, ops::RangeInclusive, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use plimsoll_core::{decide::Clock, model::Moment};

/// The node has been up this long when a run begins.
pub(crate) const START: Moment = Moment(Duration::from_secs(10_000));
const BOOTED: SignedDuration = SignedDuration::from_secs(1_800_000_000);
const KEPT: usize = 25;

pub(crate) struct Timeline {
    pub now: Moment,
    /// How far the wall clock has been set away from the true time.
    pub skew: SignedDuration,
    random: SmallRng,
    events: VecDeque<(Moment, String)>,
}

impl Timeline {
    pub(crate) fn new(seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self {
            now: START,
            skew: SignedDuration::ZERO,
            random,
            events: VecDeque::new(),
        }
    }

    pub(crate) fn clock(&self) -> Clock {
        let wall = Timestamp::UNIX_EPOCH + (BOOTED + self.skew) + self.now.0;
        Clock {
            now: self.now,
            wall,
        }
    }

    pub(crate) fn seconds_since(&self, earlier: Moment) -> f64 {
        self.now.since(earlier).as_secs_f64()
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<f64>) -> f64 {
        self.random.random_range(range)
    }

    /// A moment that is within this many seconds from now.
    pub(crate) fn later(&mut self, seconds: RangeInclusive<f64>) -> Moment {
        self.now + Duration::from_secs_f64(self.within(seconds))
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.random.random_range(0..count.max(1))
    }

    pub(crate) fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }

    pub(crate) fn log(&mut self, event: impl Into<String>) {
        self.events
            .drain(..(self.events.len() + 1).saturating_sub(KEPT));
        self.events.push_back((self.now, event.into()));
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|(at, event)| {
            writeln!(f, "{:>10.2} s  {event:.240}", at.since(START).as_secs_f64())
        })
    }
}
