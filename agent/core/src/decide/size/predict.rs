//! The peak that a node's pods will reach together in the next day.
//!
//! Their histories are added up slot by slot before any peak is taken: workloads seldom peak at
//! once, so a sum of peaks would be far too high.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    formula::Formula,
    history::{Glimpse, History, Series, Slot},
    sum::{Counts, Sum},
};
use crate::{
    decide::{input::Snapshot, reason::Figure},
    model::{Amount, Bytes, PerResource, Pod, Qos, Ratio, Resource, Workload},
    policy::Amplification,
    text::pluralize,
};

/// However rare the week's highest CPU peak looks, this share of it is expected again.
const LEAST_OF_PEAK: f64 = 0.85;
/// Added to CPU as far as the static ratio leaves room that could not be sold anyway.
const FREE_MARGIN: f64 = 1.15;
/// A stranger's CPU peak seldom comes with the node's, so this share of it is added.
const OF_STRANGERS_PEAK: f64 = 2.0 / 3.0;
/// Memory cannot be throttled, so it gets the highest peak and this on top.
const MEMORY_MARGIN: f64 = 1.1;
/// Memory is costly to read, and moves slowly.
const MEMORY_SECONDS: i64 = 60;

/// Absent where the ratio is static.
pub(crate) type Predictions = PerResource<Option<Prediction>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// Its `usage` is the predicted peak.
    pub formula: Formula,
    /// How many pods have a day of history.
    pub known_pods: usize,
    /// The last predicted ratio, while the history behind it is lost.
    pub held: Option<Ratio>,
}

impl Prediction {
    /// The ratio before the static bound.
    pub fn ratio(&self) -> Ratio {
        Ratio(
            self.formula
                .ratio()
                .min(self.held.map_or(f64::INFINITY, |held| held.0))
                .max(1.0),
        )
    }

    /// Whether it rests on history, and not on requests alone.
    pub fn is_informed(&self) -> bool {
        self.known_pods > 0 || self.held.is_some()
    }

    pub(super) fn bound(&self, ratio: Figure) -> Figure {
        let step = match self.known_pods {
            0 => "requests, until there is a day of history",
            _ => "predicted peak",
        };
        let (ratio, lost) = (
            ratio.at_most(step, self.formula.term()),
            "last prediction, while history is lost",
        );
        self.held
            .iter()
            .fold(ratio, |ratio, held| ratio.at_most(lost, held.0))
    }
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, from the history of {}",
            self.formula,
            pluralize(self.known_pods, "pod")
        )
    }
}

/// One workload's readings in the slot that is still open.
#[derive(Default)]
struct Tally {
    cpu_sum: f64,
    cpu_readings: u32,
    most_memory: Option<Bytes>,
}

#[derive(Default)]
pub struct Predictor {
    history: Arc<History>,
    open: Slot,
    tallies: BTreeMap<Workload, Tally>,
    memory_minute: i64,
    sums: PerResource<Sum>,
}

impl Predictor {
    pub fn new(history: History) -> Self {
        Self::sharing(history.into())
    }

