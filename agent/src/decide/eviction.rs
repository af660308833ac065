//! From an alarm to a ranked list of victims. Every reason for evicting passes through here.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Action, Note, PodUse, Snapshot};
use crate::{
    model::{Pod, Qos},
    policy::{Governed, Scope, Source},
    units::{Moment, Resource},
};

/// The least time between two evictions on a node, whatever their reasons.
const NODE_INTERVAL: Duration = Duration::from_secs(10);
/// How often it is said again that nothing may be evicted.
const REMINDER: Duration = Duration::from_secs(300);
/// A pod with less than this share of the node is not worth evicting.
const MATTERS: f64 = 0.005;
/// How many candidates one order may try.
const CANDIDATES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CpuPressure,
    Watermark,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuPressure => "cpu_pressure",
            Self::Watermark => "watermark",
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

pub struct Relief {
    pub cause: Cause,
    pub short: Resource,
    pub scope: Scope,
    /// Best-effort pods do not count toward the pressure, so evicting one would not end it.
    pub spare_best_effort: bool,
    pub grace: Option<Duration>,
    pub cooldown: Duration,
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
    /// Best first, each with its use of what is short.
    pub candidates: Vec<(Arc<Pod>, String)>,
    pub grace: Option<Duration>,
}

#[derive(Default)]
pub struct Evictions {
    accepted: BTreeMap<Cause, Moment>,
    observed: BTreeMap<Cause, Moment>,
    reminded: BTreeMap<Cause, Moment>,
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
        if within(earlier.get(&relief.cause), relief.cooldown)
            || within(earlier.values().max(), NODE_INTERVAL)
        {
            return None;
        }
        let candidates = candidates(snapshot, relief);
        let mut note = |action, message| {
            notes.push(Note::new(action, message).by(&alarm.source, alarm.observe))
        };
        match candidates.first() {
            None if within(self.reminded.get(&relief.cause), REMINDER) => None,
            None => {
                self.reminded.insert(relief.cause, now);
                let (scope, short) = (describe(relief.scope), relief.short);
                note(
                    Action::NothingToEvict,
                    format!("{}, but no {scope} uses enough {short} to matter", alarm.figures),
                );
                None
            }
            Some((pod, used)) if alarm.observe => {
                self.observed.insert(relief.cause, now);
                note(
                    Action::Evict,
                    format!("evict {}, which uses {used}: {}", pod.full_name(), alarm.figures),
                );
                None
            }
            Some(_) => Some(EvictionOrder {
                cause: relief.cause,
                source: alarm.source.clone(),
                figures: alarm.figures.clone(),
                candidates,
                grace: relief.grace,
            }),
        }
    }
}

/// Filters first and ranks afterwards, so that a protected pod at the top blocks nothing.
fn candidates(snapshot: &Snapshot, relief: &Relief) -> Vec<(Arc<Pod>, String)> {
    let eligible = |each: &&PodUse| {
        let spared = relief.spare_best_effort && each.pod.qos == Qos::BestEffort;
        may_evict(&each.pod, relief.scope) && !spared
    };
    let mut ranked: Vec<_> = (snapshot.pods.iter().filter(eligible))
        .filter_map(|each| Some((&each.pod, each.get(relief.short)?)))
        .filter(|(_, used)| snapshot.share(relief.short, *used) >= MATTERS)
        .collect();
    ranked.sort_by(|(a, a_used), (b, b_used)| {
        (a.qos, a.priority).cmp(&(b.qos, b.priority)).then(b_used.total_cmp(a_used))
    });
    let best = ranked.into_iter().take(CANDIDATES);
    best.map(|(pod, used)| (pod.clone(), format!("{} {}", relief.short, relief.short.show(used))))
        .collect()
}

fn may_evict(pod: &Pod, scope: Scope) -> bool {
    let exempt = pod.daemon_set.is_some() || pod.mirror || pod.critical || pod.terminating;
    let in_scope = match scope {
        Scope::DeclaredEvictable => pod.declared_evictable,
        Scope::VolcanoBestEffort => pod.volcano_best_effort,
        Scope::All => true,
    };
    in_scope && !exempt
}

fn describe(scope: Scope) -> &'static str {
    match scope {
        Scope::DeclaredEvictable => "pod annotated katalyst.kubewharf.io/evictable=true",
        Scope::VolcanoBestEffort => "pod annotated volcano.sh/qos-level=BE",
        Scope::All => "pod that may be evicted",
    }
}
