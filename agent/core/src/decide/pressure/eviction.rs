//! Turns a pressure rule's alarm into an order to evict, if it is time for one.
//!
//! A wrong eviction is worse than a missed one. So an alarm leads to an order only after the rule's
//! cooldown, while its circuit breaker is closed, and while no terminating pod is about to relieve
//! the node anyway.

use std::{collections::BTreeMap, time::Duration};

use super::{
    circuit_breaker::{EvictionCircuitBreaker, MAX_FAILURES, OPEN_DURATION},
    exemption::{self, Exemption},
    request::{EvictionRequest, MIN_EVICTION_INTERVAL, StarvedResource},
    rule::Alarm,
    victim::{self, Candidate},
};
use crate::{
    decide::{
        input::{PodUsage, Snapshot},
        reason::{Event, EventReason, EvictionReason},
    },
    model::{Moment, PodUid},
    policy::{EvictionCause, EvictionScope, RuleOrigin, Source},
};

/// An order that evicted nothing is not repeated sooner than this, however often the alarm comes.
const RETRY_INTERVAL: Duration = Duration::from_secs(4);
/// How often an Event is repeated while nothing may be evicted, or while the rule only observes.
const REPORT_INTERVAL: Duration = Duration::from_secs(300);
/// A pod that is still there this long after its grace period is stuck, and is not waited for.
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// An order to evict the first of the candidates that the API server lets go.
#[derive(Clone, Debug)]
pub struct EvictionOrder {
    pub cause: EvictionCause,
    pub source: Source,
    pub reason: EvictionReason,
    /// The candidates, the best first.
    pub candidates: Vec<Candidate>,
}

impl EvictionOrder {
    /// The Event for an order that is only observed. It names the pod that would have been evicted.
    pub fn dry_run_event(&self) -> Option<Event> {
        let first = self.candidates.first()?;
        let message = format!(
            "evict {}, which uses {}: {}",
            first.pod.full_name(),
            first.usage,
            self.reason
        );
        let event = Event::new(EventReason::Evict, message);
        Some(event.with_source(&self.source).with_observed(true))
    }
}

/// The result of an [`EvictionOrder`].
#[derive(Clone, Debug, PartialEq)]
pub enum EvictionOutcome {
    Evicted,
    /// The request failed or had no answer, so this pod may or may not have been evicted.
    Unknown(PodUid),
    /// No candidate was evicted.
    Rejected,
}

/// The last order of one rule.
struct LastOrder {
    at: Moment,
    /// The order's candidates, one of which may be terminating now.
    candidates: Vec<PodUid>,
}

/// The last Event of one rule that said that nothing may be evicted.
struct NoVictimReport {
    at: Moment,
    leaking_pod: Option<PodUid>,
}

/// The time of an eviction, as the age that it had at some moment. An eviction from before the
/// node's last boot has no [`Moment`] of its own, since the monotonic clock starts at the boot.
#[derive(Clone, Copy)]
struct EvictionTime {
    known_at: Moment,
    age_then: Duration,
}

impl EvictionTime {
    fn at(moment: Moment) -> Self {
        Self {
            known_at: moment,
            age_then: Duration::ZERO,
        }
    }

    fn age(self, now: Moment) -> Duration {
        self.age_then.saturating_add(now.since(self.known_at))
    }
}

/// Remembers each rule's recent evictions on this node.
#[derive(Default)]
pub(crate) struct EvictionTracker {
    pub circuit_breaker: EvictionCircuitBreaker,
    evicted_at: BTreeMap<EvictionCause, EvictionTime>,
    /// When each rule that only observes last reported an eviction.
    observed_at: BTreeMap<EvictionCause, EvictionTime>,
    last_orders: BTreeMap<EvictionCause, LastOrder>,
    /// Each rule's last victim, if the API server did not confirm its eviction.
    unconfirmed: BTreeMap<EvictionCause, PodUid>,
    no_victim_reports: BTreeMap<EvictionCause, NoVictimReport>,
}

impl EvictionTracker {
    pub(crate) fn start_cooldown(&mut self, cause: EvictionCause, at: Moment) {
        self.evicted_at.insert(cause, EvictionTime::at(at));
    }

