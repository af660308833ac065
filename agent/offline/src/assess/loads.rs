//! Lays a pool's history out by step, so that the search can replay it many times quickly.
//!
//! A step is five minutes. Missing readings are filled in here, once for all trials.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use plimsoll_core::{
    decide::{History, SLOTS_PER_DAY, Series},
    model::{Amount, PerResource, Resource, Resources, Workload},
};

use super::pool::{PoolHistory, ReplicaHistory};
use crate::replay::{PodTimeline, UsageSample};

/// A reading stands in for missing ones for this many steps. After that, the pod counts as using
/// its request.
const MAX_HELD_STEPS: usize = 3;
/// A history with this many steps is long enough to set its first day aside.
const MIN_STEPS_FOR_WARM_UP: usize = 4 * SLOTS_PER_DAY;

/// The requests and the use of some pods, added up.
#[derive(Clone, Copy, Default)]
pub(super) struct RequestsAndUsage {
    pub(super) requests: Resources,
    pub(super) usage: Resources,
}

impl RequestsAndUsage {
    fn add(&mut self, requests: Resources, usage: Resources) {
        self.requests = self.requests + requests;
        self.usage = self.usage + usage;
    }
}

/// A replica's start, end or change of requests.
#[derive(Clone, Copy)]
pub(super) struct ReplicaChange {
    /// An index into [`PoolHistory::replicas`].
    pub(super) replica: usize,
    /// The new requests, or `None` if the replica ends.
    pub(super) requests: Option<Resources>,
}

/// The two parts of a history, as ranges of steps.
pub(super) struct HistoryHalves {
    /// The steps by which the policy and the number of nodes are chosen.
    pub(super) earlier: Range<usize>,
    /// The steps whose risk is reported.
    pub(super) later: Range<usize>,
}

/// The load of one pool's replicas at every step.
pub(super) struct PoolLoads {
    replica_count: usize,
    /// Each replica's use, in one row of `replica_count` samples for each step.
    usage: Vec<UsageSample>,
    /// The changes at the start of each step.
    pub(super) changes: Vec<Vec<ReplicaChange>>,
    /// The whole pool's load at each step. A step with no reading at all is `None`, and counts for
    /// nothing.
    pub(super) totals: Vec<Option<RequestsAndUsage>>,
    /// The load of all of a workload's pods, as the mean over all steps.
    pub(super) mean_by_workload: BTreeMap<Workload, RequestsAndUsage>,
    /// The history from which the simulated agents predict.
    pub(super) history: Arc<History>,
    /// The share of samples that lack a reading, or of steps that have none, whichever is greater.
    pub(super) missing_share: f64,
}

impl PoolLoads {
    pub(super) fn of(pool: &PoolHistory) -> Self {
        let mut builder = LoadsBuilder::new(pool);
        for (index, replica) in pool.replicas.iter().enumerate() {
            builder.add_replica(index, replica);
        }

        let totals = builder.totals.iter().zip(&builder.step_has_reading);
        let totals = totals.map(|(total, has_reading)| has_reading.then_some(*total));
        Self {
            replica_count: pool.replicas.len(),
            changes: changes_by_step(pool),
            totals: totals.collect(),
            history: Arc::new(agent_history(pool)),
            missing_share: builder.missing_share(),
            usage: builder.usage,
            mean_by_workload: builder.mean_by_workload,
        }
    }

    /// Returns each replica's use at `step`, which is zero for a replica that is absent.
    pub(super) fn usage_at(&self, step: usize) -> &[UsageSample] {
        let start = step * self.replica_count;
        &self.usage[start..start + self.replica_count]
    }

    /// Splits the history so that both halves have as many steps with readings. The first day of
    /// a long history is in neither half: it only feeds the prediction.
    pub(super) fn halves(&self) -> HistoryHalves {
        let end = self.totals.len();
        let read_steps: Vec<usize> = (0..end)
            .filter(|step| self.totals[*step].is_some())
            .collect();

        let middle = read_steps.get(read_steps.len() / 2).copied().unwrap_or(0);
        let start = if read_steps.len() >= MIN_STEPS_FOR_WARM_UP {
            read_steps[SLOTS_PER_DAY + 1]
        } else {
            0
        };

        HistoryHalves {
            earlier: start..middle.max(1),
            later: middle..end,
        }
    }
}

/// The tables of a [`PoolLoads`] while they are being filled, one replica at a time.
struct LoadsBuilder<'a> {
    pool: &'a PoolHistory,
    /// The cap on a pod's use, which cannot be more than the largest node has.
    max_usage: UsageSample,
    usage: Vec<UsageSample>,
    totals: Vec<RequestsAndUsage>,
    step_has_reading: Vec<bool>,
    mean_by_workload: BTreeMap<Workload, RequestsAndUsage>,
    samples: usize,
    incomplete_samples: usize,
}

