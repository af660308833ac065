//! Which pods may be evicted, and in what order.

use std::{cmp::Ordering, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    blame::{self, Blame, Tier},
    relief::{Relief, Short},
};
use crate::{
    decide::{
        input::{PodUse, Snapshot},
        reason::{Action, Note},
    },
    model::{Bytes, DoNotEvict, Millicores, Pod, Resources},
    policy::{EvictionCause, EvictionScope, Source, VictimRank, VictimSelection},
};

/// How many candidates one order may try.
const CANDIDATES: usize = 10;
/// A pod of this size matters on a node of any size, unless the policy sets its own least share.
const ALWAYS_MATTERS: Resources = Resources {
    cpu: Millicores(250),
    memory: Bytes(256 << 20),
};

#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    /// Its use of what is short, and why it has its place, in words.
    pub used: String,
    /// Absent: the pod's own grace period.
    pub grace: Option<Duration>,
}

impl Candidate {
    /// The report of an eviction that is only observed.
    pub fn would_go(&self, figures: &str, source: &Source) -> Note {
        let message = format!(
            "evict {}, which uses {}: {figures}",
            self.pod.full_name(),
            self.used
        );
        Note::new(Action::Evict, message).by(source, true)
    }
}

/// Why a rule may not evict a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exemption {
    Terminating,
    DaemonSet,
    Static,
    Critical,
    DoNotEvict(DoNotEvict),
    LocalData,
    OutOfScope(EvictionScope),
}

impl Exemption {
    /// Every eviction and every move is checked here.
    pub(crate) fn of(
        pod: &Pod,
        scope: EvictionScope,
        cause: EvictionCause,
        now: Timestamp,
    ) -> Option<Self> {
        let in_scope = match scope {
            EvictionScope::DeclaredEvictable => pod.declared_evictable,
            EvictionScope::VolcanoBestEffort => pod.volcano_best_effort,
            EvictionScope::All => true,
        };
        if pod.termination_deadline.is_some() {
            Some(Self::Terminating)
        } else if pod.daemon_set.is_some() {
            Some(Self::DaemonSet)
        } else if pod.mirror {
            Some(Self::Static)
        } else if pod.critical || pod.system_cores {
            Some(Self::Critical)
        } else if let Some(why) = pod.do_not_evict.filter(|why| why.applies_at(now)) {
            Some(Self::DoNotEvict(why))
        } else if pod.has_local_data && !cause.is_emergency() {
            Some(Self::LocalData)
        } else if !in_scope {
            Some(Self::OutOfScope(scope))
        } else {
            None
        }
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => f.write_str("it is already terminating"),
            Self::DaemonSet => f.write_str("it belongs to a DaemonSet"),
            Self::Static => f.write_str("it is a static pod"),
            Self::Critical => f.write_str("it is a system pod"),
            Self::DoNotEvict(why) => why.fmt(f),
            Self::LocalData => f.write_str("it would lose the data in its emptyDir"),
            Self::OutOfScope(scope) => write!(f, "it is no {}", describe(*scope)),
        }
    }
}

pub(crate) fn may_evict(
    pod: &Pod,
    scope: EvictionScope,
    cause: EvictionCause,
    now: Timestamp,
) -> bool {
    Exemption::of(pod, scope, cause, now).is_none()
}

pub(crate) fn describe(scope: EvictionScope) -> &'static str {
    match scope {
        EvictionScope::DeclaredEvictable => "pod annotated katalyst.kubewharf.io/evictable=true",
        EvictionScope::VolcanoBestEffort => "pod annotated volcano.sh/qos-level=BE",
        EvictionScope::All => "pod that may be evicted",
    }
}

/// The pod's use of what is short, if that is enough to matter.
pub(crate) fn weight(snapshot: &Snapshot, relief: &Relief, pod: &PodUse) -> Option<f64> {
    let share = relief.victims.min_share;
    let mut least = share.0 * relief.short.total(snapshot);
    if share == VictimSelection::default().min_share {
        least = least.min(ALWAYS_MATTERS.get(relief.short.resource()));
    }
    relief
        .short
        .used_by(pod)
        .filter(|used| *used > 0.0 && *used >= least)
}

/// The pod whose growth past its request causes this shortage.
pub(crate) fn leak_behind<'a>(snapshot: &'a Snapshot, relief: &Relief) -> Option<&'a PodUse> {
    match relief.short {
        Short::Cpu => None,
        Short::Memory | Short::Numa(_) => blame::worst_leak(snapshot, &relief.culprits),
    }
}

