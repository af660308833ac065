//! What a cluster's monitoring has recorded of its pods and nodes, past and present.

use std::collections::BTreeMap;

use jiff::Timestamp;
use plimsoll_core::{
    decide::HistorySlot,
    model::{Amount, Bytes, Millicores, Resources, Workload},
};
use plimsoll_scheduler::ResourceList;

use crate::replay::PodTimeline;

/// The recorded history of a whole cluster, in steps of five minutes that count from `start`.
#[derive(Default)]
pub struct RecordedUsage {
    pub start: HistorySlot,
    pub steps: usize,
    /// The pods, by namespace and then by name.
    pub pods: BTreeMap<String, BTreeMap<String, RecordedPod>>,
    /// The use of each node, by the name or the address that its series have.
    pub nodes: BTreeMap<String, PodTimeline>,
    /// The nodes' use is that of the whole machines, and not only of their pods.
    pub nodes_include_system: bool,
    /// The reasons to distrust all of it.
    pub doubts: Vec<String>,
}

/// One pod, which may be long gone.
#[derive(Default)]
pub struct RecordedPod {
    pub timeline: PodTimeline,
    /// The name or the address of its node.
    pub node: Option<String>,
    /// Its workload, if kube-state-metrics has recorded its owner, or that it had none.
    pub workload: Option<Workload>,
    /// Its requests in cores, bytes or units, by the names that kube-state-metrics gives resources.
    pub requests: Option<BTreeMap<String, f64>>,
    /// For how many seconds it had samples in each step that it did not fill.
    pub partial_steps: BTreeMap<usize, u32>,
}

impl RecordedUsage {
    /// Returns the pod of this name, which is added if it is new.
    pub fn pod(&mut self, namespace: &str, name: &str) -> &mut RecordedPod {
        let pods = self.pods.entry(namespace.into()).or_default();
        pods.entry(name.into()).or_default()
    }

    /// Returns the pod of this name, if it has a reading.
    pub fn known_pod(&mut self, namespace: &str, name: &str) -> Option<&mut RecordedPod> {
        self.pods.get_mut(namespace)?.get_mut(name)
    }

    pub fn sample_count(&self) -> usize {
        self.all_pods().map(|pod| pod.timeline.sample_count()).sum()
    }

    pub fn all_pods(&self) -> impl Iterator<Item = &RecordedPod> {
        self.pods.values().flat_map(BTreeMap::values)
    }

    /// The step in which this time falls, or the nearest one.
    pub(super) fn step_of(&self, time: Timestamp) -> usize {
        let step = HistorySlot::of(time).since(self.start);
        step.clamp(0, self.steps.saturating_sub(1) as i64) as usize
    }

    /// Drops the steps before the first reading of any pod, which the server does not reach back to.
    pub(super) fn trim_start(&mut self) {
        let spans = self.all_pods().map(|pod| pod.timeline.steps());
        let Some(origin) = spans
            .filter(|span| !span.is_empty())
            .map(|span| span.start)
            .min()
        else {
            return;
        };

        self.start.0 += origin as i64;
        self.steps -= origin;
        for pod in self.pods.values_mut().flat_map(BTreeMap::values_mut) {
            pod.timeline.count_from(origin);
            let partial_steps = pod.partial_steps.split_off(&origin).into_iter();
            pod.partial_steps = partial_steps
                .map(|(step, seconds)| (step - origin, seconds))
                .collect();
        }
        for timeline in self.nodes.values_mut() {
            timeline.count_from(origin);
        }
    }

    /// Whether any pod has a reading in each step.
    pub(super) fn steps_with_readings(&self) -> Vec<bool> {
        let mut has_reading = vec![false; self.steps];
        for run in self.all_pods().flat_map(|pod| pod.timeline.runs()) {
            has_reading[run.steps()].fill(true);
        }
        has_reading
    }
}

impl RecordedPod {
    /// The recorded requests. Of other resources than CPU and memory, only the `known` ones count.
    pub(super) fn recorded_requests<'a>(
        &self,
        known: impl Iterator<Item = &'a String>,
    ) -> Option<ResourceList> {
        let amounts = self.requests.as_ref()?;
        let amount = |name: &str| amounts.get(name).copied().unwrap_or(0.0);

        let mut requests = ResourceList::for_pod(Resources {
            cpu: Millicores::from_f64((1000.0 * amount("cpu")).round()),
            memory: Bytes::from_f64(amount("memory")),
        });
        for name in known {
            // Kube-state-metrics writes `nvidia.com/gpu` as `nvidia_com_gpu`.
            let label = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            if amount(&label) > 0.0 {
                requests
                    .extended
                    .insert(name.clone(), amount(&label) as u64);
            }
        }
        Some(requests)
    }
}
