//! From an alarm to an order. Every reason for evicting passes through here.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Action, Note, NumaNode, PodUse, Snapshot,
    futility::{Futility, HALT, STRIKES},
    memory_pressure::HORIZON,
    victim::{self, Candidate, Spared},
};
use crate::{
    policy::{Governed, Source, Victims},
    units::{Amount, Moment, PodUid, Resource},
};

/// The least time between two evictions on a node, whatever their reasons.
const NODE_INTERVAL: Duration = Duration::from_secs(10);
/// An order that evicted nothing is not repeated sooner, however often the alarm rings.
const RETRY: Duration = Duration::from_secs(4);
/// How often it is said again that nothing may be evicted.
const REMINDER: Duration = Duration::from_secs(300);
/// A pod still there this long after its grace period is stuck, and is waited for no longer.
const OVERDUE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CpuPressure,
    MemoryPressure,
    NumaPressure,
    Watermark,
    /// `plimsoll release --drain`
    Release,
}

impl Cause {
    /// Those for which an agent evicts.
    pub const PRESSURES: [Self; 4] =
        [Self::CpuPressure, Self::MemoryPressure, Self::NumaPressure, Self::Watermark];

    pub fn name(self) -> &'static str {
        match self {
            Self::CpuPressure => "cpu_pressure",
            Self::MemoryPressure => "memory_pressure",
            Self::NumaPressure => "numa_pressure",
            Self::Watermark => "watermark",
            Self::Release => "release",
        }
    }
}

/// A rule's call for its taint, and perhaps for an eviction.
pub struct Alarm {
    pub source: Source,
    pub observe: bool,
    pub figures: String,
    pub relief: Option<Relief>,
}

/// What a node is short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Short {
    Cpu,
    Memory,
    Numa(NumaNode),
}

impl Short {
    pub fn used_by(self, pod: &PodUse) -> Option<f64> {
        match self {
            Self::Cpu | Self::Memory => pod.get(self.resource()),
            Self::Numa(node) => pod.numa.get(&node.id).map(|bytes| bytes.as_f64()),
        }
    }

    pub fn total(self, snapshot: &Snapshot) -> f64 {
        match self {
            Self::Cpu | Self::Memory => snapshot.node.real.allocatable.get(self.resource()),
            Self::Numa(node) => node.total.as_f64(),
        }
    }

    pub fn show(self, amount: f64) -> String {
        let place = if let Self::Numa(node) = self {
            format!(" on NUMA node {}", node.id.0)
        } else {
            String::new()
        };
        format!("{} {}{place}", self.resource(), self.resource().show(amount))
    }

    pub(super) fn resource(self) -> Resource {
        if self == Self::Cpu { Resource::Cpu } else { Resource::Memory }
    }
}

pub struct Relief {
    pub cause: Cause,
    pub short: Short,
    /// How far the rule's signal is past its bound, in the rule's own unit.
    pub excess: f64,
    /// The cgroups of the pods whose growth is the trouble, whatever their size.
    pub culprits: Vec<PodUid>,
    pub victims: Victims,
    pub spared: Spared,
    pub cooldown: Duration,
}

impl Relief {
    pub fn new(cause: Cause, short: Short, excess: f64, victims: &Victims) -> Self {
        Self {
            cause,
            short,
            excess,
            culprits: Vec::new(),
            victims: victims.clone(),
            spared: Spared::default(),
            cooldown: NODE_INTERVAL,
        }
    }
}

impl Alarm {
    pub fn new<T>(policy: &Governed<T>, figures: String) -> Self {
        Self { source: policy.source.clone(), observe: policy.observe, figures, relief: None }
    }

    pub fn relieved_by(self, relief: Option<Relief>) -> Self {
        Self { relief, ..self }
    }
}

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
    pub(super) futility: Futility,
}

impl Evictions {
    pub fn accepted(&mut self, cause: Cause, at: Moment) {
        self.accepted.insert(cause, at);
    }

    pub fn order(
        &mut self,
        snapshot: &Snapshot,
        alarm: &Alarm,
        notes: &mut Vec<Note>,
    ) -> Option<EvictionOrder> {
        let (relief, now) = (alarm.relief.as_ref()?, snapshot.now);
        let within = |at: Option<&Moment>, span| at.is_some_and(|at| now.since(*at) < span);
        let earlier = if alarm.observe { &self.observed } else { &self.accepted };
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
                notes.push(
                    Note::new(Action::NothingToEvict, message).by(&alarm.source, alarm.observe),
                );
                None
            }
            Some(_) if alarm.observe && within(self.observed.get(&relief.cause), REMINDER) => None,
            Some(first) if alarm.observe => {
                self.observed.insert(relief.cause, now);
                notes.push(first.would_go(&alarm.figures, &alarm.source));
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
                notes.push(Note::new(Action::Degraded, message).by(&alarm.source, false));
                None
            }
            Some(_) => {
                self.ordered.insert(relief.cause, now);
                self.candidates = candidates.iter().map(|each| each.pod.uid.clone()).collect();
                let (source, figures) = (alarm.source.clone(), alarm.figures.clone());
                Some(EvictionOrder { cause: relief.cause, source, figures, candidates })
            }
        }
    }

    /// Whether the last victim, or a terminating pod that is large for this node, is about to give
    /// its memory back. On a large node some small pod is always terminating.
    fn memory_is_coming_back(&self, snapshot: &Snapshot, relief: &Relief) -> bool {
        let patience = match relief.cause {
            Cause::MemoryPressure => HORIZON.as_secs_f64(),
            _ => f64::INFINITY,
        };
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
