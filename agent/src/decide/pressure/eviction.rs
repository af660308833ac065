//! From an alarm to an order. Every reason for evicting passes through here.

use std::{collections::BTreeMap, time::Duration};

use super::{
    futility::{Futility, HALT, STRIKES},
    relief::{NODE_INTERVAL, Relief, Short},
    rule::Alarm,
    victim::{self, Candidate},
};
use crate::{
    decide::{
        input::{PodUse, Snapshot},
        reason::{Action, Note},
    },
    model::{Moment, PodUid},
    policy::{Cause, Origin, Source},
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
    pub cause: Cause,
    pub source: Source,
    pub figures: String,
    /// Best first.
    pub candidates: Vec<Candidate>,
}

#[derive(Default)]
pub struct Evictions {
    accepted: BTreeMap<Cause, Moment>,
    observed: BTreeMap<Cause, Moment>,
    reminded: BTreeMap<Cause, Moment>,
    ordered: BTreeMap<Cause, Moment>,
    /// The last order's candidates, one of which may be leaving.
    candidates: Vec<PodUid>,
    pub futility: Futility,
}

impl Evictions {
    pub fn accepted(&mut self, cause: Cause, at: Moment) {
        self.accepted.insert(cause, at);
    }

    pub fn last(&self) -> Option<Moment> {
        self.accepted.values().max().copied()
    }

    pub fn order(
        &mut self,
        snapshot: &Snapshot,
        (alarm, (source, observe)): (&Alarm, Origin),
        notes: &mut Vec<Note>,
    ) -> Option<EvictionOrder> {
        let (relief, now) = (alarm.relief.as_ref()?, snapshot.now);
        let within = |at: Option<&Moment>, span| at.is_some_and(|at| now.since(*at) < span);
        let earlier = if observe { &self.observed } else { &self.accepted };
        self.futility.called(relief.cause, now);
        if self.futility.halted(now).any(|cause| cause == relief.cause)
            || within(earlier.get(&relief.cause), relief.cooldown)
            || within(earlier.values().max(), NODE_INTERVAL)
            || within(self.ordered.get(&relief.cause), RETRY)
            || self.memory_is_coming_back(snapshot, relief)
        {
            return None;
        }
        let candidates = victim::candidates(snapshot, relief);

        match candidates.first() {
            None if relief.spared.all_but_reclaimed => None,
            None if within(self.reminded.get(&relief.cause), REMINDER) => None,
            None => {
                self.reminded.insert(relief.cause, now);
                let (scope, short) =
                    (victim::describe(relief.victims.scope), relief.short.resource());
                let message =
                    format!("{}, but no {scope} uses enough {short} to matter", alarm.figures);
                notes.push(Note::new(Action::NothingToEvict, message).by(source, observe));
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
                self.candidates = candidates.iter().map(|each| each.pod.uid.clone()).collect();
                let (source, figures) = (source.clone(), alarm.figures.clone());
                Some(EvictionOrder { cause: relief.cause, source, figures, candidates })
            }
        }
    }

    /// Whether the last victim, or a terminating pod that is large for this node, is about to give
    /// its memory back. On a large node some small pod is always terminating.
    fn memory_is_coming_back(&self, snapshot: &Snapshot, relief: &Relief) -> bool {
        let patience = relief.patience.as_secs_f64();
        let leaving = |each: &PodUse| {
            let left = each.pod.gone_by.map(|end| end.duration_since(snapshot.wall).as_secs_f64());
            left.is_some_and(|left| (-OVERDUE.as_secs_f64()..=patience).contains(&left))
        };
        let large = relief.victims.least_share.0 * relief.short.total(snapshot);
        let matters = |each: &PodUse| {
            victim::weight(snapshot, relief, each)
                .is_some_and(|used| used >= large || self.candidates.contains(&each.pod.uid))
        };
        relief.short != Short::Cpu
            && snapshot.pods.iter().any(|each| leaving(each) && matters(each))
    }
}
