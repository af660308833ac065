//! A node asks the budget, and evicts when its rule calls for the same pod once more.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    decide::{
        pressure::eviction::EvictionOrder,
        reason::{Event, EventReason},
    },
    model::{Moment, PodUid},
    policy::{EvictionCause, Source},
};

/// From the question. With an eviction's own time limit, it is within the slots' margin.
const GRANT_LIFE: Duration = Duration::from_secs(25);
/// A node whose rules have ordered nothing for two cycles no longer waits.
const RELIEVED: Duration = Duration::from_secs(12);

/// The budget's answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    Go(PodUid),
    Wait {
        why: String,
        retry: Duration,
    },
    /// No candidate can be evicted, or another node was quicker.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub cause: EvictionCause,
    pub since: Timestamp,
    pub why: String,
}

pub(crate) enum Next {
    Evict(EvictionOrder),
    Ask(EvictionOrder),
    Hold,
}

#[derive(Default)]
pub(crate) struct Standing {
    asked: Option<(EvictionCause, Source, Moment)>,
    granted: Option<(EvictionCause, PodUid, Moment)>,
    ordered_at: Moment,
    /// With the time to ask again.
    waiting: Option<(Waiting, Moment)>,
}

impl Standing {
    pub(crate) fn next(&mut self, mut order: EvictionOrder, now: Moment) -> Next {
        if self.waiting(now).is_none() {
            self.waiting = None;
        }
        self.ordered_at = now;
        if let Some((cause, pod, asked_at)) = self.granted.take()
            && cause == order.cause
            && now.since(asked_at) <= GRANT_LIFE
            && order.candidates.iter().any(|each| each.pod.uid == pod)
        {
            order.candidates.retain(|each| each.pod.uid == pod);
            return Next::Evict(order);
        } else if self.asked.is_some() || self.waiting.as_ref().is_some_and(|it| now < it.1) {
            return Next::Hold;
        }
        self.asked = Some((order.cause, order.source.clone(), now));
        Next::Ask(order)
    }

    /// Says whether a move was turned down, and gives the note of a wait that is news.
    pub(crate) fn answered(
        &mut self,
        grant: Grant,
        now: Moment,
        wall: Timestamp,
    ) -> (bool, Option<Event>) {
        let Some((cause, source, asked_at)) = self.asked.take() else {
            return (false, None);
        };
        let (before, is_move) = (self.waiting.take().map(|it| it.0), cause.is_move());
        let (why, retry) = match grant {
            Grant::Go(pod) => {
                self.granted = Some((cause, pod, asked_at));
                return (false, None);
            }
            Grant::Nothing => return (is_move, None),
            Grant::Wait { why, retry } => (why, retry),
        };
        let is_news = before.as_ref().is_none_or(|before| before.why != why);
        let message = format!(
            "an eviction for {} waits for the budget: {why}",
            cause.name()
        );
        let since = before.map_or(wall, |before| before.since);
        // A move does not wait: the controller will ask again.
        self.waiting = (!is_move).then_some((Waiting { cause, since, why }, now + retry));
        (
            is_move,
            is_news.then(|| Event::new(EventReason::EvictionFailed, message).with_source(&source)),
        )
    }

    pub(crate) fn waiting(&self, now: Moment) -> Option<&Waiting> {
        self.waiting
            .as_ref()
            .filter(|_| now.since(self.ordered_at) <= RELIEVED)
            .map(|it| &it.0)
    }
}