impl<'a> LoadsBuilder<'a> {
    fn new(pool: &'a PoolHistory) -> Self {
        Self {
            pool,
            max_usage: UsageSample::from_resources(pool.largest_allocatable()),
            usage: vec![UsageSample::default(); pool.replicas.len() * pool.steps],
            totals: vec![RequestsAndUsage::default(); pool.steps],
            step_has_reading: vec![false; pool.steps],
            mean_by_workload: BTreeMap::new(),
            samples: 0,
            incomplete_samples: 0,
        }
    }

    fn add_replica(&mut self, index: usize, replica: &ReplicaHistory) {
        let mut last_complete = LastCompleteSample::NONE;
        let mut mean_requests = PerResource::<f64>::default();
        let mut mean_usage = PerResource::<f64>::default();

        for step in replica.timeline.steps() {
            let Some(measured) = replica.timeline.at(step) else {
                continue;
            };
            let requests = replica.timeline.requests_at(step);
            let sample = measured
                .or(last_complete.held_at(step))
                .or(UsageSample::from_resources(requests))
                .min(self.max_usage);
            let usage = sample.to_resources();

            self.usage[step * self.pool.replicas.len() + index] = sample;
            self.totals[step].add(requests, usage);
            for resource in Resource::ALL {
                mean_requests[resource] += requests.get(resource) / self.pool.steps as f64;
                mean_usage[resource] += usage.get(resource) / self.pool.steps as f64;
            }

            let has_cpu = measured.cpu().is_some();
            let has_memory = measured.memory().is_some();
            self.samples += 1;
            self.step_has_reading[step] |= has_cpu || has_memory;
            if has_cpu && has_memory {
                last_complete = LastCompleteSample { step, measured };
            } else {
                self.incomplete_samples += 1;
            }
        }

        let workload = replica.pod.workload.clone();
        self.mean_by_workload.entry(workload).or_default().add(
            Resources::from_fn(|resource| mean_requests[resource]),
            Resources::from_fn(|resource| mean_usage[resource]),
        );
    }

    fn missing_share(&self) -> f64 {
        let share_of_samples = self.incomplete_samples as f64 / self.samples.max(1) as f64;

        let unread_steps = self.step_has_reading.iter().filter(|is_read| !**is_read);
        let share_of_steps = unread_steps.count() as f64 / self.pool.steps as f64;

        share_of_samples.max(share_of_steps)
    }
}

/// A replica's latest sample that had a reading of both resources.
struct LastCompleteSample {
    step: usize,
    measured: UsageSample,
}

impl LastCompleteSample {
    const NONE: Self = Self {
        step: 0,
        measured: UsageSample::MISSING,
    };

    /// Returns the sample if it is recent enough to stand in for a missing reading at `step`.
    fn held_at(&self, step: usize) -> UsageSample {
        if step - self.step <= MAX_HELD_STEPS {
            self.measured
        } else {
            UsageSample::MISSING
        }
    }
}

fn changes_by_step(pool: &PoolHistory) -> Vec<Vec<ReplicaChange>> {
    // A replica ends in the step after its last, which may be one past the end of the history.
    let mut changes = vec![Vec::new(); pool.steps + 1];

    for (replica, ReplicaHistory { timeline, .. }) in pool.replicas.iter().enumerate() {
        let mut previous_requests = None;
        for step in timeline.steps() {
            let is_present = timeline.at(step).is_some();
            let requests = is_present.then(|| timeline.requests_at(step));
            if requests != previous_requests {
                changes[step].push(ReplicaChange { replica, requests });
                previous_requests = requests;
            }
        }

        if previous_requests.is_some() {
            changes[timeline.steps().end].push(ReplicaChange {
                replica,
                requests: None,
            });
        }
    }
    changes
}

/// Returns the history that an agent would have: for each workload, the use of one of its pods.
fn agent_history(pool: &PoolHistory) -> History {
    let mut timelines_by_workload = BTreeMap::<&Workload, Vec<&PodTimeline>>::new();
    for replica in &pool.replicas {
        let timelines = timelines_by_workload.entry(&replica.pod.workload);
        timelines.or_default().push(&replica.timeline);
    }

    let mut series_by_workload = BTreeMap::new();
    for (workload, timelines) in timelines_by_workload {
        let series = Series::from_fn(pool.steps, |resource, step| match resource {
            Resource::Cpu => mean_cpu(&timelines, step),
            Resource::Memory => greatest_memory(&timelines, step),
        });
        series_by_workload.insert(workload.clone(), series);
    }
    History::unbounded(series_by_workload)
}

fn mean_cpu(timelines: &[&PodTimeline], step: usize) -> Option<f64> {
    let mut sum = 0.0;
    let mut count: u32 = 0;
    for timeline in timelines {
        if let Some(cpu) = timeline.at(step).and_then(UsageSample::cpu) {
            sum += cpu.as_f64();
            count += 1;
        }
    }
    (count > 0).then(|| sum / f64::from(count))
}

fn greatest_memory(timelines: &[&PodTimeline], step: usize) -> Option<f64> {
    let samples = timelines.iter().filter_map(|timeline| timeline.at(step));
    let greatest = samples.filter_map(UsageSample::memory).max()?;
    Some(greatest.as_f64())
}
