//! Chooses the candidates for an eviction, and ranks them.
//!
//! Pods are filtered first and ranked afterwards, so that a protected pod at the top blocks nothing.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use super::{
    blame::{self, Blame, Tier},
    exemption::may_evict,
    request::{EvictionRequest, StarvedResource},
};
use crate::{
    decide::{
        input::{PodUsage, Snapshot},
        reason::{RankedBy, Ranking, RunnerUp, VictimUsage},
    },
    model::{Bytes, Millicores, Pod, Resources},
    policy::{VictimRank, VictimSelection},
};

/// The least time between two moves of one workload.
pub(crate) const MOVE_INTERVAL: Duration = Duration::from_hours(1);
/// How many candidates one order may try.
const MAX_CANDIDATES: usize = 10;
/// A pod of this size matters on a node of any size, unless the policy sets its own least share.
const ALWAYS_SIGNIFICANT: Resources = Resources {
    cpu: Millicores(250),
    memory: Bytes(256 << 20),
};

/// A pod that an order may evict.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    pub usage: VictimUsage,
    /// The grace period of the eviction, or `None` for the pod's own.
    pub grace: Option<Duration>,
    /// The pod may go only if its workload has another ready replica, which the evictor must check.
    pub needs_ready_replica: bool,
    pub move_limit: MoveLimit,
}

/// What the budget's limit of one move an hour for each workload means for an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveLimit {
    Exempt,
    /// The eviction counts as a move, and does not wait for the limit.
    Counted,
    /// The pod may go only if its workload has not moved in the last hour.
    Enforced,
}

/// A pod that may be evicted, with what it is ranked by.
struct EligiblePod {
    pod: Arc<Pod>,
    /// The pod's use of what the node is short of.
    used: f64,
    /// The pod's part in a shortage of memory. There is none where CPU is short.
    blame: Option<Blame>,
    /// The pod is among the request's culprits.
    is_culprit: bool,
}

/// Returns the pods that may be evicted for `request`, the best first.
pub(crate) fn candidates(snapshot: &Snapshot, request: &EvictionRequest) -> Vec<Candidate> {
    let victims = &request.victims;
    let mut eligible = eligible_pods(snapshot, request);
    eligible.sort_by(|a, b| {
        let (ordering, _) = compare(&victims.ranking, a, b);
        ordering
    });

    let mut candidates = Vec::new();
    for (index, victim) in eligible.iter().enumerate().take(MAX_CANDIDATES) {
        let runner_up = eligible.get(index + 1).map(|next| {
            let (_, ranked_by) = compare(&victims.ranking, victim, next);
            let pod = next.pod.full_name();
            RunnerUp { pod, ranked_by }
        });
        let usage = VictimUsage::Ranked {
            resource: request.starved.resource(),
            numa_node: request.starved.numa_node(),
            amount: victim.used,
            ranking: Ranking {
                place: index + 1,
                eligible_pods: eligible.len(),
                runner_up,
            },
        };
        let grace = if victim.pod.reclaimed {
            victims.reclaimed_grace.or(victims.grace)
        } else {
            victims.grace
        };

        candidates.push(Candidate {
            pod: victim.pod.clone(),
            usage,
            grace,
            needs_ready_replica: victims.scope.needs_ready_replica(&victim.pod),
            move_limit: move_limit(snapshot, request, &victim.pod),
        });
    }
    candidates
}

/// Keeps the replacement of an evicted pod from being evicted within the hour. No field marks a
/// replacement, so every pod under an hour old is held to its workload's limit on moves.
fn move_limit(snapshot: &Snapshot, request: &EvictionRequest, pod: &Pod) -> MoveLimit {
    if !request.counts_as_move || pod.is_batch() {
        MoveLimit::Exempt
    } else if snapshot.age_of(pod) < MOVE_INTERVAL {
        MoveLimit::Enforced
    } else {
        MoveLimit::Counted
    }
}

/// Returns the pod's use of what the node is short of, if that is enough to be worth an eviction.
pub(super) fn significant_use(
    snapshot: &Snapshot,
    request: &EvictionRequest,
    usage: &PodUsage,
) -> Option<f64> {
    let share = request.victims.min_share;
    let mut threshold = share.0 * request.starved.total(snapshot);
    if share == VictimSelection::default().min_share {
        threshold = threshold.min(ALWAYS_SIGNIFICANT.get(request.starved.resource()));
    }

    let used = request.starved.used_by(usage)?;
    (used > 0.0 && used >= threshold).then_some(used)
}