    /// Goes on with the cooldown of an eviction that an earlier agent made, the time `age` ago.
    pub(crate) fn resume_cooldown(&mut self, cause: EvictionCause, now: Moment, age: Duration) {
        let time = EvictionTime {
            known_at: now,
            age_then: age,
        };
        self.evicted_at.insert(cause, time);
    }

    /// Records the result of an order.
    ///
    /// Only an eviction that has really happened counts toward the circuit breaker. Otherwise an
    /// outage of the API server would stop the rule for an hour.
    pub(crate) fn record(&mut self, cause: EvictionCause, outcome: EvictionOutcome, at: Moment) {
        match outcome {
            EvictionOutcome::Evicted => {
                self.start_cooldown(cause, at);
                self.unconfirmed.remove(&cause);
                self.circuit_breaker.record_eviction(cause);
            }
            EvictionOutcome::Unknown(pod) => {
                self.start_cooldown(cause, at);
                self.unconfirmed.insert(cause, pod);
            }
            EvictionOutcome::Rejected => {}
        }
    }

    /// Returns how long ago the last eviction for any cause was.
    pub(crate) fn last_eviction_age(&self, now: Moment) -> Option<Duration> {
        self.evicted_at.values().map(|time| time.age(now)).min()
    }

    /// Returns the order that follows from an alarm. A rule that only observes gets an Event instead.
    pub(super) fn order(
        &mut self,
        snapshot: &Snapshot,
        alarm: &Alarm,
        origin: RuleOrigin,
        events: &mut Vec<Event>,
    ) -> Option<EvictionOrder> {
        let request = alarm.eviction.as_ref()?;
        let cause = request.cause;
        let now = snapshot.now;

        // Confirming comes first, so that a victim from an earlier episode is forgotten with it.
        self.confirm_eviction(cause, snapshot);
        self.circuit_breaker.record_request(cause, now);
        if self.must_wait(snapshot, request, origin) {
            return None;
        }

        let candidates = victim::candidates(snapshot, request);
        if candidates.is_empty() {
            if let Some(why) = self.explain_lack_of_victim(snapshot, request) {
                let message = format!("{}, but {why}", alarm.reason);
                let event = Event::new(EventReason::NothingToEvict, message);
                events.push(
                    event
                        .with_source(origin.source)
                        .with_observed(origin.observe),
                );
            }
            return None;
        }

        let order = EvictionOrder {
            cause,
            source: origin.source.clone(),
            reason: EvictionReason::Pressure(alarm.reason.clone()),
            candidates,
        };
        if origin.observe {
            let last_report = self.observed_at.get(&cause).copied();
            if last_report.is_none_or(|time| time.age(now) >= REPORT_INTERVAL) {
                self.observed_at.insert(cause, EvictionTime::at(now));
                events.extend(order.dry_run_event());
            }
            return None;
        }
        if self.circuit_breaker.trips(cause, request.excess, now) {
            events.push(circuit_breaker_event(&order));
            return None;
        }

        let uids = order.candidates.iter().map(|victim| victim.pod.uid.clone());
        let last_order = LastOrder {
            at: now,
            candidates: uids.collect(),
        };
        self.last_orders.insert(cause, last_order);
        Some(order)
    }

    /// Whether it is too soon for another eviction.
    fn must_wait(
        &self,
        snapshot: &Snapshot,
        request: &EvictionRequest,
        origin: RuleOrigin,
    ) -> bool {
        let cause = request.cause;
        let now = snapshot.now;

        // A rule that only observes keeps the pace that its evictions would have had.
        let earlier = if origin.observe {
            &self.observed_at
        } else {
            &self.evicted_at
        };
        let rule_has_just_evicted = earlier
            .get(&cause)
            .is_some_and(|time| time.age(now) < request.cooldown);
        let node_has_just_evicted = earlier
            .values()
            .any(|time| time.age(now) < MIN_EVICTION_INTERVAL);
        let last_order = self.last_orders.get(&cause).map(|order| order.at);

        self.circuit_breaker.is_open(cause, now)
            || rule_has_just_evicted
            || (!cause.is_emergency() && node_has_just_evicted)
            || is_recent(last_order, RETRY_INTERVAL, now)
            || self.memory_is_about_to_be_freed(snapshot, request)
    }

