//! Which pods are to blame when memory runs out, judged by each pod's own request.

use std::cmp::Reverse;

use crate::{
    decide::input::{PodUse, Snapshot},
    model::{Amount, Bytes, PodUid},
};

/// Growth past a request counts from this share of the node's memory, or from this amount.
const LEAST_GROWTH_SHARE: f64 = 0.01;
const LEAST_GROWTH: Bytes = Bytes(64 << 20);

/// A pod's place among the victims of a memory shortage. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Blame {
    pub tier: Tier,
    /// Of two leaks, the one that drives the node's growth now goes first, and then the larger.
    leak: Reverse<Option<(bool, Bytes)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// The pod runs on room that online pods have left.
    Batch,
    OverRequest,
    WithinRequest,
}

impl Blame {
    /// `fast_growers` are the cgroups of the pods that drive the node's growth in these seconds.
    pub(crate) fn of(pod: &PodUse, snapshot: &Snapshot, fast_growers: &[PodUid]) -> Self {
        let request = pod.pod.memory_request();
        let held = pod.held.map(|held| held.now).or(pod.memory);
        let is_over_request = held.is_some_and(|held| held > request);

        let tier = if pod.pod.is_batch() {
            Tier::Batch
        } else if is_over_request {
            Tier::OverRequest
        } else {
            Tier::WithinRequest
        };

        let growth = growth_past_request(pod);
        let least = snapshot
            .node
            .real
            .allocatable
            .memory
            .scale(LEAST_GROWTH_SHARE);
        let grows_fast = fast_growers.contains(&pod.pod.cgroup_uid);
        let is_leaking = is_over_request && (grows_fast || growth > least.min(LEAST_GROWTH));
        Self {
            tier,
            leak: Reverse(is_leaking.then_some((grows_fast, growth))),
        }
    }

    /// Whether the pod is growing past its request.
    pub(crate) fn is_leaking(self) -> bool {
        self.leak.0.is_some()
    }
}

/// The pod that is growing fastest past its request, whether or not it may be evicted.
pub(crate) fn worst_leak<'a>(
    snapshot: &'a Snapshot,
    fast_growers: &[PodUid],
) -> Option<&'a PodUse> {
    let blamed = snapshot
        .pods
        .iter()
        .map(|pod| (pod, Blame::of(pod, snapshot, fast_growers)));
    let leaks = blamed.filter(|(_, blame)| blame.is_leaking());
    leaks
        .min_by_key(|(_, blame)| blame.leak)
        .map(|(pod, _)| pod)
}

/// Adds the name of the worst leak, if there is one, to an alarm's figures.
pub(crate) fn with_leak_named(
    figures: String,
    snapshot: &Snapshot,
    fast_growers: &[PodUid],
) -> String {
    let Some(leak) = worst_leak(snapshot, fast_growers) else {
        return figures;
    };
    let name = leak.pod.full_name();
    let request = leak.pod.memory_request();
    let held = leak
        .held
        .map(|held| held.now)
        .or(leak.memory)
        .unwrap_or_default();
    format!("{figures}; {name} has grown to {held}, past its request of {request}")
}

fn growth_past_request(pod: &PodUse) -> Bytes {
    let Some(held) = pod.held else {
        return Bytes(0);
    };
    held.now - held.recent_low.max(pod.pod.memory_request())
}
