//! Which pods must leave a node for the rest to fit its real size.

use std::sync::Arc;

use super::{
    eviction::EvictionOrder,
    victim::{self, Candidate},
};
use crate::{
    decide::input::Snapshot,
    model::{Pod, Resource, Resources, Taint},
    policy::{EvictionCause, EvictionScope, Source},
};

/// What the pods request beyond the real allocatable.
pub fn excess(snapshot: &Snapshot) -> Resources {
    snapshot.requests() - snapshot.node.real.allocatable
}

/// Absent until the node is closed, or the evicted pods' successors would come straight back.
pub fn order(snapshot: &Snapshot) -> Option<EvictionOrder> {
    snapshot
        .node
        .taints
        .contains(&Taint::Load)
        .then(|| EvictionOrder {
            cause: EvictionCause::Release,
            source: Source::Flag("--drain".into()),
            figures: format!("{} goes back to its real size", snapshot.node.name),
            candidates: candidates(snapshot),
        })
}

/// The pods whose eviction would help, best first. Those that are leaving count as gone.
pub fn candidates(snapshot: &Snapshot) -> Vec<Candidate> {
    let pods = snapshot.pods.iter().map(|each| &each.pod);
    let leaving = pods
        .clone()
        .filter(|pod| pod.termination_deadline.is_some())
        .map(|pod| pod.requests)
        .sum();
    let excess = excess(snapshot) - leaving;
    let relief = |requests: Resources| {
        let share = |each| requests.min(excess).get(each) / excess.get(each).max(1.0);
        share(Resource::Cpu) + share(Resource::Memory)
    };
    // Nothing would make a bare pod again.
    let may_go = |pod: &&Arc<Pod>| {
        victim::may_evict(
            pod,
            EvictionScope::All,
            EvictionCause::Release,
            snapshot.wall,
        ) && !pod.workload.is_bare_pod()
    };
    let mut helpful: Vec<_> = pods
        .filter(may_go)
        .filter(|it| relief(it.requests) > 0.0)
        .collect();
    helpful.sort_by(|a, b| {
        a.priority
            .cmp(&b.priority)
            .then(relief(b.requests).total_cmp(&relief(a.requests)))
    });
    let candidate = |pod: &Arc<Pod>| Candidate {
        pod: pod.clone(),
        used: format!("requests of {}", pod.requests),
        grace: None,
    };
    helpful.into_iter().map(candidate).collect()
}
