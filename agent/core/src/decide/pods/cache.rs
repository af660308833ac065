//! Decides how much of the best-effort pods' page cache to reclaim.
//!
//! Once memory is full, the kernel reclaims from all pods alike, so a batch job that streams files
//! pushes out other pods' cache. The agent therefore keeps some memory free, at the cost of the
//! best-effort pods' cache alone.

use std::{fmt, time::Duration};

use crate::{
    decide::{
        input::PageCacheSample,
        reason::{Event, EventReason},
    },
    model::{Amount, Bytes, Moment},
    policy::{Sourced, protection::CacheFirstSettings},
};

/// The free memory should last this long when it is filled as fast as the policy lets it be
/// reclaimed.
const HEADROOM_SECONDS: f64 = 3.0;
/// The least and the most to keep free, as shares of the real allocatable.
const MIN_FREE_SHARE: f64 = 0.02;
const MAX_FREE_SHARE: f64 = 0.2;
/// Best-effort pods keep this share of the real allocatable as cache, for their programs and
/// whatever they read again.
const KEPT_SHARE: f64 = 0.05;
/// A request reclaims at most this many seconds' worth of the policy's rate.
const MAX_REQUEST_SECONDS: f64 = 1.0;
/// After this long with nothing to do, the next reclaim gets an Event again.
const EPISODE_GAP: Duration = Duration::from_mins(30);

/// The amounts that decide a reclaim, or the reason why there can be none.
#[derive(Clone, Copy)]
pub(super) enum CacheState {
    /// The kernel cannot be asked to reclaim.
    Unsupported,
    Reclaimable {
        free: Bytes,
        free_target: Bytes,
        /// The best-effort pods' cache.
        best_effort: Bytes,
        /// The part of that cache which is never reclaimed.
        kept: Bytes,
    },
}

impl fmt::Display for CacheState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => f.write_str(
                "nothing is reclaimed, since memory.reclaim needs cgroup v2 and Linux 5.19",
            ),
            Self::Reclaimable {
                free,
                free_target,
                best_effort,
                kept,
            } => write!(
                f,
                "{free} of memory is free, and the target is {free_target}; best-effort pods have \
                 {best_effort} of page cache, and may keep up to {kept}"
            ),
        }
    }
}

/// What a reclaim depends on, apart from the sample and the policy.
#[derive(Clone, Copy)]
pub(crate) struct ReclaimContext {
    pub(crate) now: Moment,
    /// The node's allocatable memory before amplification.
    pub(crate) real_memory: Bytes,
    /// A memory rule has tainted the node. Best-effort pods then keep no cache.
    pub(crate) is_under_pressure: bool,
}

/// The response to one sample.
#[derive(Default)]
pub(crate) struct ReclaimDecision {
    /// How much cache to reclaim now.
    pub(crate) amount: Option<Bytes>,
    pub(crate) event: Option<Event>,
}

/// The last sample that called for a reclaim, or showed that none is possible.
#[derive(Clone, Copy)]
struct ReclaimActivity {
    at: Moment,
    reason: EventReason,
    observe: bool,
}

/// Turns samples of the page cache into requests to reclaim it.
#[derive(Default)]
pub(crate) struct CacheReclaimPlanner {
    state: Option<CacheState>,
    sampled_at: Moment,
    last_activity: Option<ReclaimActivity>,
}

impl CacheReclaimPlanner {
    /// Returns the state as of the last sample.
    pub(super) fn state(&self) -> Option<CacheState> {
        self.state
    }

    pub(crate) fn plan(
        &mut self,
        sample: PageCacheSample,
        context: ReclaimContext,
        policy: &Sourced<CacheFirstSettings>,
    ) -> ReclaimDecision {
        let now = context.now;
        let elapsed = now.since(self.sampled_at);
        self.sampled_at = now;

        if !sample.reclaimable {
            let state = CacheState::Unsupported;
            self.state = Some(state);
            return ReclaimDecision {
                amount: None,
                event: self.record_activity(state, now, policy),
            };
        }

        let rate = policy.rule.bytes_per_second;
        let free_target = rate.scale(HEADROOM_SECONDS).clamp(
            context.real_memory.scale(MIN_FREE_SHARE),
            context.real_memory.scale(MAX_FREE_SHARE),
        );
        let kept = if context.is_under_pressure {
            Bytes(0)
        } else {
            context.real_memory.scale(KEPT_SHARE)
        };
        let state = CacheState::Reclaimable {
            free: sample.free,
            free_target,
            best_effort: sample.best_effort,
            kept,
        };
        self.state = Some(state);

        // Amounts subtract down to zero, and no further.
        let missing = free_target - sample.free;
        let available = sample.best_effort - kept;
        let rate_limit = rate.scale(elapsed.as_secs_f64().min(MAX_REQUEST_SECONDS));
        let amount = missing.min(available).min(rate_limit);
        if amount == Bytes(0) {
            return ReclaimDecision::default();
        }

        ReclaimDecision {
            amount: if policy.observe { None } else { Some(amount) },
            event: self.record_activity(state, now, policy),
        }
    }

    /// Returns an Event if this activity begins an episode, or differs in kind from the last.
    fn record_activity(
        &mut self,
        state: CacheState,
        now: Moment,
        policy: &Sourced<CacheFirstSettings>,
    ) -> Option<Event> {
        let reason = match state {
            CacheState::Unsupported => EventReason::Degraded,
            CacheState::Reclaimable { .. } => EventReason::Throttle,
        };
        let previous = self.last_activity.replace(ReclaimActivity {
            at: now,
            reason,
            observe: policy.observe,
        });

        let is_same_episode = previous.is_some_and(|previous| {
            now.since(previous.at) < EPISODE_GAP
                && previous.reason == reason
                && previous.observe == policy.observe
        });
        if is_same_episode {
            return None;
        }

        let message = format!("best-effort cache goes first: {state}");
        Some(Event::new(reason, message).under(Some(policy)))
    }
}
