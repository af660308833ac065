//! Forecasts how much memory the growing pods are about to take.
//!
//! A pod that is warming up grows as fast as one that leaks. What tells them apart is where they
//! stop, so the forecast takes each pod to stop at its request, or once past that, at its limit.

use std::time::Duration;

use crate::{
    decide::input::MemoryByPod,
    model::{Amount, Bytes, PodUid},
};

/// A pod with this share of the unexplained growth is a culprit.
const CULPRIT_SHARE: f64 = 0.25;

struct GrowingPod {
    cgroup: PodUid,
    bytes_per_second: f64,
    /// How many more bytes the pod is expected to take. It is infinite if nothing stops the pod.
    remaining: f64,
    is_within_request: bool,
}

/// The pods that grew between two samples.
pub(crate) struct GrowthForecast {
    pods: Vec<GrowingPod>,
}

impl GrowthForecast {
    pub(crate) fn between(from: &MemoryByPod, to: &MemoryByPod, elapsed: Duration) -> Self {
        let mut pods = Vec::new();
        for (cgroup, memory) in to {
            let before = from.get(cgroup).map_or(Bytes(0), |earlier| earlier.held);
            if memory.held <= before {
                continue;
            }

            // The earlier sample counts, so that a pod that has only just reached its request gets
            // one interval in which to stop there.
            let is_within_request = before < memory.request;
            let stops_at = if is_within_request {
                Some(memory.request.min(memory.limit.unwrap_or(memory.request)))
            } else {
                memory.limit
            };

            pods.push(GrowingPod {
                cgroup: cgroup.clone(),
                bytes_per_second: (memory.held - before).as_f64() / elapsed.as_secs_f64(),
                remaining: stops_at.map_or(f64::INFINITY, |end| (end - memory.held).as_f64()),
                is_within_request,
            });
        }
        Self { pods }
    }

    /// Gives each pod the greater of its rates here and in the interval before.
    ///
    /// The node and its pods are not read at one instant, so a pod that slows down would otherwise
    /// leave growth that no pod accounts for.
    pub(crate) fn keep_faster_rates(&mut self, earlier: &Self) {
        for pod in &mut self.pods {
            let same_pod = earlier.pods.iter().find(|other| other.cgroup == pod.cgroup);
            if let Some(before) = same_pod {
                pod.bytes_per_second = pod.bytes_per_second.max(before.bytes_per_second);
            }
        }
    }

    /// The bytes that the node will take in `span`, if its use now grows by `node_rate` a second.
    pub(crate) fn bytes_within(&self, node_rate: f64, span: Duration) -> f64 {
        let seconds = span.as_secs_f64();
        let pods_rate: f64 = self.pods.iter().map(|pod| pod.bytes_per_second).sum();

        // Where the node grows more slowly than its growing pods, their rates are scaled down to it.
        let scale = (node_rate / pods_rate.max(1.0)).min(1.0);
        let by_pods: f64 = self
            .pods
            .iter()
            .map(|pod| (pod.bytes_per_second * scale * seconds).min(pod.remaining))
            .sum();

        // Nothing is known to stop the growth that no pod accounts for.
        let unaccounted = (node_rate - pods_rate).max(0.0) * seconds;
        unaccounted + by_pods
    }

    /// The cgroups of the pods that drive `node_rate`. A pod is excused if the rest of its request
    /// fits in `headroom` bytes.
    pub(crate) fn culprits(&self, node_rate: f64, headroom: f64) -> Vec<PodUid> {
        let (excused, suspects): (Vec<_>, Vec<_>) = self
            .pods
            .iter()
            .partition(|pod| pod.is_within_request && pod.remaining < headroom);

        let excused_rate: f64 = excused.iter().map(|pod| pod.bytes_per_second).sum();
        let culprit_rate = CULPRIT_SHARE * (node_rate - excused_rate);
        suspects
            .into_iter()
            .filter(|pod| pod.bytes_per_second >= culprit_rate)
            .map(|pod| pod.cgroup.clone())
            .collect()
    }
}
