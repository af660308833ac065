//! Predicts the peak that a node's pods will reach together in the next day.
//!
//! The prediction caps a dynamic ratio, so that a node that rests at night is not filled beyond what
//! its day allows. The pods' histories are added up slot by slot before any peak is taken: workloads
//! seldom peak at once, so a sum of peaks would be far too high.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    formula::{Assumptions, Formula},
    history::{History, HistorySlot, PartialHistory, Series},
    weekly_sum::{DailyPeaks, PodCounts, WeeklySum},
};
use crate::{
    decide::{input::Snapshot, reason::Derivation},
    model::{Amount, Bytes, PerResource, Pod, Qos, Ratio, Resource, Resources, Workload},
    policy::Amplification,
    text::pluralize,
};

/// The margin on CPU. It is added only as far as the static ratio binds anyway.
const CPU_MARGIN: f64 = 1.15;
/// The CPU peak of a pod with partial history seldom comes with the node's, so only this share of
/// it is added.
const SHARE_OF_PARTIAL_CPU_PEAK: f64 = 2.0 / 3.0;
/// Memory cannot be throttled, so its prediction is the highest peak with this margin.
const MEMORY_MARGIN: f64 = 1.1;
/// Each pod's memory is costly to read and moves slowly, so it is sampled only this often.
const MEMORY_SAMPLE_SECONDS: i64 = 60;

/// The prediction for each resource whose ratio is dynamic.
pub(crate) type Predictions = PerResource<Option<Prediction>>;

/// A predicted peak of one resource, and the ratio that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// The ratio's formula, with the predicted peak as its usage.
    pub formula: Formula,
    /// How many pods have a day of history.
    pub known_pods: usize,
    /// The Node's last predicted ratio, which stays a cap while the history behind it is lost.
    #[serde(rename = "held")]
    pub last_ratio: Option<Ratio>,
}

impl Prediction {
    /// The ratio that this prediction allows, before the static ratio caps it.
    pub fn ratio(&self) -> Ratio {
        let mut ratio = self.formula.ratio();
        if let Some(last) = self.last_ratio {
            ratio = ratio.min(last.0);
        }
        Ratio(ratio.max(1.0))
    }

    /// Whether the prediction rests on history, and not on requests alone.
    pub fn is_from_history(&self) -> bool {
        self.known_pods > 0 || self.last_ratio.is_some()
    }

    /// Lowers `ratio` to what this prediction allows, and records the steps.
    pub(super) fn cap(&self, ratio: Derivation) -> Derivation {
        let step = if self.known_pods == 0 {
            "requests, until there is a day of history"
        } else {
            "predicted peak"
        };
        let ratio = ratio.at_most(step, self.formula.expression());

        match self.last_ratio {
            Some(last) => ratio.at_most("last prediction, while history is lost", last.0),
            None => ratio,
        }
    }
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods = pluralize(self.known_pods, "pod");
        write!(f, "{}, from the history of {pods}", self.formula)
    }
}

/// The readings of one workload's pods in the current slot.
#[derive(Default)]
struct SlotReadings {
    cpu_sum: f64,
    cpu_count: u32,
    peak_memory: Option<Bytes>,
}

impl SlotReadings {
    /// What the history keeps of the slot: the mean of CPU, and the peak of memory.
    fn summary(&self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::Cpu if self.cpu_count == 0 => None,
            Resource::Cpu => Some(self.cpu_sum / f64::from(self.cpu_count)),
            Resource::Memory => self.peak_memory.map(Amount::as_f64),
        }
    }
}

/// Records the pods' use in a [`History`], and predicts the node's peak from it.
#[derive(Default)]
pub struct Predictor {
    history: Arc<History>,
    current_slot: HistorySlot,
    current_readings: BTreeMap<Workload, SlotReadings>,
    /// The period of [`MEMORY_SAMPLE_SECONDS`] in which memory was last sampled.
    memory_sampled_in: i64,
    sums: PerResource<WeeklySum>,
}

