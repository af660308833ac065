//! How much memory is left before kubelet or the kernel acts, and how fast it goes.

use std::time::Duration;

use crate::{
    decide::input::{MemorySample, PodsMemory},
    model::{Amount, Bytes, PodUid},
};

/// Kubelet's default eviction threshold.
const USUAL_THRESHOLD: Bytes = Bytes(100 << 20);
/// A limit is a whole number of pages, and a capacity need not be.
const ROUNDING: Bytes = Bytes(1 << 20);
/// A pod with this share of the growth is to blame for it.
const BLAME: f64 = 0.25;

/// A point at which something acts. Both amounts are in bytes, and negative once it is passed.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub name: &'static str,
    pub left: f64,
    /// What is left before the kernel kills. Absent for the policy's own line, which needs no proof.
    pub hard: Option<f64>,
}

impl Line {
    /// Kubelet's lines are inferred. Past one, either kubelet is at work or the line is wrong, so
    /// only the kernel's is left to go by.
    pub(crate) fn room(self) -> (&'static str, f64) {
        match self.hard {
            Some(hard) if self.left <= 0.0 => ("before the kernel kills", hard.max(1.0)),
            _ => (self.name, self.left),
        }
    }
}

impl MemorySample {
    /// What pods may hold besides huge pages. Kubelet takes those off the allocatable, and not off
    /// the limit of their cgroup.
    pub(super) fn ceiling(&self) -> Option<Bytes> {
        self.pods_limit.map(|limit| limit - self.node.huge_pages)
    }

    pub(super) fn lines(&self, least_free: Bytes) -> [Option<Line>; 3] {
        let (available, held) = (self.available.as_f64(), self.pods.as_f64());
        // Where kubelet does not enforce allocatable the limit is the capacity, and the gap below
        // it holds the reservations too.
        let enforced = self.pods_limit.is_some_and(|limit| {
            self.node.capacity == Bytes(0) || limit + ROUNDING < self.node.capacity
        });
        let gap = self.ceiling().unwrap_or(self.node.capacity) - self.node.allocatable;
        let is_known = enforced && self.node.capacity != Bytes(0);
        let assumed = self.node.eviction_threshold.unwrap_or(USUAL_THRESHOLD);
        let threshold = if is_known { gap } else { gap.min(assumed) };
        [
            self.ceiling().filter(|_| enforced).map(|ceiling| Line {
                name: "for pods",
                left: ceiling.min(self.node.allocatable).as_f64() - held,
                hard: Some(ceiling.as_f64() - held),
            }),
            Some(Line {
                name: "on the node above kubelet's threshold",
                left: available - threshold.as_f64(),
                hard: Some(available),
            }),
            (least_free > Bytes(0)).then(|| Line {
                name: "on the node above the policy's threshold",
                left: available - least_free.as_f64(),
                hard: None,
            }),
        ]
    }
}

/// One pod's growth, in bytes and bytes a second.
struct Grower {
    uid: PodUid,
    rate: f64,
    /// How much more it is expected to take.
    to_come: f64,
    within_request: bool,
}

/// What the pods are about to take.
#[derive(Default)]
pub(super) struct Growth(Vec<Grower>);

impl Growth {
    pub(crate) fn between(from: &PodsMemory, to: &PodsMemory, elapsed: Duration) -> Self {
        let growers = to.iter().filter_map(|(uid, pod)| {
            let before = from.get(uid).map_or(Bytes(0), |earlier| earlier.held);
            // One that has only just reached its request gets a span in which to stop there.
            let within_request = before < pod.request;
            let stop = within_request
                .then_some(pod.request)
                .into_iter()
                .chain(pod.limit)
                .min();
            (pod.held > before).then(|| Grower {
                uid: uid.clone(),
                rate: (pod.held - before).as_f64() / elapsed.as_secs_f64(),
                to_come: stop.map_or(f64::INFINITY, |stop| (stop - pod.held).as_f64()),
                within_request,
            })
        });
        Self(growers.collect())
    }

    /// Gives each pod the greater of its rates here and in the span before. The node and its pods
    /// are not read at one instant, so a pod that slows down would leave growth that nobody owns.
    pub(crate) fn or_as_fast_as(mut self, earlier: &Self) -> Self {
        for pod in &mut self.0 {
            let before = earlier.0.iter().find(|before| before.uid == pod.uid);
            pod.rate = pod.rate.max(before.map_or(0.0, |before| before.rate));
        }
        self
    }

    /// The bytes that a `rate` takes in `span`, if each pod stops at its request or its limit.
    pub(crate) fn within(&self, rate: f64, span: Duration) -> f64 {
        let (seconds, by_pods) = (
            span.as_secs_f64(),
            self.0.iter().map(|pod| pod.rate).sum::<f64>(),
        );
        let lasting = (rate / by_pods.max(1.0)).min(1.0);
        let taken = self
            .0
            .iter()
            .map(|pod| (pod.rate * lasting * seconds).min(pod.to_come));
        (rate - by_pods).max(0.0) * seconds + taken.sum::<f64>()
    }

    /// The pods that drive `rate`, other than those whose request `room` covers.
    pub(crate) fn culprits(&self, rate: f64, room: f64) -> Vec<PodUid> {
        let covered = |pod: &Grower| pod.within_request && pod.to_come < room;
        let excused: f64 = self
            .0
            .iter()
            .filter(|pod| covered(pod))
            .map(|pod| pod.rate)
            .sum();
        let blamed = |pod: &&Grower| !covered(pod) && pod.rate >= BLAME * (rate - excused);
        self.0
            .iter()
            .filter(blamed)
            .map(|pod| pod.uid.clone())
            .collect()
    }
}
