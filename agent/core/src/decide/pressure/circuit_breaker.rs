//! Stops a rule whose evictions do not help, so that a false alarm costs three pods and not all.

use std::{collections::BTreeMap, mem, time::Duration};

use crate::{model::Moment, policy::EvictionCause};

/// The breaker opens after this many evictions in a row that leave the rule's signal no better.
pub(super) const MAX_FAILURES: u32 = 3;
/// How long an open breaker keeps its rule from evicting.
pub(super) const OPEN_DURATION: Duration = Duration::from_secs(3600);
/// An excess under this share of the lowest so far has improved by more than noise.
const IMPROVEMENT: f64 = 0.95;
/// An episode ends when its rule has requested no eviction for this long, which is two cycles.
const EPISODE_TIMEOUT: Duration = Duration::from_secs(12);

/// An unbroken run of one rule's requests for an eviction.
#[derive(Default)]
struct Episode {
    last_request: Moment,
    /// The lowest excess at which an eviction was ordered.
    lowest_excess: Option<f64>,
    /// A pod has been evicted, and the effect of that has not been checked yet.
    has_unchecked_eviction: bool,
    failures: u32,
}

/// One circuit breaker for each cause of eviction.
#[derive(Default)]
pub(crate) struct EvictionCircuitBreaker {
    episodes: BTreeMap<EvictionCause, Episode>,
    open_until: BTreeMap<EvictionCause, Moment>,
}

impl EvictionCircuitBreaker {
    /// Records a request for an eviction. Call it for every one, also for one that must wait.
    pub(super) fn record_request(&mut self, cause: EvictionCause, now: Moment) {
        let episode = self.episodes.entry(cause).or_default();
        if now.since(episode.last_request) > EPISODE_TIMEOUT {
            *episode = Episode::default();
        }
        episode.last_request = now;
    }

    /// Records that a pod has really been evicted.
    pub(super) fn record_eviction(&mut self, cause: EvictionCause) {
        let episode = self.episodes.entry(cause).or_default();
        episode.has_unchecked_eviction = true;
    }

    /// Checks whether the last eviction helped, and returns whether that opens the breaker.
    ///
    /// Call it just before the next eviction, when the last has had all its time to work.
    pub(super) fn trips(&mut self, cause: EvictionCause, excess: f64, now: Moment) -> bool {
        let episode = self.episodes.entry(cause).or_default();
        let has_evicted = mem::take(&mut episode.has_unchecked_eviction);

        let Some(lowest_excess) = episode.lowest_excess else {
            episode.lowest_excess = Some(excess);
            return false;
        };
        if !has_evicted {
            // The last order evicted nothing, so the first eviction is measured from here.
            if episode.failures == 0 {
                episode.lowest_excess = Some(excess);
            }
            return false;
        }
        if excess < IMPROVEMENT * lowest_excess {
            episode.lowest_excess = Some(excess);
            episode.failures = 0;
            return false;
        }

        episode.failures += 1;
        if episode.failures < MAX_FAILURES {
            return false;
        }
        self.open(cause, now, Duration::ZERO);
        true
    }

    /// Opens the breaker as if that had happened the time `elapsed` ago, as before a restart.
    pub(crate) fn open(&mut self, cause: EvictionCause, now: Moment, elapsed: Duration) {
        self.episodes.remove(&cause);
        let remaining = OPEN_DURATION.saturating_sub(elapsed);
        self.open_until.insert(cause, now + remaining);
    }

    pub(super) fn is_open(&self, cause: EvictionCause, now: Moment) -> bool {
        self.open_until.get(&cause).is_some_and(|end| now < *end)
    }

    /// The causes for which no pod may be evicted now.
    pub(crate) fn open_causes(&self, now: Moment) -> impl Iterator<Item = EvictionCause> {
        let causes = self.open_until.keys().copied();
        causes.filter(move |cause| self.is_open(*cause, now))
    }
}