    pub fn sharing(history: Arc<History>) -> Self {
        Self {
            history,
            ..Self::default()
        }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn shared_history(&self) -> Arc<History> {
        self.history.clone()
    }

    /// Adds what other nodes have seen of a workload.
    pub fn learn(&mut self, workload: &Workload, series: &Series) {
        Arc::make_mut(&mut self.history)
            .series_mut(workload)
            .fill_from(series, self.open);
        self.sums = PerResource::default();
    }

    /// Whether this snapshot should have each pod's memory.
    pub fn needs_pod_memory(&self, snapshot: &Snapshot) -> bool {
        snapshot.wall.as_second() / MEMORY_SECONDS != self.memory_minute
    }

    pub fn observe(&mut self, snapshot: &Snapshot) {
        self.close_before(Slot::of(snapshot.wall));
        self.memory_minute = snapshot.wall.as_second() / MEMORY_SECONDS;
        for each in &snapshot.pods {
            let tally = match self.tallies.get_mut(&each.pod.workload) {
                Some(tally) => tally,
                None => self.tallies.entry(each.pod.workload.clone()).or_default(),
            };
            tally.cpu_sum += each.get(Resource::Cpu).unwrap_or(0.0);
            tally.cpu_readings += u32::from(each.cpu.is_some());
            tally.most_memory = tally.most_memory.max(each.memory);
        }
    }

    pub fn predict(
        &mut self,
        snapshot: &Snapshot,
        throttled: bool,
        rule: &Amplification,
    ) -> Predictions {
        self.close_before(Slot::of(snapshot.wall));
        PerResource::from_fn(|resource| {
            let (target, cap) = (rule.target_load[resource]?, rule.static_ratio[resource]);
            let yields = |qos| throttled && resource == Resource::Cpu && qos == Qos::BestEffort;
            let pods = snapshot.pods.iter().map(|each| &*each.pod);
            let pods: Vec<_> = pods
                .filter(|pod| !snapshot.is_exclusive(pod) && !yields(pod.qos))
                .collect();
            self.sum(resource, &pods);
            let sum = &self.sums[resource];
            let (known, unknown): (Vec<&Pod>, Vec<&Pod>) =
                pods.iter().partition(|pod| sum.knows(&pod.workload));
            let guess = |pod: &&Pod| {
                // Among strangers alone, the sum of their peaks would be far too high.
                let series = self
                    .history
                    .series(&pod.workload)
                    .filter(|_| !known.is_empty());
                let seen = series.and_then(|it| it.glimpse(resource, self.last_closed()));
                guess(resource, pod.requests.get(resource) / cap.0, seen)
            };
            let requests = pods
                .iter()
                .fold(0.0, |all, pod| all + pod.requests.get(resource));
            let guessed = unknown.iter().map(guess).sum();
            let usage = peak(resource, sum.peaks, guessed, requests * target.0 / cap.0);
            Some(Prediction {
                formula: Formula::new(snapshot, resource, requests, usage, target, cap),
                known_pods: known.len(),
                held: snapshot
                    .node
                    .predicted_ratio(resource)
                    .filter(|_| !sum.history_is_mature),
            })
        })
    }

    /// The workloads that the last prediction had to guess at.
    pub fn unknown(&self) -> impl Iterator<Item = &Workload> {
        self.sums.cpu.unknown().chain(self.sums.memory.unknown())
    }

    fn close_before(&mut self, now: Slot) {
        if now == self.open {
            return;
        }
        for (workload, tally) in std::mem::take(&mut self.tallies) {
            let cpu =
                (tally.cpu_readings > 0).then(|| tally.cpu_sum / f64::from(tally.cpu_readings));
            let memory = tally.most_memory.map(Amount::as_f64);
            for (resource, used) in [(Resource::Cpu, cpu), (Resource::Memory, memory)] {
                if let Some(used) = used {
                    Arc::make_mut(&mut self.history)
                        .series_mut(&workload)
                        .record(resource, self.open, used);
                }
            }
        }
        self.open = now;
    }

    fn sum(&mut self, resource: Resource, pods: &[&Pod]) {
        let mut counts = Counts::new();
        pods.iter()
            .for_each(|pod| *counts.entry(&pod.workload).or_default() += 1);
        let end = self.last_closed();
        self.sums[resource].update((&self.history, resource), end, &counts);
    }

    fn last_closed(&self) -> Slot {
        Slot(self.open.0 - 1)
    }
}

/// What a pod without a day of history adds to the peak. `unseen` is that with no reading at all.
fn guess(resource: Resource, unseen: f64, seen: Option<Glimpse>) -> f64 {
    match (seen, resource) {
        (None, _) => unseen,
        (Some(seen), Resource::Memory) => unseen.max(seen.peak),
        (Some(seen), Resource::Cpu) => (unseen * (1.0 - seen.days))
            .max(seen.mean)
            .max(seen.peak * OF_STRANGERS_PEAK),
    }
}

/// The next day's peak. Up to `free`, a higher one would lower no ratio.
fn peak(resource: Resource, (highest, second): (f64, f64), guessed: f64, free: f64) -> f64 {
    if resource == Resource::Memory {
        return highest * MEMORY_MARGIN + guessed;
    }
    let expected = f64::midpoint(highest, second).max(highest * LEAST_OF_PEAK) + guessed;
    expected.max(free.min(expected * FREE_MARGIN))
}
