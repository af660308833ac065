//! Follows each pod's waits for a CPU, in intervals of about half a minute.
//!
//! - An online (Guaranteed or Burstable) pod is *slow* while its mean wait is long. It gets an
//!   Event.
//! - A best-effort pod *starves* while it waits, and gets only a small share of its batch CPU
//!   request. It gets an Event, and the policy may have it evicted so that it can run elsewhere.
//! - A pod that its own CPU limit throttles, although it leaves much of that limit unused, would
//!   gain from a CPU burst. The agent's status names its workload.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    decide::{
        input::PodCpuTimes,
        pressure::{
            eviction::EvictionOrder,
            exemption::may_evict,
            victim::{Candidate, MoveLimit},
        },
        reason::{Event, EventReason, EventSubject, EvictionReason, VictimUsage},
    },
    model::{Millicores, Moment, Pod, PodUid, Qos},
    policy::{
        EvictionCause, EvictionScope, Sourced,
        protection::{SlowPodSettings, StarvationSettings},
    },
};

/// The least time between two readings. It is long enough for a starving pod to run, which is when
/// its waits are counted.
const INTERVAL: Duration = Duration::from_secs(29);
/// A reading of this age is too old to go by.
const STALE_AFTER: Duration = INTERVAL.saturating_mul(2);
/// A pod's trouble may fall this much short of the duration that the policy asks for.
const DURATION_TOLERANCE: Duration = Duration::from_secs(1);

/// The least waiting that matters, in thousandths of the time.
const MIN_WAITING: Millicores = Millicores(50);
/// The least throttling that matters, in thousandths of the time.
const MIN_THROTTLING: Millicores = Millicores(10);
/// The status names a pod for this many intervals after a burst would have helped it.
const BURST_HINT_INTERVALS: u32 = 20;

/// The least time between two Events for one pod.
const POD_EVENT_INTERVAL: Duration = Duration::from_hours(6);
/// The least time between any two Events for slow pods on the node.
const SLOW_EVENT_INTERVAL: Duration = Duration::from_mins(10);
/// The pause after an eviction, or one that was turned down, since the other pods may then get
/// enough.
const EVICTION_COOLDOWN: Duration = Duration::from_mins(5);
/// An order names at most this many starving pods, of which one is evicted.
const MAX_CANDIDATES: usize = 3;

/// The rules for pods that wait. `None` means that a rule is off.
#[derive(Clone, Copy)]
pub(crate) struct WaitRules<'a> {
    pub(crate) slow_pods: Option<SlowPodSettings>,
    pub(crate) starvation: Option<&'a Sourced<StarvationSettings>>,
}

/// What a pod did in one interval. The rates are CPU time divided by the interval's length.
#[derive(Clone, Copy, Default)]
struct PodInterval {
    used: Millicores,
    /// The rate at which the pod's tasks were ready to run, and had no CPU.
    waiting: Millicores,
    /// The rate at which the pod's own limit stopped it.
    throttled: Millicores,
    mean_wait: Duration,
}

impl PodInterval {
    fn between(from: &PodCpuTimes, to: &PodCpuTimes, elapsed: Duration) -> Self {
        let rate = |time| Millicores::from_runtime(time, elapsed).unwrap_or_default();
        let mut interval = Self {
            used: rate(to.ran - from.ran),
            throttled: rate(to.throttled.saturating_sub(from.throttled)),
            ..Self::default()
        };

        if let (Some(from), Some(to)) = (from.waited, to.waited) {
            let waited = to.total.saturating_sub(from.total);
            let waits = to.count.saturating_sub(from.count);
            interval.waiting = rate(waited);
            interval.mean_wait = waited.div_f64(waits.max(1) as f64);
        }
        interval
    }

    fn is_starving(&self, pod: &Pod, rule: &StarvationSettings) -> bool {
        // A pod that sleeps gets little too, so it must have waited for the rest.
        let minimum = rule.below.of(batch_request(pod));
        self.used < minimum && self.used + self.waiting >= minimum
    }

    fn is_slow(&self, rule: &SlowPodSettings) -> bool {
        let waits_are_long = rule.mean_wait.is_some_and(|limit| self.mean_wait >= limit);
        self.waiting >= MIN_WAITING && waits_are_long
    }
}

/// What is remembered of one pod. Its *trouble* is that it starves if it is best-effort, and that
/// it is slow otherwise.
#[derive(Default)]
struct MonitoredPod {
    pod: Arc<Pod>,
    totals: PodCpuTimes,
    last_interval: PodInterval,
    /// How long the trouble has lasted without a break.
    troubled_for: Duration,
    /// The trouble has lasted as long as the policy asks.
    is_flagged: bool,
    reported_at: Option<Moment>,
    /// The pod counts as one that a burst would help for this many more intervals.
    burst_hint_intervals: u32,
}

