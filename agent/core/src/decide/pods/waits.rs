//! Each pod's waiting, a span at a time: who is slow, who starves, and whom a burst would help.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
    time::Duration,
};

use super::Notes;
use jiff::Timestamp;

use crate::{
    decide::{
        input::PodCpuTimes,
        pressure::{eviction::EvictionOrder, exemption::may_evict, victim::Candidate},
        reason::{Event, EventReason, EventSubject, EvictionReason, VictimUsage},
    },
    model::{Millicores, Moment, Pod, PodUid, Qos},
    policy::{
        EvictionCause, EvictionScope, Sourced,
        protection::{SlowPodSettings, StarvationSettings},
    },
};

/// Long enough for a starving pod to run, which is when its waits are counted.
const SPAN: Duration = Duration::from_secs(29);
/// Waiting or throttling that matters, in thousandths of the time.
const WAITING: Millicores = Millicores(50);
const THROTTLED: Millicores = Millicores(10);
/// How many spans a pod is named after a burst would have helped it.
const GAIN_SPANS: u32 = 20;
/// The least time between two Events of a slow pod, and between any two such Events of the node.
const REMINDER: (Duration, Duration) = (Duration::from_hours(6), Duration::from_mins(10));
/// After an eviction, or one that was turned down, the others may get enough.
const REST: Duration = Duration::from_mins(5);

#[derive(Default)]
struct Watched {
    pod: Arc<Pod>,
    totals: PodCpuTimes,
    /// In the last span.
    used: Millicores,
    /// For how long it has been slow, or has starved if it is best-effort.
    suffered: Duration,
    is_due: bool,
    told_at: Option<Moment>,
    gain_spans: u32,
}

#[derive(Default)]
pub(crate) struct Waits {
    at: Option<Moment>,
    pods: BTreeMap<PodUid, Watched>,
    told_at: Option<Moment>,
    rested_at: Option<Moment>,
}

fn batch_request(pod: &Pod) -> Millicores {
    pod.batch
        .as_ref()
        .map(|batch| batch.whole.cpu_request)
        .unwrap_or_default()
}

impl Waits {
    pub(crate) fn is_due(&self, now: Moment) -> bool {
        self.at.is_none_or(|at| now.since(at) >= SPAN)
    }

    /// A pod that lacks a reading starts afresh.
    pub(crate) fn step(
        &mut self,
        (times, now): (Vec<(Arc<Pod>, PodCpuTimes)>, Moment),
        (slow, starvation): (
            Option<SlowPodSettings>,
            Option<&Sourced<StarvationSettings>>,
        ),
        notes: &mut Notes,
    ) {
        let (span, mut before) = (
            now.since(self.at.replace(now).unwrap_or(now)),
            take(&mut self.pods),
        );
        let rate = |time: Duration| Millicores::from_runtime(time, span).unwrap_or_default();
        for (pod, totals) in times {
            let earlier = before
                .remove(&pod.uid)
                .filter(|it| span < 2 * SPAN && it.totals.ran <= totals.ran);
            let Some(mut it) = earlier else {
                self.pods.insert(
                    pod.uid.clone(),
                    Watched {
                        pod,
                        totals,
                        ..Watched::default()
                    },
                );
                continue;
            };
            let (waited, waits) = (totals.waited.zip(it.totals.waited))
                .map(|(to, from)| {
                    (
                        to.total.saturating_sub(from.total),
                        to.count.saturating_sub(from.count),
                    )
                })
                .unwrap_or_default();
            let mean_wait = waited.div_f64(waits.max(1) as f64);
            let throttled = rate(totals.throttled.saturating_sub(it.totals.throttled));
            it.used = rate(totals.ran - it.totals.ran);
            // A span in which a container starts looks like a burst, until the next shows its use.
            it.gain_spans = match totals
                .limit
                .is_some_and(|limit| limit.burst_would_help(it.used))
            {
                true if throttled >= THROTTLED => GAIN_SPANS,
                true => it.gain_spans.saturating_sub(1),
                false => 0,
            };
            // A pod that sleeps gets little too, so it must have waited for the rest.
            let starves = |rule: &StarvationSettings| {
                let least = rule.below.of(batch_request(&pod));
                it.used < least && it.used + rate(waited) >= least
            };
            let is_slow = |rule: &SlowPodSettings| {
                rate(waited) >= WAITING && rule.mean_wait.is_some_and(|most| mean_wait >= most)
            };
            let patience = match pod.qos {
                Qos::BestEffort => starvation
                    .map(|it| it.rule)
                    .filter(starves)
                    .map(|it| it.after),
                _ => slow.filter(is_slow).map(|it| it.after),
            };
            it.suffered = patience.map_or(Duration::ZERO, |_| it.suffered + span);
            it.is_due = patience.is_some_and(|after| it.suffered + Duration::from_secs(1) >= after);
            (it.pod, it.totals) = (pod, totals);
            notes.extend(
                self.tell(&mut it, mean_wait, starvation, now)
                    .map(|note| (note, EventSubject::Pod(it.pod.clone()))),
            );
            self.pods.insert(it.pod.uid.clone(), it);
        }
    }