impl Predictor {
    /// Makes a predictor that goes on from `history`, which is copied only once it is added to.
    pub fn new(history: impl Into<Arc<History>>) -> Self {
        Self {
            history: history.into(),
            ..Self::default()
        }
    }

    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// Fills the gaps in a workload's history with what other nodes have seen of it.
    pub fn backfill(&mut self, workload: &Workload, series: &Series) {
        let history = Arc::make_mut(&mut self.history);
        history
            .series_mut(workload)
            .fill_from(series, self.current_slot);

        // The sums were built from the history as it was.
        self.sums = PerResource::default();
    }

    /// Whether this snapshot should have each pod's memory before it is observed.
    pub fn needs_pod_memory(&self, snapshot: &Snapshot) -> bool {
        memory_period(snapshot) != self.memory_sampled_in
    }

    /// Adds the pods' readings to the current slot.
    pub fn observe(&mut self, snapshot: &Snapshot) {
        self.advance_to(HistorySlot::of(snapshot.wall));
        self.memory_sampled_in = memory_period(snapshot);

        for usage in &snapshot.pods {
            if usage.is_placeholder() {
                continue;
            }

            // Looking the workload up first saves cloning its name in nearly every cycle.
            let workload = &usage.pod.workload;
            let readings = match self.current_readings.get_mut(workload) {
                Some(readings) => readings,
                None => self.current_readings.entry(workload.clone()).or_default(),
            };

            if let Some(cpu) = usage.cpu {
                readings.cpu_sum += cpu.as_f64();
                readings.cpu_count += 1;
            }
            readings.peak_memory = readings.peak_memory.max(usage.memory);
        }
    }

    /// Predicts the peak of each resource that has a target load.
    ///
    /// Best-effort CPU is left out if `best_effort_is_held_back`, since it then yields to other pods.
    pub fn predict(
        &mut self,
        snapshot: &Snapshot,
        best_effort_is_held_back: bool,
        rule: &Amplification,
    ) -> Predictions {
        self.advance_to(HistorySlot::of(snapshot.wall));

        PerResource::from_fn(|resource| {
            let assumptions = Assumptions::new(snapshot.pool.as_ref(), rule, resource)?;

            let best_effort_yields = best_effort_is_held_back && resource == Resource::Cpu;
            let pods: Vec<&Pod> = snapshot
                .pods
                .iter()
                .filter(|usage| !usage.is_placeholder())
                .map(|usage| usage.pod.as_ref())
                .filter(|pod| !snapshot.is_exclusive(pod))
                .filter(|pod| !(best_effort_yields && pod.qos == Qos::BestEffort))
                .collect();

            let static_ratio = rule.static_ratio[resource];
            Some(self.predict_resource(snapshot, &pods, &assumptions, static_ratio))
        })
    }

    /// The workloads that had no day of history in the last prediction.
    pub fn workloads_without_history(&self) -> impl Iterator<Item = &Workload> {
        let cpu = self.sums.cpu.workloads_without_history();
        cpu.chain(self.sums.memory.workloads_without_history())
    }

    fn predict_resource(
        &mut self,
        snapshot: &Snapshot,
        pods: &[&Pod],
        assumptions: &Assumptions,
        static_ratio: Ratio,
    ) -> Prediction {
        let resource = assumptions.resource;
        let last_slot = HistorySlot(self.current_slot.0 - 1);

        let requests: f64 = pods.iter().map(|pod| pod.requests.get(resource)).sum();
        let (reserved_pods, pods): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| pod.reserved);

        let mut counts = PodCounts::new();
        for pod in &pods {
            *counts.entry(&pod.workload).or_default() += 1;
        }
        let sum = &mut self.sums[resource];
        sum.update(&self.history, resource, last_slot, &counts);

