//! Best-effort page cache goes first. The kernel reclaims from all pods alike once memory is full,
//! so some is kept free, at the cost of the best-effort pods' cache alone.

use std::time::Duration;

use crate::{
    decide::{
        input::PageCacheSample,
        reason::{Event, EventReason},
    },
    model::{Amount, Bytes, Moment},
    policy::{Sourced, protection::CacheFirstSettings},
};

/// The free memory lasts this long when it is filled as fast as it may be reclaimed.
const LEAD_SECONDS: f64 = 3.0;
/// The least and the most to keep free, as shares of the real allocatable.
const MARGIN: (f64, f64) = (0.02, 0.2);
/// Best-effort pods keep this share as cache, for their programs and whatever they read again.
const KEPT: f64 = 0.05;
/// After this long with nothing to do, the next reclaim is explained again.
const EPISODE: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(crate) struct Trimmer {
    /// The last figures, in words.
    pub figures: Option<String>,
    looked_at: Moment,
    /// When there was last something to say, and of what.
    said: Option<(Moment, EventReason, bool)>,
}

impl Trimmer {
    /// How much to reclaim now. With `pressed`, a memory rule has closed the node.
    pub(crate) fn step(
        &mut self,
        (cache, now): (PageCacheSample, Moment),
        (allocatable, pressed): (Bytes, bool),
        policy: &Sourced<CacheFirstSettings>,
    ) -> (Option<Bytes>, Option<Event>) {
        let (
            PageCacheSample {
                free,
                best_effort,
                reclaimable,
            },
            rate,
        ) = (cache, policy.rule.bytes_per_second);
        let margin = rate
            .scale(LEAD_SECONDS)
            .clamp(allocatable.scale(MARGIN.0), allocatable.scale(MARGIN.1));
        let kept = if pressed {
            Bytes(0)
        } else {
            allocatable.scale(KEPT)
        };
        let elapsed = now
            .since(std::mem::replace(&mut self.looked_at, now))
            .as_secs_f64();
        let amount = (margin - free)
            .min(best_effort - kept)
            .min(rate.scale(elapsed.min(1.0)));

        let figures = match reclaimable {
            true => format!(
                "{free} is free, of {margin} to keep so; best-effort pods have {best_effort} of cache, and keep {kept}"
            ),
            false => {
                "nothing is reclaimed, since memory.reclaim needs cgroup v2 and Linux 5.19".into()
            }
        };
        let figures = self.figures.insert(figures);
        let action = match (reclaimable, amount) {
            (false, _) => EventReason::Degraded,
            (true, Bytes(0)) => return (None, None),
            (true, _) => EventReason::Throttle,
        };
        let before = self.said.replace((now, action, policy.observe));
        let is_news = before.is_none_or(|(at, before, observed)| {
            now.since(at) >= EPISODE || (before, observed) != (action, policy.observe)
        });
        let note =
            is_news.then(|| Event::new(action, format!("best-effort cache goes first: {figures}")));
        (
            (reclaimable && !policy.observe).then_some(amount),
            note.map(|it| it.under(Some(policy))),
        )
    }
}
