//! From an alarm to an order. Every reason for evicting passes through here.

use std::{collections::BTreeMap, time::Duration};

use super::{
    futility::{Futility, HALT, STRIKES},
    relief::{NODE_INTERVAL, Relief, Short},
    rule::Alarm,
    victim::{self, Candidate, Exemption},
};
use crate::{
    decide::{
        input::{PodUse, Snapshot},
        reason::{Action, Note},
    },
    model::{Moment, PodUid},
    policy::{EvictionCause, RuleOrigin, Source},
};

/// An order that evicted nothing is not repeated sooner, however often the alarm rings.
const RETRY: Duration = Duration::from_secs(4);
/// How often it is said again that nothing may be evicted.
const REMINDER: Duration = Duration::from_secs(300);
/// A pod still there this long after its grace period is stuck, and is waited for no longer.
const OVERDUE: Duration = Duration::from_secs(30);

/// Evict the first of the candidates that the API server lets go.
#[derive(Clone, Debug)]
pub struct EvictionOrder {
    pub cause: EvictionCause,
    pub source: Source,
    pub figures: String,
    /// Best first.
    pub candidates: Vec<Candidate>,
}

/// What came of an order.
#[derive(Clone, Debug, PartialEq)]
pub enum EvictionOutcome {
    Evicted,
    /// The request failed or had no answer, so this pod may or may not have been evicted.
    Unknown(PodUid),
    /// No candidate was evicted.
    Rejected,
}

#[derive(Default)]
pub struct Evictions {
    accepted: BTreeMap<EvictionCause, Moment>,
    observed: BTreeMap<EvictionCause, Moment>,
    /// When it was last said that nothing may be evicted, and the leaking pod that was named.
    reminded: BTreeMap<EvictionCause, (Moment, Option<PodUid>)>,
    ordered: BTreeMap<EvictionCause, Moment>,
    /// Each rule's last candidates, one of which may be leaving.
    candidates: BTreeMap<EvictionCause, Vec<PodUid>>,
    /// Each rule's last victim, if the API server did not confirm its eviction.
    unconfirmed: BTreeMap<EvictionCause, PodUid>,
    pub futility: Futility,
}

impl Evictions {
    /// Starts the cooldown.
    pub fn accepted(&mut self, cause: EvictionCause, at: Moment) {
        self.accepted.insert(cause, at);
    }

    /// Only an eviction that has really happened counts toward the circuit breaker. Otherwise an
    /// outage of the API server would halt the rule for an hour.
    pub fn record(&mut self, cause: EvictionCause, outcome: EvictionOutcome, at: Moment) {
        match outcome {
            EvictionOutcome::Evicted => {
                self.accepted(cause, at);
                self.unconfirmed.remove(&cause);
                self.futility.evicted(cause);
            }
            EvictionOutcome::Unknown(pod) => {
                self.accepted(cause, at);
                self.unconfirmed.insert(cause, pod);
            }
            EvictionOutcome::Rejected => {}
        }
    }

    pub fn last(&self) -> Option<Moment> {
        self.accepted.values().max().copied()
    }

