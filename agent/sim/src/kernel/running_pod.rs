//! What one pod really uses, and the sum over all of a node's pods.

use std::{sync::Arc, time::Duration};

use plimsoll_core::model::{Amount, BurstRequest, Moment, Pod, Qos, Resources};

/// A pod counts as growing for this long after it stops, since nobody can know that at once.
const GROWTH_DETECTION_LAG: Duration = Duration::from_secs(2);

/// A pod on the node, with its true use in millicores and bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunningPod {
    /// The Pod object, as the API server has it.
    pub pod: Arc<Pod>,
    /// The CPU that the pod would use if nothing held it back.
    pub cpu_demand: f64,
    pub cpu_spike: Option<CpuSpike>,
    pub memory: f64,
    pub swapped: f64,
    /// The bytes by which the memory grows each second, until it reaches `memory_target`.
    pub growth_rate: f64,
    pub memory_target: f64,
    pub last_grew_at: Moment,
    /// Since when the pod has been growing past its request.
    pub leaking_since: Option<Moment>,
    /// The pod's memory must come from the last NUMA node.
    pub is_numa_confined: bool,
    pub exits_at: Option<Moment>,
    pub limit_cut: LimitCut,
}

/// A temporary rise in a pod's CPU demand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuSpike {
    pub ends_at: Moment,
    pub usual_demand: f64,
}

/// Kubelet's attempts to lower a pod's CPU limit after a resize.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LimitCut {
    pub attempts: u32,
    pub next_attempt_at: Moment,
}

impl RunningPod {
    pub(crate) fn is_best_effort(&self) -> bool {
        self.pod.qos == Qos::BestEffort
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.pod.termination_deadline.is_some()
    }

    /// Whether the pod asks for CPU burst, and is of a class that can have it.
    pub(crate) fn asks_for_burst(&self) -> bool {
        matches!(self.pod.burst_request, Some(BurstRequest::On(_))) && !self.is_best_effort()
    }

    pub(crate) fn batch_requests(&self) -> Resources {
        let batch = self.pod.batch.as_ref();
        batch.map(|batch| batch.requests).unwrap_or_default()
    }

    pub(crate) fn memory_request(&self) -> f64 {
        self.pod.memory_request().as_f64()
    }

    /// Grows the pod's memory over the `elapsed` time, which ends `now`.
    pub(super) fn grow(&mut self, elapsed: Duration, now: Moment) {
        let grown = self.memory + self.growth_rate * elapsed.as_secs_f64();
        self.memory = grown.min(self.memory_target);
        self.last_grew_at = now;
        if self.memory >= self.memory_target {
            self.growth_rate = 0.0;
        }

        if self.growth_rate > 0.0 && self.memory > self.memory_request() {
            self.leaking_since.get_or_insert(now);
        } else {
            self.leaking_since = None;
        }
    }
}

/// The sum of a node's pods, in millicores and bytes. *Online* pods are all but the BestEffort
/// ones.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PodTotals {
    pub requests: Resources,
    pub batch_requests: Resources,
    pub online_cpu: f64,
    pub best_effort_demand: f64,
    pub memory: f64,
    pub best_effort_memory: f64,
    pub swapped: f64,
    /// The memory of the pods that are confined to a NUMA node, or `None` if no pod is.
    pub confined_memory: Option<f64>,
    /// The growth in each second that will not stop at a pod's request.
    pub leak_rate: f64,
    /// What the growing pods still lack of their memory requests.
    pub unfilled_requests: f64,
    /// When the next pod exits, or the next CPU spike ends.
    pub next_change: Option<Moment>,
}

impl PodTotals {
    pub(super) fn add(&mut self, running: &RunningPod, now: Moment) {
        self.requests = self.requests + running.pod.requests;
        self.batch_requests = self.batch_requests + running.batch_requests();
        self.memory += running.memory;
        self.swapped += running.swapped;

        if running.is_best_effort() {
            self.best_effort_demand += running.cpu_demand;
            self.best_effort_memory += running.memory;
        } else {
            self.online_cpu += running.cpu_demand;
        }
        if running.is_numa_confined {
            *self.confined_memory.get_or_insert(0.0) += running.memory;
        }

        if running.growth_rate > 0.0 || now.since(running.last_grew_at) < GROWTH_DETECTION_LAG {
            self.unfilled_requests += (running.memory_request() - running.memory).max(0.0);
            if running.memory_target > running.memory_request() {
                self.leak_rate += running.growth_rate;
            }
        }

        let spike_end = running.cpu_spike.map(|spike| spike.ends_at);
        let changes = [self.next_change, running.exits_at, spike_end];
        self.next_change = changes.into_iter().flatten().min();
    }

    pub(crate) fn memory_is_growing(&self) -> bool {
        self.leak_rate + self.unfilled_requests > 0.0
    }
}
