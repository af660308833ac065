//! Joins the pods of one workload into replicas.
//!
//! Each rollout replaces a workload's pods with new ones under new names, and a CronJob starts one
//! after another. A pod that starts once another has ended counts as its successor, and the two
//! become one timeline. Otherwise five short pods within one step would count as five at once.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_core::decide::HistorySlot;

use crate::{assess::history::ReplicaHistory, replay::UsageSample};

const SECONDS_PER_STEP: u64 = HistorySlot::SECONDS.unsigned_abs();
/// In a rollout, the readings of a pod and its successor overlap by up to this many seconds, but by
/// no more than a quarter of the successor's life.
const MAX_OVERLAP_SECONDS: u64 = 2 * SECONDS_PER_STEP;

/// One pod that may be joined with others.
pub(super) struct SinglePod {
    pub(super) replica: ReplicaHistory,
    pub(super) is_running: bool,
    /// For how many seconds it had samples in each step that it did not fill.
    pub(super) partial_steps: BTreeMap<usize, u32>,
}

/// When a pod ran, in seconds from the start of the history.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lifetime {
    earliest_start: u64,
    /// A pod that lies within one step may have started at any time that lets it end there.
    latest_start: u64,
    seconds: u64,
}

impl SinglePod {
    fn lifetime(&self) -> Lifetime {
        let steps = self.replica.timeline.steps();
        let seconds_in = |step: usize| {
            let partial = self.partial_steps.get(&step);
            partial.map_or(SECONDS_PER_STEP, |seconds| {
                SECONDS_PER_STEP.min((*seconds).into())
            })
        };

        let first_step_start = steps.start as u64 * SECONDS_PER_STEP;
        let latest_start = first_step_start + SECONDS_PER_STEP - seconds_in(steps.start);
        if steps.len() == 1 {
            return Lifetime {
                earliest_start: first_step_start,
                latest_start,
                seconds: seconds_in(steps.start),
            };
        }

        let last_step = steps.end - 1;
        let end = last_step as u64 * SECONDS_PER_STEP + seconds_in(last_step);
        Lifetime {
            earliest_start: latest_start,
            latest_start,
            seconds: end - latest_start,
        }
    }
}

/// A replica whose last pod has ended, so that another pod can continue it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy {
    from_second: u64,
    replica: usize,
}

/// Appends each pod to the replica that ended last before it, if there is one.
pub(super) fn join(mut pods: Vec<SinglePod>) -> Vec<ReplicaHistory> {
    pods.retain(|pod| !pod.replica.timeline.steps().is_empty());
    pods.sort_by_cached_key(|pod| {
        // The use settles ties, so that the pods' names do not.
        let millicores = pod
            .replica
            .timeline
            .samples()
            .map(|(_, sample)| sample.millicores as u64);
        (pod.lifetime(), pod.is_running, millicores.sum::<u64>())
    });

    let mut replicas: Vec<ReplicaHistory> = Vec::new();
    let mut vacancies = BTreeSet::new();
    for pod in pods {
        let lifetime = pod.lifetime();
        let overlap = MAX_OVERLAP_SECONDS.min(lifetime.seconds / 4);
        let mut start = lifetime.earliest_start;

        let index;
        if let Some(vacancy) = take_latest(&mut vacancies, lifetime.latest_start + overlap) {
            index = vacancy.replica;
            start = vacancy.from_second.clamp(start, lifetime.latest_start);
            append(&mut replicas[index], pod.replica);
        } else {
            index = replicas.len();
            replicas.push(pod.replica);
        }

        // Nothing follows a pod that still runs.
        if !pod.is_running {
            vacancies.insert(Vacancy {
                from_second: start + lifetime.seconds,
                replica: index,
            });
        }
    }
    replicas
}

/// Removes and returns the latest vacancy that is open at `second`.
fn take_latest(vacancies: &mut BTreeSet<Vacancy>, second: u64) -> Option<Vacancy> {
    let last_possible = Vacancy {
        from_second: second,
        replica: usize::MAX,
    };
    let latest = *vacancies.range(..=last_possible).next_back()?;
    vacancies.take(&latest)
}

/// Continues a replica with its successor, from which it takes everything but the timeline.
fn append(replica: &mut ReplicaHistory, successor: ReplicaHistory) {
    let mut timeline = std::mem::take(&mut replica.timeline);
    for (step, sample) in successor.timeline.samples() {
        timeline.merge(step, sample, in_one_step);
    }

    let first_step = successor.timeline.steps().start;
    timeline.set_requests(first_step, successor.timeline.requests_at(first_step));
    *replica = ReplicaHistory {
        timeline,
        ..successor
    };
}

/// Combines two pods that ran one after the other. Each one's CPU is its mean over the whole step.
fn in_one_step(earlier: UsageSample, later: UsageSample) -> UsageSample {
    // The sum is missing if either sample is, and then the other one counts alone.
    let greater = earlier.max(later);
    UsageSample {
        millicores: (earlier + later).or(greater).millicores,
        ..greater
    }
}
