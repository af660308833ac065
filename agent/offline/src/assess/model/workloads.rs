//! What is worked out for each workload: the week that the agents predict from, and the requests
//! that a rightsizer would give it.

use std::collections::HashMap;

use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK, Series},
    model::{Resource, Resources, Workload},
};
use rayon::prelude::*;

use crate::{
    assess::history::PoolHistory,
    replay::{PodTimeline, UsageSample},
};

/// A rightsizer requests this percentile of a workload's CPU use, and the peak of its memory use.
const RIGHTSIZER_PERCENTILE: f64 = 0.99;
const RIGHTSIZER_MARGIN: f32 = 1.15;
/// A workload that has existed for less than this was new when its pods were placed.
const MIN_STEPS_TO_BE_KNOWN: usize = SLOTS_PER_DAY * 3 / 4;

/// A pool's workloads, each known by its index.
pub(crate) struct Workloads {
    index_by_replica: Vec<usize>,
    /// Each workload's replicas.
    replicas: Vec<Vec<usize>>,
    rightsized_requests: Vec<Resources>,
    /// What one pod used in each step of the week that the agents know, if it has a day of history.
    weeks: Vec<Option<Vec<UsageSample>>>,
}

impl Workloads {
    pub(super) fn of(pool: &PoolHistory) -> Self {
        let mut index_by_name = HashMap::new();
        let mut index_by_replica = Vec::new();
        let mut replicas: Vec<Vec<usize>> = Vec::new();
        for (replica, history) in pool.replicas.iter().enumerate() {
            let index = *index_by_name
                .entry(&history.pod.workload)
                .or_insert_with(|| {
                    replicas.push(Vec::new());
                    replicas.len() - 1
                });
            index_by_replica.push(index);
            replicas[index].push(replica);
        }

        let largest = pool.largest_allocatable();
        let rightsized_requests = replicas
            .par_iter()
            .map(|replicas| rightsized(&timelines_of(pool, replicas)).min(largest))
            .collect();

        Self {
            index_by_replica,
            replicas,
            rightsized_requests,
            weeks: Vec::new(),
        }
    }

    /// Works out each workload's week before the step `end`.
    pub(super) fn add_weeks(&mut self, pool: &PoolHistory, end: usize) {
        let week = |replicas: &Vec<usize>| {
            let workload = &pool.replicas[replicas[0]].pod.workload;
            week_before(end, workload, &timelines_of(pool, replicas))
        };
        self.weeks = self.replicas.par_iter().map(week).collect();
    }

    pub(crate) fn index_of(&self, replica: usize) -> usize {
        self.index_by_replica[replica]
    }

    /// Counts the replicas of this one's workload, which is the most that ran at once.
    pub(super) fn replica_count(&self, replica: usize) -> usize {
        self.replicas[self.index_of(replica)].len()
    }

    pub(crate) fn week_of(&self, replica: usize) -> Option<&[UsageSample]> {
        self.weeks[self.index_of(replica)].as_deref()
    }

    pub(crate) fn rightsized_requests(&self, replica: usize) -> Resources {
        self.rightsized_requests[self.index_of(replica)]
    }
}

fn timelines_of<'a>(pool: &'a PoolHistory, replicas: &[usize]) -> Vec<&'a PodTimeline> {
    let replicas = replicas.iter().map(|replica| &pool.replicas[*replica]);
    replicas.map(|replica| &replica.timeline).collect()
}

fn rightsized(timelines: &[&PodTimeline]) -> Resources {
    let mut millicores = Vec::new();
    let mut usage = UsageSample::default();
    for (_, sample) in timelines.iter().flat_map(|timeline| timeline.samples()) {
        millicores.push(sample.millicores);
        usage.mib = usage.mib.max(sample.mib);
    }

    let rank = (RIGHTSIZER_PERCENTILE * millicores.len() as f64).ceil() as usize;
    if let Some(index) = rank.checked_sub(1) {
        let (_, at_percentile, _) = millicores.select_nth_unstable_by(index, f32::total_cmp);
        usage.millicores = *at_percentile;
    }
    (usage * RIGHTSIZER_MARGIN).to_resources()
}

/// Returns the week before the step `end` as an agent's history would have it: the mean CPU and the
/// greatest memory of the workload's pods, with the gaps filled.
pub(super) fn week_before(
    end: usize,
    workload: &Workload,
    timelines: &[&PodTimeline],
) -> Option<Vec<UsageSample>> {
    let start = end.saturating_sub(SLOTS_PER_WEEK);
    let spans = || timelines.iter().map(|timeline| timeline.steps());
    let first_step = spans().map(|span| span.start).min()?.max(start);
    let last_step = spans().map(|span| span.end).max()?.min(end);
    if last_step < first_step + MIN_STEPS_TO_BE_KNOWN {
        return None;
    }

    let mut totals = vec![UsageSample::default(); end - start];
    let mut counts = vec![0_u32; end - start];
    for (step, sample) in timelines.iter().flat_map(|timeline| timeline.samples()) {
        if (start..end).contains(&step) {
            let total = &mut totals[step - start];
            total.millicores += sample.millicores;
            total.mib = total.mib.max(sample.mib);
            counts[step - start] += 1;
        }
    }

    let series = Series::from_fn(end - start, |resource, slot| {
        match (counts[slot], resource) {
            (0, _) => None,
            (count, Resource::Cpu) => Some(totals[slot].get(resource) / f64::from(count)),
            (_, Resource::Memory) => Some(totals[slot].get(resource)),
        }
    });
    let last_slot = HistorySlot((end - start - 1) as i64);
    let cpu = series.week(workload, Resource::Cpu, last_slot)?;
    let memory = series.week(workload, Resource::Memory, last_slot)?;

    let as_sample = |(cpu, memory)| {
        UsageSample::only(Resource::Cpu, cpu).or(UsageSample::only(Resource::Memory, memory))
    };
    Some(cpu.into_iter().zip(memory).map(as_sample).collect())
}