impl MonitoredPod {
    fn new(pod: Arc<Pod>, totals: PodCpuTimes) -> Self {
        Self {
            pod,
            totals,
            ..Self::default()
        }
    }

    /// Takes the pod's totals at the end of an interval of length `elapsed`.
    fn update(&mut self, pod: Arc<Pod>, totals: PodCpuTimes, elapsed: Duration, rules: WaitRules) {
        self.last_interval = PodInterval::between(&self.totals, &totals, elapsed);
        self.pod = pod;
        self.totals = totals;
        self.update_burst_hint();

        if let Some(required) = self.broken_rule_duration(rules) {
            self.troubled_for += elapsed;
            self.is_flagged = self.has_been_troubled_for(required);
        } else {
            self.troubled_for = Duration::ZERO;
            self.is_flagged = false;
        }
    }

    fn update_burst_hint(&mut self) {
        let interval = self.last_interval;
        let limit = self.totals.limit;
        let leaves_enough = limit.is_some_and(|limit| limit.burst_would_help(interval.used));

        self.burst_hint_intervals = if !leaves_enough {
            // An interval in which a container starts looks bursty, until the next shows its use.
            0
        } else if interval.throttled >= MIN_THROTTLING {
            BURST_HINT_INTERVALS
        } else {
            self.burst_hint_intervals.saturating_sub(1)
        };
    }

    /// If the pod was in trouble in the last interval, returns how long its rule lets that go on.
    fn broken_rule_duration(&self, rules: WaitRules) -> Option<Duration> {
        if self.is_best_effort() {
            let rule = rules.starvation?.rule;
            let is_starving = self.last_interval.is_starving(&self.pod, &rule);
            is_starving.then_some(rule.after)
        } else {
            let rule = rules.slow_pods?;
            self.last_interval.is_slow(&rule).then_some(rule.after)
        }
    }

    fn has_been_troubled_for(&self, duration: Duration) -> bool {
        self.troubled_for + DURATION_TOLERANCE >= duration
    }

    fn is_best_effort(&self) -> bool {
        self.pod.qos == Qos::BestEffort
    }

    fn starving_usage(&self) -> VictimUsage {
        VictimUsage::Starving {
            used: self.last_interval.used,
            request: batch_request(&self.pod),
            waited: self.troubled_for,
        }
    }

    fn starving_event(&self) -> Event {
        let name = self.pod.full_name();
        let usage = self.starving_usage();
        let message = format!("{name} starves: {usage}; see `plimsoll why {name}`");
        Event::new(EventReason::Degraded, message)
    }

    fn slow_event(&self) -> Event {
        let name = self.pod.full_name();
        let seconds = self.troubled_for.as_secs();
        let millis = 1e3 * self.last_interval.mean_wait.as_secs_f64();
        let message = format!(
            "{name} has waited long for a CPU for {seconds} s, now {millis:.1} ms at a time; \
             `plimsoll why {name}` shows for whom"
        );
        Event::new(EventReason::Degraded, message)
    }
}

/// Finds the node's slow and starving pods from their cumulative CPU times.
#[derive(Default)]
pub(crate) struct WaitMonitor {
    read_at: Option<Moment>,
    pods: BTreeMap<PodUid, MonitoredPod>,
    last_slow_event_at: Option<Moment>,
    cooldown_started_at: Option<Moment>,
}

impl WaitMonitor {
    pub(crate) fn is_reading_due(&self, now: Moment) -> bool {
        has_passed(self.read_at, INTERVAL, now)
    }

    /// Takes each pod's totals, and returns the Events to emit. A pod that is missing from
    /// `readings` is forgotten, and starts afresh with its next reading.
    pub(crate) fn observe(
        &mut self,
        readings: Vec<(Arc<Pod>, PodCpuTimes)>,
        rules: WaitRules,
        now: Moment,
    ) -> Vec<(Event, EventSubject)> {
        let elapsed = now.since(self.read_at.unwrap_or(now));
        self.read_at = Some(now);

        let mut known_pods = mem::take(&mut self.pods);
        let mut events = Vec::new();

        for (pod, totals) in readings {
            // Totals that are stale, or that have fallen, give no interval.
            let monitored = match known_pods.remove(&pod.uid) {
                Some(mut known) if elapsed < STALE_AFTER && known.totals.ran <= totals.ran => {
                    known.update(pod, totals, elapsed, rules);
                    if let Some(event) = self.report(&mut known, rules, now) {
                        events.push((event, EventSubject::Pod(known.pod.clone())));
                    }
                    known
                }
                _ => MonitoredPod::new(pod, totals),
            };
            self.pods.insert(monitored.pod.uid.clone(), monitored);
        }
        events
    }

