//! The whole node's memory, watched each second and on every alert of reclaim.
//!
//! Page cache is left out of every figure, so that streaming through it is no pressure. Most growth
//! stops by itself, so it closes the node early and evicts only at the last safe moment.

use std::{collections::VecDeque, time::Duration};

use super::{
    blame::with_leak_named,
    memory_room::{Growth, Line},
    numa::TAINT_HOLD,
    relief::{Relief, Short},
    rule::{Alarm, Facts, Need, Rule},
    victim::Candidate,
};
use crate::{
    decide::input::{MemorySample, little},
    model::{Amount, Bytes, Moment, PodUid, Taint},
    policy::{self, EvictionCause, NodePolicy, Sourced},
};

/// Memory that would run out within this time is pressure.
const HORIZON: Duration = Duration::from_secs(30);
/// Growth and stalls must be seen in each of two spans this long, so one allocation is no trend.
const SPAN: Duration = Duration::from_millis(900);
/// With more than this share of the node left, fast growth is only a pod starting.
const NEAR: f64 = 1.0 / 3.0;
/// The share of the time that tasks spend in reclaim when they are stalling.
const STALLING: f64 = 0.2;
/// The victim may still be growing.
const GRACE: Duration = Duration::from_secs(1);
/// From an order until the victim's memory is back, on a node where that has not been timed yet.
const USUAL_EVICTION: Duration = Duration::from_secs(3);
const LEAST_LEAD: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Finding {
    figures: String,
    short: Short,
    /// By how many bytes it is too late to wait. Absent while there is time.
    excess: Option<f64>,
    culprits: Vec<PodUid>,
    /// How long the node can still wait for a terminating pod's memory.
    time_left: Duration,
}

#[derive(Default)]
pub(crate) struct MemoryPressureRule {
    history: VecDeque<MemorySample>,
    /// As of the last sample.
    pub alarmed: bool,
    latest: Option<(Moment, Finding)>,
    /// When the last order was given, and what its candidates held then.
    ordered: Option<(Moment, Vec<(PodUid, Bytes)>)>,
    eviction_time: Option<Duration>,
}

impl Rule for MemoryPressureRule {
    type Settings = policy::MemoryPressure;
    const TITLE: &str = "Memory pressure";
    const TAINT: Taint = Taint::MemoryPressure;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.memory_pressure
    }

    fn needs(&self, need: Need) -> bool {
        need == Need::PodMemory && self.alarmed
    }

    fn judge(&mut self, facts: &Facts, rule: &Self::Settings) -> Option<Alarm> {
        let is_recent = |latest: &(Moment, _)| facts.snapshot.now.since(latest.0) < TAINT_HOLD;
        let (
            _,
            Finding {
                figures,
                short,
                excess,
                culprits,
                time_left,
            },
        ) = self.latest.clone().filter(is_recent)?;
        let figures = with_leak_named(figures, facts.snapshot, &culprits);
        let relief = excess.filter(|_| self.alarmed).map(|excess| {
            let mut relief =
                Relief::new(EvictionCause::MemoryPressure, short, excess, &rule.victims);
            (relief.victims.grace, relief.victims.reclaimed_grace) = (Some(GRACE), None);
            Relief {
                culprits,
                patience: time_left,
                ..relief
            }
        });
        Some(Alarm { figures, relief })
    }
}

impl MemoryPressureRule {
    /// Whether the sample should say what each pod holds, which is costly to read. One span of growth
    /// is enough, so that the second can already be put down to its pods.
    pub(crate) fn wants_pods(&self, sample: &MemorySample, rule: &policy::MemoryPressure) -> bool {
        let lines = |sample: &MemorySample| sample.lines(rule.min_free);
        let nearing = self.before(sample).is_some_and(|before| {
            let seconds = sample.now.since(before.now).as_secs_f64();
            lines(before).into_iter().zip(lines(sample)).any(|pair| {
                let (Some(before), Some(line)) = pair else {
                    return false;
                };
                let (rate, room) = ((before.left - line.left).max(0.0) / seconds, line.room().1);
                room < 1.5 * NEAR * sample.node.allocatable.as_f64()
                    && 1.5 * rate * HORIZON.as_secs_f64() >= room
            })
        });
        // Stalls evict at once, so the pods are read from their first span on.
        let is_stalling = self
            .before(sample)
            .is_some_and(|before| stalls([before, sample]).is_some());
        nearing || is_stalling || self.ordered.is_some()
    }

    /// With no sample there is no alarm.
    pub(crate) fn observe(&mut self, sample: Option<MemorySample>, rule: &policy::MemoryPressure) {
        self.alarmed = false;
        let Some(sample) = sample else {
            return self.history.clear();
        };
        let now = sample.now;
        self.time_eviction(&sample);
        self.history.retain(|old| now.since(old.now) < 6 * SPAN);
        self.history.push_back(sample);
        let spans = self.history.back().and_then(|last| {
            let middle = self.before(last)?;
            Some([self.before(middle)?, middle, last])
        });
        if let Some(found) = spans.and_then(|spans| stalls(spans).or(self.trend(spans, rule))) {
            (self.alarmed, self.latest) = (true, Some((now, found)));
        }
    }