/// A pod that may be evicted, with what it is ranked by.
struct Ranked {
    pod: Arc<Pod>,
    /// Its use of what is short.
    used: f64,
    /// Absent where CPU is short.
    blame: Option<Blame>,
    is_culprit: bool,
}

/// Filters first and ranks afterwards, so that a protected pod at the top blocks nothing.
pub(crate) fn candidates(snapshot: &Snapshot, relief: &Relief) -> Vec<Candidate> {
    let VictimSelection {
        ranking,
        grace,
        reclaimed_grace,
        ..
    } = &relief.victims;
    let mut ranked = eligible(snapshot, relief);
    ranked.sort_by(|a, b| compare(ranking, a, b).0);

    let candidate = |(index, victim): (usize, &Ranked)| {
        let ahead = ranked.get(index + 1).map_or(String::new(), |next| {
            format!(
                ", ahead of {} {}",
                next.pod.full_name(),
                compare(ranking, victim, next).1
            )
        });
        let used = relief.short.show(victim.used);
        let place = index + 1;
        Candidate {
            pod: victim.pod.clone(),
            used: format!(
                "{used} (ranked {place} of {} that may go{ahead})",
                ranked.len()
            ),
            grace: if victim.pod.reclaimed {
                reclaimed_grace.or(*grace)
            } else {
                *grace
            },
        }
    };
    ranked
        .iter()
        .enumerate()
        .take(CANDIDATES)
        .map(candidate)
        .collect()
}

fn eligible(snapshot: &Snapshot, relief: &Relief) -> Vec<Ranked> {
    // Evicting a pod that keeps to its request would only give a leak more room to fill.
    let spares_bystanders = leak_behind(snapshot, relief).is_some();

    let mut eligible = Vec::new();
    for readings in &snapshot.pods {
        let pod = &readings.pod;
        let is_allowed = may_evict(pod, relief.victims.scope, relief.cause, snapshot.wall);
        if !is_allowed || relief.spared.includes(snapshot, pod) {
            continue;
        }
        let Some(used) = weight(snapshot, relief, readings) else {
            continue;
        };

        let blame = match relief.short {
            Short::Cpu => None,
            Short::Memory | Short::Numa(_) => Some(Blame::of(readings, snapshot, &relief.culprits)),
        };
        if spares_bystanders && blame.is_some_and(|blame| blame.tier == Tier::WithinRequest) {
            continue;
        }
        let is_culprit = relief.culprits.contains(&pod.cgroup_uid);
        eligible.push(Ranked {
            pod: pod.clone(),
            used,
            blame,
            is_culprit,
        });
    }
    eligible
}

/// Orders two pods, of which the lesser goes first, and says what puts the first before the second.
fn compare(ranking: &[VictimRank], a: &Ranked, b: &Ranked) -> (Ordering, &'static str) {
    let why_blamed = match a.blame {
        Some(blame) if blame.is_leaking() => "by its growth past its request",
        Some(Blame {
            tier: Tier::Batch, ..
        }) => "as a batch pod",
        _ => "by its use above its request",
    };
    // No policy's ranking comes before these.
    let fixed = [
        (a.blame.cmp(&b.blame), why_blamed),
        (
            a.pod.has_local_data.cmp(&b.pod.has_local_data),
            "by having no local data",
        ),
    ];
    let by_policy = ranking
        .iter()
        .chain([&VictimRank::Use])
        .map(|rank| compare_by(rank, a, b));

    let mut steps = fixed.into_iter().chain(by_policy);
    steps
        .find(|(order, _)| order.is_ne())
        .unwrap_or((Ordering::Equal, "by chance"))
}

fn compare_by(rank: &VictimRank, a: &Ranked, b: &Ranked) -> (Ordering, &'static str) {
    match rank {
        VictimRank::Reclaimed => (
            b.pod.reclaimed.cmp(&a.pod.reclaimed),
            "as a reclaimed_cores pod",
        ),
        VictimRank::Qos => (a.pod.qos.cmp(&b.pod.qos), "by its lower QoS class"),
        VictimRank::Priority => (a.pod.priority.cmp(&b.pod.priority), "by its lower priority"),
        VictimRank::Use if a.is_culprit != b.is_culprit => {
            (b.is_culprit.cmp(&a.is_culprit), "by its growth")
        }
        VictimRank::Use => (b.used.total_cmp(&a.used), "by its greater use"),
        VictimRank::Label { key, values } => {
            let place = |pod: &Pod| {
                values
                    .iter()
                    .position(|value| pod.labels.get(key) == Some(value))
            };
            (place(&b.pod).cmp(&place(&a.pod)), "by its label")
        }
    }
}
