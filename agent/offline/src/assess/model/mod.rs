//! Prepares a pool's history so that the search can replay it many times quickly.
//!
//! Whatever is the same in every trial is worked out here, once. The replicas and the nodes are put
//! in an order that depends only on their figures, so neither their names nor the order of the
//! input can change a result.

mod daemons;
mod eligibility;
mod large_pods;
mod layout;
mod node_order;
mod readings;
mod smt;
mod totals;
mod workloads;

use std::{collections::BTreeMap, ops::Range};

use plimsoll_core::model::{Qos, Resources};

pub use self::smt::SmtYield;
pub(super) use self::{
    daemons::DaemonLoad,
    layout::{Demand, Layout},
    totals::{PoolTotals, RequestsAndUsage},
};
use self::{
    daemons::DaemonLoads, eligibility::Eligibility, large_pods::LargePods, workloads::Workloads,
};
use super::history::{PoolHistory, ReplicaHistory};
use crate::replay::UsageSample;

/// A replica's start, end or change of requests.
#[derive(Clone, Copy)]
pub(super) struct ReplicaChange {
    /// An index into [`PoolHistory::replicas`].
    pub(super) replica: usize,
    /// The new requests, or `None` if the replica ends.
    pub(super) requests: Option<Resources>,
}

/// The two parts of a history, as ranges of steps. Both have as many steps with readings.
pub(super) struct HistoryHalves {
    /// The steps that the agents know when they place pods.
    pub(super) earlier: Range<usize>,
    /// The steps that they cannot know, and whose risk is reported.
    pub(super) later: Range<usize>,
}

/// One pool, ready for trials.
pub(super) struct PoolModel {
    /// The history. Here it has no missing reading, and its CPU is in units of [work](SmtYield).
    pub(super) pool: PoolHistory,
    /// The pool's figures as they were recorded.
    pub(super) totals: PoolTotals,
    pub(super) halves: HistoryHalves,
    /// The changes at the start of each step.
    pub(super) changes: Vec<Vec<ReplicaChange>>,
    /// The replicas that exist at the first step of each half, by that step.
    pub(super) existing_at: BTreeMap<usize, Vec<usize>>,
    pub(super) workloads: Workloads,
    pub(super) daemons: DaemonLoads,
    pub(super) eligibility: Eligibility,
    pub(super) smt: SmtYield,
    /// The greatest allocatable of any one node, for each resource.
    pub(super) largest_allocatable: Resources,
    /// The most that one pod can use, which is what the daemons leave of the largest node.
    pub(super) max_usage: UsageSample,
}

impl PoolModel {
    pub(super) fn new(mut pool: PoolHistory, smt: SmtYield) -> Self {
        sort_replicas(&mut pool.replicas);
        let eligibility = Eligibility::of(&mut pool);

        let coverage = readings::fill_missing(&mut pool);
        readings::limit_to_node_size(&mut pool);
        let totals = PoolTotals::of(&pool, &coverage);
        let halves = halves_of(&totals);
        let mut workloads = Workloads::of(&pool);

        convert_cpu_to_work(&mut pool, &totals, smt);
        workloads.add_weeks(&pool, halves.earlier.end);
        let daemons = DaemonLoads::of(&pool, halves.earlier.end);

        let largest = UsageSample::from_resources(pool.largest_allocatable());
        let max_usage = smt.capacity_of(largest) - daemons.highest_peak();
        Self {
            changes: changes_by_step(&pool),
            existing_at: [halves.earlier.start, halves.later.start]
                .map(|step| (step, replicas_at(&pool, step)))
                .into(),
            largest_allocatable: pool.largest_allocatable(),
            max_usage: max_usage.max(largest * 0.5),
            pool,
            totals,
            halves,
            workloads,
            daemons,
            eligibility,
            smt,
        }
    }

    pub(super) fn large_pods(&self) -> LargePods {
        LargePods::of(self)
    }

