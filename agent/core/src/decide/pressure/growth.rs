//! Follows each pod's memory over the last minutes, to tell a leak from a steady pod.
//!
//! The last few seconds are not enough: a pod may leak in steps, and stops growing once the node
//! is full.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    decide::input::{HeldMemory, PodUse, PodsMemory},
    model::{Bytes, Moment, PodUid},
};

/// How far back growth counts.
const WINDOW: Duration = Duration::from_secs(300);
/// The time between two samples that are kept, and between two readings on a calm node.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct GrowthTracker {
    pods: BTreeMap<PodUid, Samples>,
    read_at: Option<Moment>,
}

#[derive(Default)]
struct Samples {
    latest: Bytes,
    /// Oldest first.
    kept: VecDeque<(Moment, Bytes)>,
}

impl GrowthTracker {
    /// Whether the pods' memory should be read now, even if no rule is alarmed.
    pub fn is_due(&self, now: Moment) -> bool {
        self.read_at
            .is_none_or(|at| now.since(at) >= SAMPLE_INTERVAL)
    }

    pub fn observe(&mut self, pods: &PodsMemory, now: Moment) {
        self.read_at = Some(now);
        self.pods.retain(|uid, _| pods.contains_key(uid));

        for (uid, pod) in pods {
            let samples = self.pods.entry(uid.clone()).or_default();
            samples.latest = pod.held;
            samples.kept.retain(|(at, _)| now.since(*at) <= WINDOW);
            if samples
                .kept
                .back()
                .is_none_or(|(at, _)| now.since(*at) >= SAMPLE_INTERVAL)
            {
                samples.kept.push_back((now, pod.held));
            }
        }
    }

    /// Adds what is known of each pod to its readings.
    pub fn annotate(&self, pods: &mut [PodUse], now: Moment) {
        // The readings end with the last rule for memory, and an old leak must not be blamed.
        if self
            .read_at
            .is_none_or(|at| now.since(at) > 2 * SAMPLE_INTERVAL)
        {
            return;
        }
        for pod in pods {
            pod.held = self.pods.get(&pod.pod.cgroup_uid).map(|samples| {
                let kept = samples.kept.iter().map(|(_, bytes)| *bytes);
                HeldMemory {
                    now: samples.latest,
                    recent_low: kept.fold(samples.latest, Bytes::min),
                }
            });
        }
    }
}
