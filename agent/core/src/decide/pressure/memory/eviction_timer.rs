//! Measures how long an eviction takes to free memory on this node. The memory pressure rule uses
//! that to start the next one early enough.

use std::time::Duration;

use crate::{
    decide::{
        input::{MemoryByPod, MemorySample},
        pressure::victim::Candidate,
    },
    model::{Amount, Bytes, Moment, PodUid},
};

/// The time from an order until its victim's memory is free, before one has been measured.
const DEFAULT_DURATION: Duration = Duration::from_secs(3);
/// An order that has freed nothing in this time is not measured.
const TIMEOUT: Duration = Duration::from_secs(30);

/// An order whose effect is awaited.
struct Measurement {
    ordered_at: Moment,
    /// The cgroup of each candidate, and its memory at the time of the order.
    candidates: Vec<(PodUid, Bytes)>,
}

#[derive(Default)]
pub(super) struct EvictionTimer {
    running: Option<Measurement>,
    measured: Option<Duration>,
}

impl EvictionTimer {
    /// How long the next eviction is expected to take.
    pub(super) fn expected_duration(&self) -> Duration {
        self.measured.unwrap_or(DEFAULT_DURATION)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(super) fn start(&mut self, candidates: &[Candidate], pods: &MemoryByPod, now: Moment) {
        let with_memory = candidates.iter().filter_map(|candidate| {
            let cgroup = &candidate.pod.cgroup_uid;
            Some((cgroup.clone(), pods.get(cgroup)?.held))
        });
        self.running = Some(Measurement {
            ordered_at: now,
            candidates: with_memory.collect(),
        });
    }

    /// Ends the measurement once a candidate has gone, or has freed half of its memory.
    pub(super) fn observe(&mut self, sample: &MemorySample) {
        let Some(measurement) = &self.running else {
            return;
        };
        let elapsed = sample.now.since(measurement.ordered_at);
        if elapsed > TIMEOUT {
            self.running = None;
            return;
        }

        let Some(pods) = &sample.by_pod else {
            return;
        };
        let memory_is_back = measurement.candidates.iter().any(|(cgroup, before)| {
            pods.get(cgroup)
                .is_none_or(|pod| pod.held < before.scale(0.5))
        });
        if !memory_is_back {
            return;
        }

        // A slow eviction is believed at once, and a quick one only by half.
        let mean = (elapsed + self.expected_duration()) / 2;
        self.measured = Some(elapsed.max(mean));
        self.running = None;
    }
}
