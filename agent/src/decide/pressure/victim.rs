//! Which pods may be evicted, and in what order.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use super::relief::Relief;
use crate::{
    decide::{
        input::{PodUse, Snapshot},
        reason::{Action, Note},
    },
    model::{Bytes, Millicores, Pod, Resources},
    policy::{Rank, Scope, Source, Victims},
};

/// How many candidates one order may try.
const CANDIDATES: usize = 10;
/// A pod of this size matters on a node of any size, unless the policy sets its own least share.
const ALWAYS_MATTERS: Resources = Resources { cpu: Millicores(250), memory: Bytes(256 << 20) };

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
        let message =
            format!("evict {}, which uses {}: {figures}", self.pod.full_name(), self.used);
        Note::new(Action::Evict, message).by(source, true)
    }
}

/// The pod's use of what is short, if that is enough to matter.
pub fn weight(snapshot: &Snapshot, relief: &Relief, pod: &PodUse) -> Option<f64> {
    let share = relief.victims.least_share;
    let mut least = share.0 * relief.short.total(snapshot);
    if share == Victims::default().least_share {
        least = least.min(ALWAYS_MATTERS.get(relief.short.resource()));
    }
    relief.short.used_by(pod).filter(|used| *used > 0.0 && *used >= least)
}

/// Filters first and ranks afterwards, so that a protected pod at the top blocks nothing.
pub fn candidates(snapshot: &Snapshot, relief: &Relief) -> Vec<Candidate> {
    let eligible = |each: &&PodUse| {
        may_evict(&each.pod, relief.victims.scope) && !relief.spared.includes(snapshot, &each.pod)
    };
    let weigh = |each: &PodUse| Some((each.pod.clone(), weight(snapshot, relief, each)?));
    let mut ranked: Vec<_> = snapshot.pods.iter().filter(eligible).filter_map(weigh).collect();
    let Victims { ranking, grace, reclaimed_grace, .. } = &relief.victims;
    let decisive = |a: &Weighed, b: &Weighed| {
        let ranks = ranking.iter().chain([&Rank::Use]);
        ranks.map(|rank| (rank, compare(rank, relief, a, b))).find(|(_, order)| order.is_ne())
    };
    ranked.sort_by(|a, b| decisive(a, b).map_or(Ordering::Equal, |(_, order)| order));
    let candidate = |(index, each @ (pod, used)): (usize, &Weighed)| {
        let ahead = ranked.get(index + 1).map(|next| {
            let by = decisive(each, next)
                .map_or("by chance", |(rank, _)| edge(rank, relief, [pod, &next.0]));
            format!(", ahead of {} {by}", next.0.full_name())
        });
        let (place, count, ahead) = (index + 1, ranked.len(), ahead.unwrap_or_default());
        let used =
            format!("{} (ranked {place} of {count} that may go{ahead})", relief.short.show(*used));
        Candidate {
            pod: pod.clone(),
            used,
            grace: reclaimed_grace.filter(|_| pod.reclaimed).or(*grace),
        }
    };
    ranked.iter().enumerate().take(CANDIDATES).map(candidate).collect()
}

/// What puts the first pod before the second.
fn edge(rank: &Rank, relief: &Relief, pods: [&Arc<Pod>; 2]) -> &'static str {
    match (rank, pods.map(|pod| relief.culprits.contains(&pod.cgroup_uid))) {
        (Rank::Reclaimed, _) => "as a reclaimed_cores pod",
        (Rank::Qos, _) => "by its lower QoS class",
        (Rank::Priority, _) => "by its lower priority",
        (Rank::Use, [true, false]) => "by its growth",
        (Rank::Use, _) => "by its greater use",
        (Rank::Label { .. }, _) => "by its label",
    }
}

/// A pod, and its use of what is short.
type Weighed = (Arc<Pod>, f64);

/// The lesser goes first.
fn compare(rank: &Rank, relief: &Relief, (a, a_used): &Weighed, (b, b_used): &Weighed) -> Ordering {
    let to_blame = |pod: &Pod| relief.culprits.contains(&pod.cgroup_uid);
    match rank {
        Rank::Reclaimed => b.reclaimed.cmp(&a.reclaimed),
        Rank::Qos => a.qos.cmp(&b.qos),
        Rank::Priority => a.priority.cmp(&b.priority),
        Rank::Use => to_blame(b).cmp(&to_blame(a)).then(b_used.total_cmp(a_used)),
        Rank::Label { key, values } => {
            let place =
                |pod: &Pod| values.iter().position(|value| pod.labels.get(key) == Some(value));
            place(b).cmp(&place(a))
        }
    }
}

pub fn may_evict(pod: &Pod, scope: Scope) -> bool {
    let exempt = pod.daemon_set.is_some() || pod.mirror || pod.critical || pod.gone_by.is_some();
    let in_scope = match scope {
        Scope::DeclaredEvictable => pod.declared_evictable,
        Scope::VolcanoBestEffort => pod.volcano_best_effort,
        Scope::All => true,
    };
    in_scope && !exempt
}

pub fn describe(scope: Scope) -> &'static str {
    match scope {
        Scope::DeclaredEvictable => "pod annotated katalyst.kubewharf.io/evictable=true",
        Scope::VolcanoBestEffort => "pod annotated volcano.sh/qos-level=BE",
        Scope::All => "pod that may be evicted",
    }
}