    pub fn order(
        &mut self,
        snapshot: &Snapshot,
        alarm: &Alarm,
        RuleOrigin { source, observe }: RuleOrigin,
        notes: &mut Vec<Note>,
    ) -> Option<EvictionOrder> {
        let (relief, now) = (alarm.relief.as_ref()?, snapshot.now);
        let within = |at: Option<&Moment>, span| at.is_some_and(|at| now.since(*at) < span);
        // This comes first, so that a victim from an earlier episode is forgotten with it.
        self.confirm(relief.cause, snapshot);
        self.futility.called(relief.cause, now);

        let earlier = if observe {
            &self.observed
        } else {
            &self.accepted
        };
        let waits_its_turn =
            !relief.cause.is_emergency() && within(earlier.values().max(), NODE_INTERVAL);
        if self.futility.halted(now).any(|cause| cause == relief.cause)
            || within(earlier.get(&relief.cause), relief.cooldown)
            || waits_its_turn
            || within(self.ordered.get(&relief.cause), RETRY)
            || self.memory_is_coming_back(snapshot, relief)
        {
            return None;
        }
        let candidates = victim::candidates(snapshot, relief);

        match candidates.first() {
            None if relief.spared.all_but_reclaimed => None,
            None => {
                if let Some(why) = self.why_nothing_goes(snapshot, relief) {
                    let message = format!("{}, but {why}", alarm.figures);
                    notes.push(Note::new(Action::NothingToEvict, message).by(source, observe));
                }
                None
            }
            Some(_) if observe && within(self.observed.get(&relief.cause), REMINDER) => None,
            Some(first) if observe => {
                self.observed.insert(relief.cause, now);
                notes.push(first.would_go(&alarm.figures, source));
                None
            }
            Some(_) if self.futility.judge(relief.cause, relief.excess, now) => {
                let message = format!(
                    "{STRIKES} evictions in a row have not helped, so none is made for {} in the \
                     next {} minutes: {}",
                    relief.cause.name(),
                    HALT.as_secs() / 60,
                    alarm.figures
                );
                notes.push(Note::new(Action::Degraded, message).by(source, false));
                None
            }
            Some(_) => {
                self.ordered.insert(relief.cause, now);
                let uids = candidates.iter().map(|candidate| candidate.pod.uid.clone());
                self.candidates.insert(relief.cause, uids.collect());
                let (source, figures) = (source.clone(), alarm.figures.clone());
                Some(EvictionOrder {
                    cause: relief.cause,
                    source,
                    figures,
                    candidates,
                })
            }
        }
    }

    /// Counts an unconfirmed eviction once its pod is seen terminating, or gone.
    fn confirm(&mut self, cause: EvictionCause, snapshot: &Snapshot) {
        let Some(victim) = self.unconfirmed.get(&cause) else {
            return;
        };
        let is_running =
            |pod: &PodUse| pod.pod.uid == *victim && pod.pod.termination_deadline.is_none();
        if !snapshot.pods.iter().any(is_running) {
            self.unconfirmed.remove(&cause);
            self.futility.evicted(cause);
        }
    }

    /// Absent if the same has been said in the last minutes.
    fn why_nothing_goes(&mut self, snapshot: &Snapshot, relief: &Relief) -> Option<String> {
        let leak = victim::leak_behind(snapshot, relief).map(|leak| &leak.pod);
        let named = leak.map(|pod| pod.uid.clone());
        if let Some((at, named_before)) = self.reminded.get(&relief.cause)
            && *named_before == named
            && snapshot.now.since(*at) < REMINDER
        {
            return None;
        }
        self.reminded.insert(relief.cause, (snapshot.now, named));

        let scope = relief.victims.scope;
        let exemption = leak.and_then(|pod| Exemption::of(pod, scope, relief.cause, snapshot.wall));
        Some(match exemption {
            Some(why) => format!(
                "it may not be evicted, since {why}; no pod within its request goes in its place"
            ),
            None => {
                let short = relief.short.resource();
                format!(
                    "no {} uses enough {short} to matter",
                    victim::describe(scope)
                )
            }
        })
    }

    /// Whether the last victim, or a terminating pod that is large for this node, is about to give
    /// its memory back. On a large node some small pod is always terminating.
    fn memory_is_coming_back(&self, snapshot: &Snapshot, relief: &Relief) -> bool {
        let patience = relief.patience.as_secs_f64();
        let leaving = |each: &PodUse| {
            let left = each
                .pod
                .termination_deadline
                .map(|end| end.duration_since(snapshot.wall).as_secs_f64());
            left.is_some_and(|left| (-OVERDUE.as_secs_f64()..=patience).contains(&left))
        };
        let large = relief.victims.min_share.0 * relief.short.total(snapshot);
        let last_candidates = self
            .candidates
            .get(&relief.cause)
            .map_or(&[][..], Vec::as_slice);
        let matters = |each: &PodUse| {
            victim::weight(snapshot, relief, each)
                .is_some_and(|used| used >= large || last_candidates.contains(&each.pod.uid))
        };
        relief.short != Short::Cpu
            && snapshot
                .pods
                .iter()
                .any(|each| leaving(each) && matters(each))
    }
}
