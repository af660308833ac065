//! The Governor's side of the eviction budget.
//!
//! An eviction order first goes to the budget as a question. The budget's answer evicts nothing by
//! itself: the granted pod is evicted only when a rule orders it once more. So no pod is evicted on
//! a reading that has grown old while the budget was asked.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::grant::{Grant, WaitReason};
use crate::{
    decide::{
        pressure::eviction::EvictionOrder,
        reason::{Event, EventReason},
    },
    model::{Moment, PodUid},
    policy::{EvictionCause, Source},
};

/// How long a grant is valid, counted from the question. Together with the timeout of an eviction,
/// this stays within [`super::EVICTION_MARGIN`].
const GRANT_LIFETIME: Duration = Duration::from_secs(25);
/// A node whose rules have ordered nothing for this long, which is two cycles, no longer waits.
const WAIT_EXPIRY: Duration = Duration::from_secs(12);

/// An eviction that waits for the budget, as the agent's status shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub cause: EvictionCause,
    pub since: Timestamp,
    /// The text of a [`WaitReason`].
    pub why: String,
}

/// What to do with an eviction order.
pub(crate) enum ReservationStep {
    /// Carry out this order, which has only the granted candidate left.
    Evict(EvictionOrder),
    /// Send the order to the budget.
    Ask(EvictionOrder),
    /// Drop the order, since an earlier order or question is unanswered, or it is too soon to ask
    /// again.
    Drop,
}

/// What follows from the budget's answer.
#[derive(Default)]
pub(crate) struct GrantEffect {
    /// The question was about a move, which is an eviction for rebalancing, and it will not happen.
    pub(crate) move_denied: bool,
    /// The report of a wait that has begun, or whose reason has changed.
    pub(crate) event: Option<Event>,
}

/// A question to the budget that has had no answer yet.
struct OpenQuestion {
    cause: EvictionCause,
    source: Source,
    asked_at: Moment,
}

/// A pod for which the budget has reserved an eviction, in its [slots](super::slot).
struct GrantedPod {
    cause: EvictionCause,
    pod: PodUid,
    asked_at: Moment,
}

impl GrantedPod {
    fn covers(&self, order: &EvictionOrder, now: Moment) -> bool {
        let mut candidates = order.candidates.iter();
        self.cause == order.cause
            && now.since(self.asked_at) <= GRANT_LIFETIME
            && candidates.any(|candidate| candidate.pod.uid == self.pod)
    }
}

/// A wait that the budget has imposed.
struct BudgetBackoff {
    status: Waiting,
    ask_again_at: Moment,
}

/// Where this node stands in asking the budget.
#[derive(Default)]
pub(crate) struct ReservationState {
    question: Option<OpenQuestion>,
    granted: Option<GrantedPod>,
    backoff: Option<BudgetBackoff>,
    last_order_at: Moment,
}

impl ReservationState {
    /// Decides what becomes of an order that needs the budget. Any order uses up the last grant.
    pub(crate) fn on_order(&mut self, mut order: EvictionOrder, now: Moment) -> ReservationStep {
        if self.wait_has_expired(now) {
            self.backoff = None;
        }
        self.last_order_at = now;

        if let Some(granted) = self.granted.take()
            && granted.covers(&order, now)
        {
            order
                .candidates
                .retain(|candidate| candidate.pod.uid == granted.pod);
            return ReservationStep::Evict(order);
        }

        let backoff = self.backoff.as_ref();
        let is_too_soon = backoff.is_some_and(|backoff| now < backoff.ask_again_at);
        if self.question.is_some() || is_too_soon {
            return ReservationStep::Drop;
        }

        self.question = Some(OpenQuestion {
            cause: order.cause,
            source: order.source.clone(),
            asked_at: now,
        });
        ReservationStep::Ask(order)
    }

    /// Records the budget's answer to the open question.
    pub(crate) fn on_grant(&mut self, grant: Grant, now: Moment, wall: Timestamp) -> GrantEffect {
        let Some(question) = self.question.take() else {
            return GrantEffect::default();
        };
        let cause = question.cause;
        let previous_wait = self.backoff.take().map(|backoff| backoff.status);

        match grant {
            Grant::Go(pod) => {
                self.granted = Some(GrantedPod {
                    cause,
                    pod,
                    asked_at: question.asked_at,
                });
                GrantEffect::default()
            }
            // No candidate can be evicted, or another node was quicker.
            Grant::Nothing => GrantEffect {
                move_denied: cause.is_move(),
                event: None,
            },
            Grant::Wait { why, retry } => {
                let status = Waiting {
                    cause,
                    since: previous_wait.as_ref().map_or(wall, |wait| wait.since),
                    why: why.to_string(),
                };
                let is_new_reason = previous_wait.is_none_or(|wait| wait.why != status.why);

                // A move does not wait: the controller will ask for it again.
                if !cause.is_move() {
                    self.backoff = Some(BudgetBackoff {
                        status,
                        ask_again_at: now + retry,
                    });
                }
                GrantEffect {
                    move_denied: cause.is_move(),
                    event: is_new_reason.then(|| wait_event(&question, &why)),
                }
            }
        }
    }

    /// The eviction that waits for the budget, if there is one.
    pub(crate) fn waiting(&self, now: Moment) -> Option<&Waiting> {
        if self.wait_has_expired(now) {
            return None;
        }
        self.backoff.as_ref().map(|backoff| &backoff.status)
    }

    fn wait_has_expired(&self, now: Moment) -> bool {
        now.since(self.last_order_at) > WAIT_EXPIRY
    }
}

fn wait_event(question: &OpenQuestion, why: &WaitReason) -> Event {
    let cause = question.cause.name();
    let outcome = if question.cause.is_move() {
        "is refused by"
    } else {
        "waits for"
    };
    let message = format!("an eviction for {cause} {outcome} the budget: {why}");
    Event::new(EventReason::EvictionFailed, message).with_source(&question.source)
}
