//! A world's virtual clock, its random numbers, and the log of its latest events.
//!
//! A world draws from one generator, so adding or moving a draw changes what every seed does.

use std::{collections::VecDeque, fmt, ops::RangeInclusive, time::Duration};

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::{decide::Clock, model::Moment};
use rand::{Rng, SeedableRng, rngs::SmallRng};

/// The node has been up this long when a run begins.
pub(crate) const START: Moment = Moment(Duration::from_secs(10_000));
/// When the node booted, counted from the Unix epoch.
const BOOT_TIME: SignedDuration = SignedDuration::from_secs(1_800_000_000);
const MAX_LOG_ENTRIES: usize = 25;

/// The clock, random generator and log of one world. `Display` prints the log.
pub(crate) struct Timeline {
    pub now: Moment,
    /// How far the node's wall clock has been set away from the true time.
    pub clock_skew: SignedDuration,
    rng: SmallRng,
    log: VecDeque<LogEntry>,
}

struct LogEntry {
    at: Moment,
    text: String,
}

impl Timeline {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            now: START,
            clock_skew: SignedDuration::ZERO,
            rng: SmallRng::seed_from_u64(seed),
            log: VecDeque::new(),
        }
    }

    /// The time as the node's clocks show it.
    pub(crate) fn clock(&self) -> Clock {
        Clock {
            now: self.now,
            wall: self.true_wall_time() + self.clock_skew,
        }
    }

    /// The time of day by a clock that is right.
    pub(crate) fn true_wall_time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + BOOT_TIME + self.now.0
    }

    pub(crate) fn seconds_since(&self, earlier: Moment) -> f64 {
        self.now.since(earlier).as_secs_f64()
    }

    /// Returns true with this probability.
    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub(crate) fn random_in(&mut self, range: RangeInclusive<f64>) -> f64 {
        self.rng.random_range(range)
    }

    /// Draws a moment that is this many seconds from now.
    pub(crate) fn random_moment_in(&mut self, seconds: RangeInclusive<f64>) -> Moment {
        self.now + Duration::from_secs_f64(self.random_in(seconds))
    }

    /// Draws a number below `count`, or zero if `count` is zero.
    pub(crate) fn random_index(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count.max(1))
    }

    pub(crate) fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random_index(N)]
    }

    pub(crate) fn log(&mut self, text: impl Into<String>) {
        if self.log.len() == MAX_LOG_ENTRIES {
            self.log.pop_front();
        }
        self.log.push_back(LogEntry {
            at: self.now,
            text: text.into(),
        });
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for LogEntry { at, text } in &self.log {
            let seconds = at.since(START).as_secs_f64();
            writeln!(f, "{seconds:>10.2} s  {text:.240}")?;
        }
        Ok(())
    }
}
