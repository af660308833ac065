//! The whole node's memory, watched each second and on every alert of reclaim.
//!
//! Page cache is left out of every figure, so that streaming through it is no pressure.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    Cause,
    eviction::{Alarm, Relief, Short},
    numa_pressure::{NumaNode, TAINT_HOLD, little},
};
use crate::{
    policy::{self, Governed},
    units::{Amount, Bytes, Moment, PodUid},
};

/// Memory that would run out within this time is pressure.
pub const HORIZON: Duration = Duration::from_secs(30);
/// Growth and stalls must be seen in each of two spans this long, so one allocation is no trend.
const SPAN: Duration = Duration::from_millis(900);
/// With more than this share of the node left, fast growth is only a pod starting.
const NEAR: f64 = 1.0 / 3.0;
/// The share of the time that tasks spend in reclaim when they are stalling.
const STALLING: f64 = 0.2;
/// The victim may still be growing.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct MemorySignal {
    pub now: Moment,
    /// What the kernel could still give out, by dropping cache too.
    pub available: Bytes,
    /// What pods hold that cannot be dropped.
    pub pods: Bytes,
    /// The limit of the kubepods cgroup.
    pub pods_limit: Option<Bytes>,
    /// The total time in reclaim because the node was short, and at a limit. Only eBPF can tell.
    pub stalled: Option<(Duration, Duration)>,
    /// Read only while the node stalls.
    pub numa: Vec<NumaNode>,
    /// What each pod with a limit holds, and that limit. Read only while the watch is wary.
    pub limited: Option<BTreeMap<PodUid, (Bytes, Bytes)>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concern {
    #[default]
    Calm,
    /// The next signal should say what the pods with limits hold.
    Wary,
    Alarmed,
}

#[derive(Default)]
pub struct MemoryPressure {
    history: VecDeque<MemorySignal>,
    pub concern: Concern,
    /// The latest alarm: when, why, and what was short.
    latest: Option<(Moment, String, Short)>,
}

impl MemoryPressure {
    /// `real` is kubelet's own allocatable. With no signal there is no concern.
    pub fn observe(
        &mut self,
        signal: Option<MemorySignal>,
        real: Bytes,
        rule: &policy::MemoryPressure,
    ) {
        self.concern = Concern::Calm;
        let Some(signal) = signal else { return self.history.clear() };
        self.history.retain(|old| signal.now.since(old.now) < 6 * SPAN);
        self.history.push_back(signal);
        let before = |later: &MemorySignal| {
            self.history.iter().rev().find(|old| later.now.since(old.now) >= SPAN)
        };
        let spans = self
            .history
            .back()
            .and_then(|last| Some([before(before(last)?)?, before(last)?, last]));
        let Some(spans @ [_, middle, last]) = spans else { return };

        let (rooms, seconds) =
            (|signal: &MemorySignal| rooms(signal, real, rule), HORIZON.as_secs_f64());
        let mut found = stalls(spans, real);
        for (index, (what, room)) in rooms(last).into_iter().enumerate() {
            let growth = slowest(spans, |signal| -rooms(signal)[index].1).max(0.0) * seconds;
            if room < NEAR * real.as_f64() && growth * 1.5 >= room {
                self.concern = Concern::Wary;
                let Some(stopped) = stopped_by_limits(middle, last) else { continue };
                if (growth - stopped).max(0.0) >= room {
                    let [room, rate] = [room, growth / seconds].map(Bytes::from_f64);
                    let figures = match room {
                        Bytes(0) => format!("no memory is left {what}"),
                        _ => format!("{room} is left {what}, and use grows by {rate} a second"),
                    };
                    found = found.or(Some((figures, Short::Memory)));
                }
            }
        }
        if let Some((figures, short)) = found {
            (self.concern, self.latest) = (Concern::Alarmed, Some((last.now, figures, short)));
        }
    }

    pub fn alarm(
        &mut self,
        now: Moment,
        policy: Option<&Governed<policy::MemoryPressure>>,
    ) -> Option<Alarm> {
        let Some(policy) = policy else {
            *self = Self::default();
            return None;
        };
        let (_, figures, short) =
            self.latest.clone().filter(|latest| now.since(latest.0) < TAINT_HOLD)?;
        let mut relief = Relief::new(Cause::MemoryPressure, short, &policy.rule.victims);
        (relief.victims.grace, relief.victims.reclaimed_grace) = (Some(GRACE), None);
        Some(
            Alarm::new(policy, figures)
                .relieved_by((self.concern == Concern::Alarmed).then_some(relief)),
        )
    }
}

/// What is left, in bytes and perhaps negative, before kubelet or the kernel acts.
fn rooms(
    signal: &MemorySignal,
    real: Bytes,
    rule: &policy::MemoryPressure,
) -> [(&'static str, f64); 2] {
    // Kubelet's eviction threshold is what it takes off the kubepods limit to get allocatable.
    let threshold = signal.pods_limit.map_or(Bytes(0), |limit| limit - real);
    let most = signal.pods_limit.map_or(real, |limit| limit.min(real));
    [
        ("for pods", most.as_f64() - signal.pods.as_f64()),
        (
            "on the node above its threshold",
            signal.available.as_f64() - threshold.max(rule.least_free).as_f64(),
        ),
    ]
}

/// The lesser of the two spans' rates of change, a second.
fn slowest([first, middle, last]: [&MemorySignal; 3], value: impl Fn(&MemorySignal) -> f64) -> f64 {
    let rate = |from: &MemorySignal, to: &MemorySignal| {
        (value(to) - value(from)) / to.now.since(from.now).as_secs_f64()
    };
    rate(first, middle).min(rate(middle, last))
}

/// How much of the growth within the horizon the pods' own limits will stop.
fn stopped_by_limits(from: &MemorySignal, to: &MemorySignal) -> Option<f64> {
    let (before, times) =
        (from.limited.as_ref()?, HORIZON.div_duration_f64(to.now.since(from.now)));
    let stopped = to.limited.as_ref()?.iter().map(|(uid, (held, limit))| {
        let grown = *held - before.get(uid).map_or(Bytes(0), |earlier| earlier.0);
        (grown.scale(times) - (*limit - *held)).as_f64()
    });
    Some(stopped.sum())
}

/// Sustained reclaim, where there is little left to reclaim.
fn stalls(spans @ [.., last]: [&MemorySignal; 3], real: Bytes) -> Option<(String, Short)> {
    spans.iter().all(|signal| signal.stalled.is_some()).then_some(())?;
    let direct = slowest(spans, |signal| signal.stalled.unwrap_or_default().0.as_secs_f64());
    let at_limit = slowest(spans, |signal| signal.stalled.unwrap_or_default().1.as_secs_f64());
    let under_limit =
        last.pods_limit.map(|limit| limit - last.pods).filter(|left| *left < little(real));
    let (share, state, short) = if let Some(left) = under_limit.filter(|_| at_limit >= STALLING) {
        (at_limit, format!("{left} is left under the kubepods limit"), Short::Memory)
    } else if direct < STALLING {
        return None;
    } else if last.available < little(real) {
        (direct, format!("{} is available", last.available), Short::Memory)
    } else {
        let node = last.numa.iter().find(|node| node.is_short())?;
        (direct, node.describe(), Short::Numa(*node))
    };
    Some((format!("tasks spend {share:.1} s a second in reclaim, and {state}"), short))
}