        let (known_pods, other_pods): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| sum.includes(&pod.workload));
        let mut estimated = 0.0;
        for pod in other_pods {
            // If no pod has a day of history, partial history is ignored: adding up each pod's peak
            // would overestimate the node's.
            let partial = match self.history.series(&pod.workload) {
                Some(series) if !known_pods.is_empty() => series.summarize(resource, last_slot),
                Some(_) | None => None,
            };
            let from_request = pod.requests.get(resource) * assumptions.default_load_factor;
            estimated += estimate_pod_peak(resource, from_request, partial);
        }

        // A reserved pod counts as using its whole request all day, or its own peak if that is more.
        for pod in reserved_pods {
            let series = self.history.series(&pod.workload);
            let seen = series.and_then(|series| series.summarize(resource, last_slot));
            let peak = seen.map_or(0.0, |seen| seen.peak);
            estimated += peak.max(pod.requests.get(resource));
        }

        let peak = predicted_peak(assumptions, static_ratio, requests, sum.peaks, estimated);
        let last_ratio = if sum.history_has_a_day {
            None
        } else {
            snapshot.node.predicted_ratio(resource)
        };

        Prediction {
            formula: Formula::new(snapshot.node.real.allocatable, assumptions, requests, peak),
            known_pods: known_pods.len(),
            last_ratio,
        }
    }

    /// Moves the current slot's readings into the history, if `slot` is another one.
    fn advance_to(&mut self, slot: HistorySlot) {
        if slot == self.current_slot {
            return;
        }

        for (workload, readings) in std::mem::take(&mut self.current_readings) {
            for resource in Resource::ALL {
                if let Some(used) = readings.summary(resource) {
                    let series = Arc::make_mut(&mut self.history).series_mut(&workload);
                    series.record(resource, self.current_slot, used);
                }
            }
        }
        self.current_slot = slot;
    }
}

/// Raises each predicted peak that is under the use that the node already has.
pub(super) fn raise_to(
    predictions: &mut Predictions,
    usage: Resources,
    snapshot: &Snapshot,
    rule: &Amplification,
) {
    for resource in Resource::ALL {
        if let Some(prediction) = &mut predictions[resource]
            && let Some(assumptions) = Assumptions::new(snapshot.pool.as_ref(), rule, resource)
        {
            let Formula { requests, .. } = prediction.formula;
            let peak = prediction.formula.usage.max(usage.get(resource));
            prediction.formula =
                Formula::new(snapshot.node.real.allocatable, &assumptions, requests, peak);
        }
    }
}

fn memory_period(snapshot: &Snapshot) -> i64 {
    snapshot.wall.as_second() / MEMORY_SAMPLE_SECONDS
}

/// Estimates what a pod with no day of history adds to the node's peak.
///
/// `from_request` is the estimate with no sample at all: the pod's request at the default load factor.
fn estimate_pod_peak(
    resource: Resource,
    from_request: f64,
    partial: Option<PartialHistory>,
) -> f64 {
    let Some(partial) = partial else {
        return from_request;
    };

    match resource {
        Resource::Memory => from_request.max(partial.peak),
        Resource::Cpu => {
            // The request counts for less as more of the day has samples.
            let for_unseen_time = from_request * (1.0 - partial.days);
            for_unseen_time
                .max(partial.mean)
                .max(partial.peak * SHARE_OF_PARTIAL_CPU_PEAK)
        }
    }
}

/// Predicts the next day's peak of pods with these `requests`, from the `peaks` of those that have
/// history and the `estimated` peak of the others.
pub(super) fn predicted_peak(
    assumptions: &Assumptions,
    static_ratio: Ratio,
    requests: f64,
    peaks: DailyPeaks,
    estimated: f64,
) -> f64 {
    match assumptions.resource {
        Resource::Cpu => {
            let peak_at_static_ratio = requests * assumptions.target.0 / static_ratio.0;
            cpu_peak(peaks, estimated, peak_at_static_ratio)
        }
        Resource::Memory => peaks.highest * MEMORY_MARGIN + estimated,
    }
}

/// Predicts the next day's CPU peak from the known pods' peaks and the others' estimate.
///
/// A peak up to `peak_at_static_ratio` lowers no ratio, so a margin is free up to there.
fn cpu_peak(peaks: DailyPeaks, estimated: f64, peak_at_static_ratio: f64) -> f64 {
    let expected = peaks.expected_cpu() + estimated;

    let with_margin = peak_at_static_ratio.min(expected * CPU_MARGIN);
    expected.max(with_margin)
}
