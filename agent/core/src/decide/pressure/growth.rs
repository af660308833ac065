//! Follows each pod's memory over the last minutes, to tell a leak from a steady pod.
//!
//! The last few seconds are not enough: a pod may leak in steps, and stops growing once the node
//! is full.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    decide::input::{HeldMemory, MemoryByPod, PodUsage},
    model::{Bytes, Moment, PodUid},
};

/// How far back growth counts.
const WINDOW: Duration = Duration::from_secs(300);
/// The time between two samples that are kept, and between two readings on a calm node.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps recent samples of each pod's unreclaimable memory, by the UID of the pod's cgroup.
#[derive(Default)]
pub(crate) struct GrowthTracker {
    pods: BTreeMap<PodUid, PodSamples>,
    read_at: Option<Moment>,
}

#[derive(Default)]
struct PodSamples {
    latest: Bytes,
    /// The samples of the window, the oldest first.
    kept: VecDeque<(Moment, Bytes)>,
}

impl GrowthTracker {
    /// Whether the pods' memory should be read now, even if no rule has an alarm.
    pub(crate) fn is_due(&self, now: Moment) -> bool {
        self.read_at
            .is_none_or(|at| now.since(at) >= SAMPLE_INTERVAL)
    }

    /// Takes a reading of every pod, and forgets the pods that have gone.
    pub(crate) fn observe(&mut self, pods: &MemoryByPod, now: Moment) {
        self.read_at = Some(now);
        self.pods.retain(|uid, _| pods.contains_key(uid));

        for (uid, memory) in pods {
            let samples = self.pods.entry(uid.clone()).or_default();
            samples.add(memory.held, now);
        }
    }

    /// Adds each pod's present and recently lowest memory to its readings.
    pub(crate) fn annotate(&self, pods: &mut [PodUsage], now: Moment) {
        // The readings end with the last rule for memory, and an old leak must not be blamed.
        let is_stale = self
            .read_at
            .is_none_or(|at| now.since(at) > 2 * SAMPLE_INTERVAL);
        if is_stale {
            return;
        }

        for usage in pods {
            let samples = self.pods.get(&usage.pod.cgroup_uid);
            usage.held = samples.map(PodSamples::summary);
        }
    }
}

impl PodSamples {
    fn add(&mut self, held: Bytes, now: Moment) {
        self.latest = held;
        self.kept.retain(|(at, _)| now.since(*at) <= WINDOW);

        let last_kept = self.kept.back();
        if last_kept.is_none_or(|(at, _)| now.since(*at) >= SAMPLE_INTERVAL) {
            self.kept.push_back((now, held));
        }
    }

    fn summary(&self) -> HeldMemory {
        let kept = self.kept.iter().map(|(_, held)| *held);
        HeldMemory {
            now: self.latest,
            recent_low: kept.fold(self.latest, Bytes::min),
        }
    }
}