    fn tell(
        &mut self,
        it: &mut Watched,
        mean_wait: Duration,
        starvation: Option<&Sourced<StarvationSettings>>,
        now: Moment,
    ) -> Option<Event> {
        let is_past = |at: Option<Moment>, time| at.is_none_or(|at| now.since(at) >= time);
        (it.is_due && is_past(it.told_at, REMINDER.0)).then_some(())?;
        let name = it.pod.full_name();
        let note = if it.pod.qos == Qos::BestEffort {
            let message = format!("{name} starves: {}; see `plimsoll why {name}`", it.hunger());
            Event::new(EventReason::Degraded, message).under(starvation)
        } else {
            is_past(self.told_at, REMINDER.1).then(|| self.told_at = Some(now))?;
            let (millis, seconds) = (1e3 * mean_wait.as_secs_f64(), it.suffered.as_secs());
            let message = format!(
                "{name} has waited long for a CPU for {seconds} s, now {millis:.1} ms at a time; \
                 `plimsoll why {name}` shows for whom"
            );
            Event::new(EventReason::Degraded, message)
        };
        it.told_at = Some(now);
        Some(note)
    }

    fn due(&self, best_effort: bool) -> impl Iterator<Item = &Watched> {
        self.pods
            .values()
            .filter(move |it| it.is_due && (it.pod.qos == Qos::BestEffort) == best_effort)
    }

    /// The pods that starve, or with false those that are slow.
    pub(crate) fn names(&self, best_effort: bool) -> Vec<String> {
        self.due(best_effort).map(|it| it.pod.full_name()).collect()
    }

    pub(crate) fn would_gain(&self) -> BTreeSet<String> {
        self.pods
            .values()
            .filter(|it| it.gain_spans > 0)
            .map(|it| it.pod.workload.to_string())
            .collect()
    }

    pub(crate) fn rest(&mut self, now: Moment) {
        self.rested_at = Some(now);
    }

    /// For the pod that has starved longest, among `present`. Nothing would make a bare pod again.
    pub(crate) fn order(
        &self,
        present: &[Arc<Pod>],
        policy: &Sourced<StarvationSettings>,
        now: Moment,
        wall: Timestamp,
    ) -> Option<EvictionOrder> {
        let is_fresh = self.at.is_some_and(|at| now.since(at) < 2 * SPAN);
        let is_rested = self.rested_at.is_none_or(|at| now.since(at) >= REST);
        (policy.rule.evict && is_fresh && is_rested).then_some(())?;
        let may_go = |pod: &&Arc<Pod>| {
            may_evict(pod, EvictionScope::All, EvictionCause::Starvation, wall)
                && !pod.workload.is_bare_pod()
        };
        let starving = self
            .due(true)
            .filter(|it| it.suffered + Duration::from_secs(1) >= policy.rule.after);
        let mut starving: Vec<_> = starving
            .filter_map(|it| {
                Some((
                    it,
                    present
                        .iter()
                        .filter(may_go)
                        .find(|pod| pod.uid == it.pod.uid)?,
                ))
            })
            .collect();
        starving.sort_by_key(|(it, _)| std::cmp::Reverse(it.suffered));
        let candidate = |(it, pod): &(&Watched, &Arc<Pod>)| Candidate {
            pod: Arc::clone(pod),
            usage: it.hunger(),
            grace: None,
        };
        (!starving.is_empty()).then(|| EvictionOrder {
            cause: EvictionCause::Starvation,
            source: policy.source.clone(),
            reason: EvictionReason::Starvation {
                below: policy.rule.below,
            },
            candidates: starving.iter().take(3).map(candidate).collect(),
        })
    }
}

impl Watched {
    fn hunger(&self) -> VictimUsage {
        VictimUsage::Starving {
            used: self.used,
            request: batch_request(&self.pod),
            waited: self.suffered,
        }
    }
}
