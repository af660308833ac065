//! Stops a rule whose evictions do not help, so that a false alarm costs three pods and not all.

use std::{collections::BTreeMap, time::Duration};

use crate::{model::Moment, policy::EvictionCause};

/// Evictions in a row that leave the signal no better.
pub(super) const STRIKES: u32 = 3;
pub(super) const HALT: Duration = Duration::from_secs(3600);
/// Under this share of its best so far, an excess has improved by more than noise.
const BETTER: f64 = 0.95;
/// A rule that has not called for an eviction in two cycles is relieved.
const RELIEVED: Duration = Duration::from_secs(12);

/// An unbroken run of calls for an eviction.
#[derive(Default)]
struct Episode {
    called_at: Moment,
    /// The least excess at which an eviction was ordered.
    best: Option<f64>,
    /// An eviction has been made, and not yet judged.
    evicted: bool,
    strikes: u32,
}

#[derive(Default)]
pub struct Futility {
    episodes: BTreeMap<EvictionCause, Episode>,
    /// Until when each rule is stopped.
    halts: BTreeMap<EvictionCause, Moment>,
}

impl Futility {
    /// Takes every call for an eviction, also one that must wait.
    pub fn called(&mut self, cause: EvictionCause, now: Moment) {
        let episode = self.episodes.entry(cause).or_default();
        if now.since(episode.called_at) > RELIEVED {
            *episode = Episode::default();
        }
        episode.called_at = now;
    }

    pub fn evicted(&mut self, cause: EvictionCause) {
        self.episodes.entry(cause).or_default().evicted = true;
    }

    /// Judges the last eviction just before the next, when it has had all its time to work.
    /// Says whether that stops the rule.
    pub fn judge(&mut self, cause: EvictionCause, excess: f64, now: Moment) -> bool {
        let episode = self.episodes.entry(cause).or_default();
        let has_evicted = std::mem::take(&mut episode.evicted);
        let Some(best) = episode.best else {
            episode.best = Some(excess);
            return false;
        };
        if !has_evicted {
            // The last order evicted nothing, so the first eviction is judged from here.
            if episode.strikes == 0 {
                episode.best = Some(excess);
            }
            return false;
        }
        if excess < BETTER * best {
            episode.best = Some(excess);
            episode.strikes = 0;
            return false;
        }

        episode.strikes += 1;
        let futile = episode.strikes >= STRIKES;
        if futile {
            self.halt(cause, now, Duration::ZERO);
        }
        futile
    }

    pub fn halt(&mut self, cause: EvictionCause, now: Moment, ago: Duration) {
        self.episodes.remove(&cause);
        self.halts.insert(cause, now + HALT.saturating_sub(ago));
    }

    pub fn halted(&self, now: Moment) -> impl Iterator<Item = EvictionCause> {
        self.halts
            .iter()
            .filter(move |(_, until)| now < **until)
            .map(|(cause, _)| *cause)
    }
}
