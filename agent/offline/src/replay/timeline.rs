//! One pod's requests and use over time, in steps of five minutes.
//!
//! A timeline comes from a trace file or from Prometheus. It tells two kinds of gap apart. In an
//! *absence* the pod does not exist, and takes no space on a node. With a *missing reading* the pod
//! exists, and only its use is unknown.

use std::{iter, ops::Range};

use plimsoll_core::model::Resources;

use super::sample::{UsageSample, mean_reading};

/// The stored sample of a step in which the pod is absent. No real use is negative.
const ABSENT: UsageSample = UsageSample {
    millicores: -1.0,
    mib: -1.0,
};

/// The history of one pod.
#[derive(Clone, Debug, Default)]
pub struct PodTimeline {
    /// The step of `samples[0]`.
    first_step: usize,
    samples: Vec<UsageSample>,
    /// The pod's requests, in order of step.
    pub request_changes: Vec<RequestChange>,
}

/// The requests that a pod has from one step on.
#[derive(Clone, Copy, Debug)]
pub struct RequestChange {
    pub(crate) step: usize,
    pub requests: Resources,
}

impl PodTimeline {
    /// Returns the steps from the pod's first appearance to its last.
    pub(crate) fn steps(&self) -> Range<usize> {
        self.first_step..self.first_step + self.samples.len()
    }

    /// Returns the pod's use in `step`, or `None` if the pod is absent.
    pub fn at(&self, step: usize) -> Option<UsageSample> {
        let index = step.checked_sub(self.first_step)?;
        self.samples.get(index).copied().filter(is_present)
    }

    /// Returns the requests in force at `step`. The first requests also apply to earlier steps.
    pub(crate) fn requests_at(&self, step: usize) -> Resources {
        let changes = &self.request_changes;
        let changes_so_far = changes.partition_point(|change| change.step <= step);
        let in_force = changes.get(changes_so_far.saturating_sub(1));
        in_force.map(|change| change.requests).unwrap_or_default()
    }

    /// Returns the mean use over the steps that have a reading.
    pub(crate) fn mean(&self) -> UsageSample {
        // The comparison is false both for an absence and for NaN.
        let is_reading = |value: &f32| *value >= 0.0;
        let millicores = self.samples.iter().map(|sample| sample.millicores);
        let mib = self.samples.iter().map(|sample| sample.mib);

        UsageSample {
            millicores: mean_reading(millicores.filter(is_reading)),
            mib: mean_reading(mib.filter(is_reading)),
        }
    }

    /// Records the pod's use in `step`. If the step has a sample already, the greater reading of
    /// each resource counts.
    pub fn add(&mut self, step: usize, sample: UsageSample) {
        let merged = self.at(step).map_or(sample, |earlier| earlier.max(sample));
        self.extend_to(step);
        self.samples[step - self.first_step] = merged;
    }

    /// Records that the pod has `requests` from `step` on. Calls must come in order of step.
    pub(crate) fn set_requests(&mut self, step: usize, requests: Resources) {
        let latest = self.request_changes.last();
        if latest.is_none_or(|change| change.requests != requests) {
            self.request_changes.push(RequestChange { step, requests });
        }
    }

    /// Records `sample` for each of `steps` in which the pod is absent.
    pub(crate) fn fill_absences(&mut self, steps: Range<usize>, sample: UsageSample) {
        for step in steps {
            if self.at(step).is_none() {
                self.add(step, sample);
            }
        }
    }

    /// Turns each absence of up to `max_steps` into missing readings.
    pub(crate) fn bridge_absences(&mut self, max_steps: usize) {
        for absence in self.samples.split_mut(is_present) {
            if absence.len() <= max_steps {
                absence.fill(UsageSample::MISSING);
            }
        }
    }

    /// Grows the timeline to include `step`. The pod is absent in the new steps.
    fn extend_to(&mut self, step: usize) {
        if self.samples.is_empty() {
            self.first_step = step;
        }

        if step < self.first_step {
            let earlier_steps = iter::repeat_n(ABSENT, self.first_step - step);
            self.samples.splice(0..0, earlier_steps);
            self.first_step = step;
        } else if step >= self.steps().end {
            self.samples.resize(step + 1 - self.first_step, ABSENT);
        }
    }
}

fn is_present(sample: &UsageSample) -> bool {
    sample.millicores != ABSENT.millicores
}