/// Returns the pod whose growth past its request causes this shortage, if there is one.
pub(super) fn leak_behind<'a>(
    snapshot: &'a Snapshot,
    request: &EvictionRequest,
) -> Option<&'a PodUsage> {
    if request.starved == StarvedResource::Cpu {
        return None;
    }
    blame::worst_leak(snapshot, &request.culprits)
}

fn eligible_pods(snapshot: &Snapshot, request: &EvictionRequest) -> Vec<EligiblePod> {
    // Evicting a pod that keeps to its request would only give a leak more memory to fill.
    let spares_bystanders = leak_behind(snapshot, request).is_some();

    let mut eligible = Vec::new();
    let mut spares_hot_pod = false;
    for usage in &snapshot.pods {
        let pod = &usage.pod;
        let is_allowed = may_evict(pod, request.victims.scope, request.cause, snapshot.wall);
        if !is_allowed || request.spared.includes(snapshot, pod) {
            continue;
        }
        if request.spared.is_too_hot_to_move(usage) {
            spares_hot_pod = true;
            continue;
        }
        let Some(used) = significant_use(snapshot, request, usage) else {
            continue;
        };

        let blame = match request.starved {
            StarvedResource::Cpu => None,
            StarvedResource::Memory | StarvedResource::Numa(_) => {
                Some(Blame::of(usage, snapshot, &request.culprits))
            }
        };
        if spares_bystanders && blame.is_some_and(|blame| blame.tier == Tier::WithinRequest) {
            continue;
        }

        eligible.push(EligiblePod {
            pod: pod.clone(),
            used,
            blame,
            is_culprit: request.culprits.contains(&pod.cgroup_uid),
        });
    }

    // Cooler pods go in a hot one's place only if that can end the pressure.
    let relief: f64 = eligible.iter().map(|pod| pod.used).sum();
    if spares_hot_pod && relief < request.excess * request.starved.total(snapshot) {
        eligible.clear();
    }
    eligible
}

/// Orders two pods, of which the lesser is evicted first, and says which criterion decided.
fn compare(ranking: &[VictimRank], a: &EligiblePod, b: &EligiblePod) -> (Ordering, RankedBy) {
    // Blame and local data come before any ranking of the policy's.
    if a.blame != b.blame {
        let ranked_by = match a.blame {
            Some(blame) if blame.is_leaking() => RankedBy::Leak,
            Some(blame) if blame.tier == Tier::Batch => RankedBy::BatchPod,
            Some(_) | None => RankedBy::UseAboveRequest,
        };
        return (a.blame.cmp(&b.blame), ranked_by);
    }
    if a.pod.has_local_data != b.pod.has_local_data {
        let ordering = a.pod.has_local_data.cmp(&b.pod.has_local_data);
        return (ordering, RankedBy::NoLocalData);
    }

    // Use breaks any tie that the policy's ranking leaves.
    for rank in ranking.iter().chain([&VictimRank::Use]) {
        let (ordering, ranked_by) = compare_by(rank, a, b);
        if ordering.is_ne() {
            return (ordering, ranked_by);
        }
    }
    (Ordering::Equal, RankedBy::Tie)
}

fn compare_by(rank: &VictimRank, a: &EligiblePod, b: &EligiblePod) -> (Ordering, RankedBy) {
    match rank {
        VictimRank::Reclaimed => {
            let reclaimed_first = b.pod.reclaimed.cmp(&a.pod.reclaimed);
            (reclaimed_first, RankedBy::ReclaimedCores)
        }
        VictimRank::Qos => (a.pod.qos.cmp(&b.pod.qos), RankedBy::QosClass),
        VictimRank::Priority => (a.pod.priority.cmp(&b.pod.priority), RankedBy::Priority),
        VictimRank::Use if a.is_culprit != b.is_culprit => {
            let culprit_first = b.is_culprit.cmp(&a.is_culprit);
            (culprit_first, RankedBy::Growth)
        }
        VictimRank::Use => {
            let larger_first = b.used.total_cmp(&a.used);
            (larger_first, RankedBy::Use)
        }
        VictimRank::Label { key, values } => {
            let position = |pod: &Pod| {
                let label = pod.labels.get(key)?;
                values.iter().position(|value| value == label)
            };
            let later_value_first = position(&b.pod).cmp(&position(&a.pod));
            (later_value_first, RankedBy::Label)
        }
    }
}