    /// Starts the clock on an eviction.
    pub(crate) fn ordered(&mut self, candidates: &[Candidate], now: Moment) {
        let Some(pods) = self
            .history
            .back()
            .and_then(|sample| sample.by_pod.as_ref())
        else {
            return;
        };
        let uids = candidates.iter().map(|each| &each.pod.cgroup_uid);
        let held = uids.filter_map(|uid| Some((uid.clone(), pods.get(uid)?.held)));
        self.ordered = Some((now, held.collect()));
    }

    fn time_eviction(&mut self, sample: &MemorySample) {
        self.ordered
            .take_if(|(at, _)| sample.now.since(*at) > HORIZON);
        let Some(pods) = &sample.by_pod else { return };
        let has_left = |(uid, held): &(PodUid, Bytes)| {
            pods.get(uid).is_none_or(|pod| pod.held < held.scale(0.5))
        };
        if let Some((at, _)) = self.ordered.take_if(|(_, held)| held.iter().any(has_left)) {
            // A slow one is believed at once, and a quick one by half.
            let took = sample.now.since(at);
            let mean = (took + self.eviction_time.unwrap_or(USUAL_EVICTION)) / 2;
            self.eviction_time = Some(took.max(mean));
        }
    }

    fn before(&self, later: &MemorySample) -> Option<&MemorySample> {
        self.history
            .iter()
            .rev()
            .find(|old| later.now.since(old.now) >= SPAN)
    }

    /// Growth that is on course for one of the lines. One that it is too late for goes first.
    fn trend(&self, spans: [&MemorySample; 3], rule: &policy::MemoryPressure) -> Option<Finding> {
        let [first, middle, last] = spans;
        let between = |from: &MemorySample, to: &MemorySample| {
            let elapsed = to.now.since(from.now);
            Some(Growth::between(
                from.by_pod.as_ref()?,
                to.by_pod.as_ref()?,
                elapsed,
            ))
        };
        let growth =
            between(middle, last)?.or_as_fast_as(&between(first, middle).unwrap_or_default());
        let lead = (3 * self.eviction_time.unwrap_or(USUAL_EVICTION)).clamp(LEAST_LEAD, HORIZON);
        let lines = |sample: &MemorySample| sample.lines(rule.min_free);
        let judge = |(index, line): (usize, Option<Line>)| {
            let (what, room) = line?.room();
            let rate = slowest(spans, |sample| Some(-lines(sample)[index]?.left))?.max(0.0);
            let near = room < NEAR * last.node.allocatable.as_f64();
            (near && growth.within(rate, HORIZON) >= room).then(|| Finding {
                figures: match [room, rate].map(Bytes::from_f64) {
                    [Bytes(0), _] => format!("no memory is left {what}"),
                    [room, rate] => {
                        format!("{room} is left {what}, and use grows by {rate} a second")
                    }
                },
                short: Short::Memory,
                excess: Some(growth.within(rate, lead) - room).filter(|excess| *excess >= 0.0),
                culprits: growth.culprits(rate, room),
                time_left: time_to_fill(room, rate),
            })
        };
        let found = lines(last).into_iter().enumerate().filter_map(judge);
        found.min_by_key(|finding| finding.excess.is_none())
    }
}

/// How long `room` bytes last at `rate` bytes a second. With no growth there is no hurry.
fn time_to_fill(room: f64, rate: f64) -> Duration {
    let time = Duration::try_from_secs_f64(room / rate).unwrap_or(HORIZON);
    time.clamp(LEAST_LEAD, HORIZON)
}

/// The least rate of change, a second, in the spans between these samples.
fn slowest<const SAMPLES: usize>(
    samples: [&MemorySample; SAMPLES],
    value: impl Fn(&MemorySample) -> Option<f64>,
) -> Option<f64> {
    let mut least = f64::INFINITY;
    for (from, to) in samples.iter().zip(&samples[1..]) {
        let seconds = to.now.since(from.now).as_secs_f64();
        least = least.min((value(to)? - value(from)?) / seconds);
    }
    Some(least)
}

/// Sustained reclaim, where there is little left to reclaim.
fn stalls<const SAMPLES: usize>(spans: [&MemorySample; SAMPLES]) -> Option<Finding> {
    let last = *spans.last()?;
    let direct = slowest(spans, |sample| Some(sample.stalled?.0.as_secs_f64()))?;
    let at_limit = slowest(spans, |sample| Some(sample.stalled?.1.as_secs_f64()))?;
    let little = little(last.node.allocatable);
    let under_limit = last
        .ceiling()
        .map(|ceiling| ceiling - last.pods)
        .filter(|left| *left < little);
    let (share, state, short, lack) =
        if let Some(left) = under_limit.filter(|_| at_limit >= STALLING) {
            let state = format!("{left} is left under the kubepods limit");
            (at_limit, state, Short::Memory, little - left)
        } else if direct < STALLING {
            return None;
        } else if last.available < little {
            let state = format!("{} is available", last.available);
            (direct, state, Short::Memory, little - last.available)
        } else {
            let node = last.pressed.first()?;
            (
                direct,
                node.describe(),
                Short::Numa(*node),
                node.low - node.free,
            )
        };
    Some(Finding {
        figures: format!("tasks spend {share:.1} s a second in reclaim, and {state}"),
        short,
        excess: Some(lack.as_f64()),
        culprits: Vec::new(),
        time_left: LEAST_LEAD,
    })
}
