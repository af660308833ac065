//! Chooses the pods that must leave an amplified node for the rest to fit its real size, as
//! `plimsoll release --drain` needs.

use super::{
    eviction::EvictionOrder,
    exemption::may_evict,
    victim::{Candidate, MoveLimit},
};
use crate::{
    decide::{
        input::Snapshot,
        reason::{EvictionReason, VictimUsage},
    },
    model::{Pod, Resource, Resources, Taint},
    policy::{EvictionCause, EvictionScope, Source},
};

/// What the pods request beyond the real allocatable.
pub fn excess(snapshot: &Snapshot) -> Resources {
    snapshot.requests() - snapshot.node.real.allocatable
}

/// Returns the order for the next eviction. There is none until the node has the load taint, or the
/// evicted pods' replacements would come straight back.
pub fn order(snapshot: &Snapshot) -> Option<EvictionOrder> {
    let node = &snapshot.node;
    if !node.taints.contains(&Taint::Load) {
        return None;
    }

    Some(EvictionOrder {
        cause: EvictionCause::Release,
        source: Source::Flag("--drain".into()),
        reason: EvictionReason::Drain {
            node: node.name.clone(),
        },
        candidates: candidates(snapshot),
    })
}

/// Returns the pods whose eviction would help: the lowest priority first, and within a priority the
/// one that helps most. Pods that are terminating count as gone.
pub fn candidates(snapshot: &Snapshot) -> Vec<Candidate> {
    let pods = snapshot.pods.iter().map(|usage| &usage.pod);
    let terminating = pods
        .clone()
        .filter(|pod| pod.termination_deadline.is_some());
    let excess = excess(snapshot) - terminating.map(|pod| pod.requests).sum();

    // Nothing would replace a bare pod.
    let mut helpful: Vec<_> = pods
        .filter(|pod| {
            may_evict(
                pod,
                EvictionScope::All,
                EvictionCause::Release,
                snapshot.wall,
            )
        })
        .filter(|pod| !pod.workload.is_bare_pod())
        .filter(|pod| benefit(pod, excess) > 0.0)
        .collect();
    helpful.sort_by(|a, b| {
        let most_helpful_first = benefit(b, excess).total_cmp(&benefit(a, excess));
        a.priority.cmp(&b.priority).then(most_helpful_first)
    });

    helpful
        .into_iter()
        .map(|pod| Candidate {
            pod: pod.clone(),
            usage: VictimUsage::Requests(pod.requests),
            grace: None,
            needs_ready_replica: false,
            move_limit: MoveLimit::Exempt,
        })
        .collect()
}

/// The shares of the excess CPU and of the excess memory that evicting `pod` would end, added up.
fn benefit(pod: &Pod, excess: Resources) -> f64 {
    let freed = pod.requests.min(excess);
    let share = |resource| freed.get(resource) / excess.get(resource).max(1.0);
    share(Resource::Cpu) + share(Resource::Memory)
}