    /// Returns an order to evict the pod among `present` that has starved longest, if the policy
    /// asks for evictions and one is due.
    pub(crate) fn starvation_order(
        &self,
        present: &[Arc<Pod>],
        policy: &Sourced<StarvationSettings>,
        now: Moment,
        wall: Timestamp,
    ) -> Option<EvictionOrder> {
        let is_stale = has_passed(self.read_at, STALE_AFTER, now);
        let is_cooling_down = !has_passed(self.cooldown_started_at, EVICTION_COOLDOWN, now);
        if !policy.rule.evict || is_stale || is_cooling_down {
            return None;
        }

        // The policy may have changed since the pods were flagged.
        let mut starving: Vec<_> = self
            .starving_pods()
            .filter(|monitored| monitored.has_been_troubled_for(policy.rule.after))
            .collect();
        starving.sort_by_key(|monitored| Reverse(monitored.troubled_for));

        let candidates: Vec<_> = starving
            .into_iter()
            .filter_map(|monitored| eviction_candidate(monitored, present, wall))
            .take(MAX_CANDIDATES)
            .collect();
        if candidates.is_empty() {
            return None;
        }

        Some(EvictionOrder {
            cause: EvictionCause::Starvation,
            source: policy.source.clone(),
            reason: EvictionReason::Starvation {
                below: policy.rule.below,
            },
            candidates,
        })
    }

    pub(crate) fn start_eviction_cooldown(&mut self, now: Moment) {
        self.cooldown_started_at = Some(now);
    }

    pub(super) fn starving_pod_names(&self) -> Vec<String> {
        self.starving_pods()
            .map(|monitored| monitored.pod.full_name())
            .collect()
    }

    pub(super) fn slow_pod_names(&self) -> Vec<String> {
        self.pods
            .values()
            .filter(|monitored| monitored.is_flagged && !monitored.is_best_effort())
            .map(|monitored| monitored.pod.full_name())
            .collect()
    }

    pub(super) fn workloads_that_burst_would_help(&self) -> BTreeSet<String> {
        self.pods
            .values()
            .filter(|monitored| monitored.burst_hint_intervals > 0)
            .map(|monitored| monitored.pod.workload.to_string())
            .collect()
    }

    fn starving_pods(&self) -> impl Iterator<Item = &MonitoredPod> {
        self.pods
            .values()
            .filter(|monitored| monitored.is_flagged && monitored.is_best_effort())
    }

    /// Returns an Event for a flagged pod, unless the limits on Events hold it back.
    fn report(
        &mut self,
        monitored: &mut MonitoredPod,
        rules: WaitRules,
        now: Moment,
    ) -> Option<Event> {
        if !monitored.is_flagged || !has_passed(monitored.reported_at, POD_EVENT_INTERVAL, now) {
            return None;
        }

        let event = if monitored.is_best_effort() {
            monitored.starving_event().under(rules.starvation)
        } else if has_passed(self.last_slow_event_at, SLOW_EVENT_INTERVAL, now) {
            self.last_slow_event_at = Some(now);
            monitored.slow_event()
        } else {
            return None;
        };
        monitored.reported_at = Some(now);
        Some(event)
    }
}

/// Returns a starving pod as a candidate, if it is still present and may be evicted.
fn eviction_candidate(
    monitored: &MonitoredPod,
    present: &[Arc<Pod>],
    wall: Timestamp,
) -> Option<Candidate> {
    let pod = present.iter().find(|pod| pod.uid == monitored.pod.uid)?;

    // A bare pod stays, since nothing would create it again.
    let is_evictable = may_evict(pod, EvictionScope::All, EvictionCause::Starvation, wall);
    if !is_evictable || pod.workload.is_bare_pod() {
        return None;
    }

    Some(Candidate {
        pod: Arc::clone(pod),
        usage: monitored.starving_usage(),
        grace: None,
        needs_ready_replica: false,
        move_limit: MoveLimit::Enforced,
    })
}

fn batch_request(pod: &Pod) -> Millicores {
    match &pod.batch {
        Some(batch) => batch.whole.cpu_request,
        None => Millicores(0),
    }
}

/// Whether `duration` has passed since `start`. That is also so if there has been no start.
fn has_passed(start: Option<Moment>, duration: Duration, now: Moment) -> bool {
    start.is_none_or(|start| now.since(start) >= duration)
}