    /// Counts an unconfirmed eviction once its pod is seen terminating, or is gone.
    fn confirm_eviction(&mut self, cause: EvictionCause, snapshot: &Snapshot) {
        let Some(victim) = self.unconfirmed.get(&cause) else {
            return;
        };

        let is_still_running = snapshot
            .pods
            .iter()
            .any(|usage| usage.pod.uid == *victim && usage.pod.termination_deadline.is_none());
        if !is_still_running {
            self.unconfirmed.remove(&cause);
            self.circuit_breaker.record_eviction(cause);
        }
    }

    /// Says why a request has no candidate, unless that has been reported lately or is expected.
    fn explain_lack_of_victim(
        &mut self,
        snapshot: &Snapshot,
        request: &EvictionRequest,
    ) -> Option<String> {
        // Most nodes have no `reclaimed_cores` pod, and the other pods' turn comes if pressure lasts.
        if request.spared.all_but_reclaimed {
            return None;
        }

        let leak = victim::leak_behind(snapshot, request).map(|usage| &usage.pod);
        let report = NoVictimReport {
            at: snapshot.now,
            leaking_pod: leak.map(|pod| pod.uid.clone()),
        };
        if let Some(last) = self.no_victim_reports.get(&request.cause)
            && last.leaking_pod == report.leaking_pod
            && snapshot.now.since(last.at) < REPORT_INTERVAL
        {
            return None;
        }
        self.no_victim_reports.insert(request.cause, report);

        let scope = request.victims.scope;
        if let Some(pod) = leak
            && let Some(why) = Exemption::of(pod, scope, request.cause, snapshot.wall)
        {
            return Some(format!(
                "the leaking pod cannot be evicted, since {why}; pods that stay within their \
                 memory request are not evicted instead"
            ));
        }
        if scope == EvictionScope::Nothing {
            return Some("the policy's eviction.scope is none".into());
        }

        let pod_in_scope = exemption::describe_scope(scope);
        let resource = request.starved.resource();
        let mut why = format!("no {pod_in_scope} uses enough {resource} to matter");
        if !request.spared.younger_than.is_zero() {
            why.push_str(" and is past its start-up");
        }
        if request.spared.larger_than.is_some() {
            why.push_str(" and fits on another node of the pool; add a node");
        }
        Some(why)
    }

    /// Whether the last victim, or a terminating pod that is large for this node, is about to give
    /// its memory back. Small pods do not count, since on a large node one is always terminating.
    fn memory_is_about_to_be_freed(&self, snapshot: &Snapshot, request: &EvictionRequest) -> bool {
        if request.starved == StarvedResource::Cpu {
            return false;
        }

        let worth_waiting_for =
            -STUCK_AFTER.as_secs_f64()..=request.termination_timeout.as_secs_f64();
        let ends_in_time = |usage: &PodUsage| {
            usage.pod.termination_deadline.is_some_and(|end| {
                let seconds_left = end.duration_since(snapshot.wall).as_secs_f64();
                worth_waiting_for.contains(&seconds_left)
            })
        };

        let large = request.victims.min_share.0 * request.starved.total(snapshot);
        let last_order = self.last_orders.get(&request.cause);
        let matters = |usage: &PodUsage| {
            let Some(used) = victim::significant_use(snapshot, request, usage) else {
                return false;
            };
            used >= large || last_order.is_some_and(|last| last.candidates.contains(&usage.pod.uid))
        };

        snapshot
            .pods
            .iter()
            .any(|usage| ends_in_time(usage) && matters(usage))
    }
}

fn is_recent(time: Option<Moment>, span: Duration, now: Moment) -> bool {
    time.is_some_and(|time| now.since(time) < span)
}

/// The Event for an order that was dropped because it opened the circuit breaker.
fn circuit_breaker_event(order: &EvictionOrder) -> Event {
    let message = format!(
        "{MAX_FAILURES} evictions in a row have not helped, so none is made for {} in the \
         next {} minutes: {}",
        order.cause.name(),
        OPEN_DURATION.as_secs() / 60,
        order.reason
    );
    Event::new(EventReason::Degraded, message).with_source(&order.source)
}