    pub(super) fn has_reading(&self, step: usize) -> bool {
        self.totals.by_step[step].is_some()
    }
}

/// Sorts by lifetime and requests first, so that a history with more use keeps its order. A trial
/// then also finds the pods of one step close together in memory.
fn sort_replicas(replicas: &mut [ReplicaHistory]) {
    replicas.sort_by_cached_key(|replica| {
        let timeline = &replica.timeline;
        let requests = timeline.highest_requests();
        let steps = timeline.steps();

        // Weighting by the step tells apart pods that use as much at different times.
        let mut total = [0_u64; 3];
        for (step, sample) in timeline.samples() {
            let millicores = sample.millicores as u64;
            total[0] += millicores;
            total[1] += sample.mib as u64;
            total[2] = total[2].wrapping_add(millicores * step as u64);
        }

        let scheduling = &replica.scheduling;
        (
            (steps.start, steps.end, requests.cpu, requests.memory),
            scheduling.requests.extended.clone(),
            (
                scheduling.constraints.can_exclude_pods(),
                replica.is_movable,
            ),
            total,
        )
    });
}

fn halves_of(totals: &PoolTotals) -> HistoryHalves {
    let end = totals.by_step.len();
    let read_steps: Vec<usize> = (0..end)
        .filter(|step| totals.by_step[*step].is_some())
        .collect();
    let middle = read_steps.get(read_steps.len() / 2).copied().unwrap_or(0);

    HistoryHalves {
        earlier: 0..middle.max(1),
        later: middle..end,
    }
}

/// Takes out of each reading the slowdown that it already had, on nodes as busy as they were then.
fn convert_cpu_to_work(pool: &mut PoolHistory, totals: &PoolTotals, smt: SmtYield) {
    let pool_size = pool.total_allocatable().cpu.0 as f32;
    let node_size = pool.largest_allocatable().cpu.0 as f32;

    let mut work_per_millicore = vec![1.0; pool.steps];
    for (factor, total) in work_per_millicore.iter_mut().zip(&totals.by_step) {
        let used = total.map_or(0.0, |total| total.usage.cpu.0 as f32).max(1.0);
        *factor = smt.work_in(used, pool_size.max(used)) / used;
    }

    for replica in &mut pool.replicas {
        // A batch pod's CPU yields to every other pod's.
        let yields = replica.pod.is_batch() && replica.pod.qos == Qos::BestEffort;

        for (first_step, samples) in replica.timeline.runs_mut() {
            for (sample, factor) in samples.iter_mut().zip(&work_per_millicore[first_step..]) {
                let if_alone = smt.work_in(sample.millicores, node_size);
                let work = if_alone.min(sample.millicores * factor);
                sample.millicores = if yields { 0.0 } else { work };
            }
        }
    }
}

fn replicas_at(pool: &PoolHistory, step: usize) -> Vec<usize> {
    let exists = |replica: &usize| pool.replicas[*replica].timeline.run_at(step).is_some();
    (0..pool.replicas.len()).filter(exists).collect()
}

fn changes_by_step(pool: &PoolHistory) -> Vec<Vec<ReplicaChange>> {
    // A replica ends in the step after its last, which may be one past the end of the history.
    let mut changes = vec![Vec::new(); pool.steps + 1];

    for (replica, ReplicaHistory { timeline, .. }) in pool.replicas.iter().enumerate() {
        let mut add = |step: usize, requests| {
            changes[step].push(ReplicaChange { replica, requests });
        };

        for run in timeline.runs() {
            add(run.first_step, Some(timeline.requests_at(run.first_step)));
            add(run.steps().end, None);
        }
        for resize in &timeline.request_changes {
            let run = timeline.run_at(resize.step);
            if run.is_some_and(|run| run.first_step < resize.step) {
                add(resize.step, Some(resize.requests));
            }
        }
    }
    changes
}
