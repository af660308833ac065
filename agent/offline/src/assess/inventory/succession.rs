//! Joins the pods of one workload into replicas.
//!
//! Each rollout replaces a workload's pods with new ones under new names. A pod that starts once
//! another has ended counts as its successor, and the two become one timeline.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use plimsoll_core::decide::HistorySlot;

use super::listed_pod::ListedPod;
use crate::replay::{PodTimeline, UsageSample};

/// In a rollout, the readings of a pod and its successor overlap by up to this many steps.
const MAX_OVERLAP_STEPS: usize = 2;

/// A pod, or several pods that replaced one another.
pub(super) struct Succession<'a> {
    /// The latest of the pods that the cluster still has.
    pub(super) listed_pod: Option<&'a ListedPod>,
    pub(super) timeline: PodTimeline,
}

impl Succession<'_> {
    fn append(&mut self, successor: &Self) {
        for step in successor.timeline.steps() {
            if let Some(sample) = successor.timeline.at(step) {
                self.timeline.add(step, sample);
            }
        }
        self.listed_pod = successor.listed_pod.or(self.listed_pod);
    }
}

/// A succession whose last pod has ended, so that another pod can continue it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy {
    from_step: usize,
    succession_index: usize,
}

/// Returns the replicas of a workload, given its `listed_pods` of today and the `timelines` of all
/// its pods by name. The first of `slots` is step 0.
pub(super) fn of_workload<'a>(
    listed_pods: &'a [ListedPod],
    mut timelines: BTreeMap<String, PodTimeline>,
    slots: &Range<HistorySlot>,
) -> Vec<Succession<'a>> {
    let mut pods = Vec::new();
    for listed_pod in listed_pods {
        // A running pod holds its requests from its start on, with readings or without.
        let mut timeline = timelines.remove(listed_pod.name()).unwrap_or_default();
        timeline.fill_absences(running_steps(listed_pod, slots), UsageSample::MISSING);
        pods.push(Succession {
            listed_pod: Some(listed_pod),
            timeline,
        });
    }
    for timeline in timelines.into_values() {
        pods.push(Succession {
            listed_pod: None,
            timeline,
        });
    }

    // A pod exists without a break from its first reading to its last.
    for pod in &mut pods {
        pod.timeline.bridge_absences(usize::MAX);
    }
    join(pods)
}

/// Returns the steps from a running pod's start to the end of the history, and at least the last
/// step. A finished pod has none.
fn running_steps(pod: &ListedPod, slots: &Range<HistorySlot>) -> Range<usize> {
    let Some(since) = pod.running_since else {
        return 0..0;
    };
    let steps = slots.end.0 - slots.start.0;
    let start = (HistorySlot::of(since).0 - slots.start.0).clamp(0, steps - 1);
    start as usize..steps as usize
}

/// Appends each pod to the succession that ended last before it, if there is one.
fn join(mut pods: Vec<Succession<'_>>) -> Vec<Succession<'_>> {
    pods.retain(|pod| !pod.timeline.steps().is_empty());
    pods.sort_by_key(|pod| pod.timeline.steps().start);

    let mut successions: Vec<Succession> = Vec::new();
    let mut vacancies = BTreeSet::new();
    for pod in pods {
        let steps = pod.timeline.steps();
        let is_running = pod.listed_pod.is_some_and(ListedPod::is_running);
        let overlap = MAX_OVERLAP_STEPS.min(steps.len() / 2);

        let succession_index;
        if let Some(vacancy) = take_latest(&mut vacancies, steps.start + overlap) {
            succession_index = vacancy.succession_index;
            successions[succession_index].append(&pod);
        } else {
            succession_index = successions.len();
            successions.push(pod);
        }

        // Nothing follows a pod that still runs.
        if !is_running {
            vacancies.insert(Vacancy {
                from_step: steps.end,
                succession_index,
            });
        }
    }
    successions
}

/// Removes and returns the latest vacancy that is open at `step`.
fn take_latest(vacancies: &mut BTreeSet<Vacancy>, step: usize) -> Option<Vacancy> {
    let last_possible = Vacancy {
        from_step: step,
        succession_index: usize::MAX,
    };
    let latest = *vacancies.range(..=last_possible).next_back()?;
    vacancies.take(&latest)
}
