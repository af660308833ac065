//! Decides which pods are to blame when memory runs out, by measuring each against its own request.

use std::cmp::Reverse;

use crate::{
    decide::{
        input::{PodUsage, Snapshot},
        reason::Leak,
    },
    model::{Amount, Bytes, PodUid},
};

/// Growth past a request is a leak from this share of the node's memory on.
const LEAK_SHARE: f64 = 0.01;
/// On a large node it is a leak from this amount on already.
const LEAK_AMOUNT: Bytes = Bytes(64 << 20);

/// A pod's place among the victims of a memory shortage. The least is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Blame {
    pub(super) tier: Tier,
    /// Within a tier the worse leak comes first, and a pod with no leak last.
    leak: Reverse<Option<LeakSeverity>>,
}

/// The groups of victims, in the order of their eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// The pod runs on memory that online pods have left unused.
    Batch,
    OverRequest,
    WithinRequest,
}

/// How bad a leak is. One that drives the node's growth now is worse than any larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LeakSeverity {
    drives_growth: bool,
    growth_past_request: Bytes,
}

impl Blame {
    /// `culprits` are the cgroups of the pods that drive the node's growth in these seconds.
    pub(super) fn of(usage: &PodUsage, snapshot: &Snapshot, culprits: &[PodUid]) -> Self {
        let pod = &usage.pod;
        let is_over_request = memory_of(usage).is_some_and(|held| held > pod.memory_request());

        let tier = if pod.is_batch() {
            Tier::Batch
        } else if is_over_request {
            Tier::OverRequest
        } else {
            Tier::WithinRequest
        };

        let severity = LeakSeverity {
            drives_growth: culprits.contains(&pod.cgroup_uid),
            growth_past_request: growth_past_request(usage),
        };
        let node_memory = snapshot.node.real.allocatable.memory;
        let leak_threshold = node_memory.scale(LEAK_SHARE).min(LEAK_AMOUNT);
        let is_growing = severity.drives_growth || severity.growth_past_request > leak_threshold;

        Self {
            tier,
            leak: Reverse((is_over_request && is_growing).then_some(severity)),
        }
    }

    /// Whether the pod is growing past its request.
    pub(super) fn is_leaking(self) -> bool {
        self.leak.0.is_some()
    }
}

/// Returns the pod with the worst leak, whether or not it may be evicted.
pub(super) fn worst_leak<'a>(snapshot: &'a Snapshot, culprits: &[PodUid]) -> Option<&'a PodUsage> {
    snapshot
        .pods
        .iter()
        .map(|usage| (usage, Blame::of(usage, snapshot, culprits)))
        .filter(|(_, blame)| blame.is_leaking())
        .min_by_key(|(_, blame)| blame.leak)
        .map(|(usage, _)| usage)
}

/// Describes the worst leak, for an alarm's reason.
pub(super) fn describe_worst_leak(snapshot: &Snapshot, culprits: &[PodUid]) -> Option<Leak> {
    let usage = worst_leak(snapshot, culprits)?;
    Some(Leak {
        pod: usage.pod.full_name(),
        held: memory_of(usage).unwrap_or_default(),
        request: usage.pod.memory_request(),
    })
}

/// The pod's unreclaimable memory where that is tracked, and otherwise its working set.
fn memory_of(usage: &PodUsage) -> Option<Bytes> {
    usage.held.map(|held| held.now).or(usage.memory)
}

/// The part of the pod's recent growth that lies above its request.
fn growth_past_request(usage: &PodUsage) -> Bytes {
    let Some(held) = usage.held else {
        return Bytes(0);
    };
    held.now - held.recent_low.max(usage.pod.memory_request())
}
