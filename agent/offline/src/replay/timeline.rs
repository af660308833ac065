//! One pod's requests and use over time, in steps of five minutes.
//!
//! A timeline comes from a trace file or from Prometheus. It tells two kinds of gap apart. In an
//! *absence* the pod does not exist, and takes no space on a node. With a *missing reading* the pod
//! exists, and only its use is unknown.

use std::{iter, ops::Range};

use plimsoll_core::model::Resources;

use super::sample::UsageSample;

/// The history of one pod. Its size follows the steps in which the pod exists.
#[derive(Clone, Debug, Default)]
pub struct PodTimeline {
    /// The runs in order of step, with an absence between any two.
    runs: Vec<Run>,
    /// The pod's requests, in order of step.
    pub request_changes: Vec<RequestChange>,
}

/// A stretch of steps in all of which a pod exists.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) first_step: usize,
    pub(crate) samples: Vec<UsageSample>,
}

impl Run {
    pub(crate) fn steps(&self) -> Range<usize> {
        self.first_step..self.first_step + self.samples.len()
    }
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
        match (self.runs.first(), self.runs.last()) {
            (Some(first), Some(last)) => first.first_step..last.steps().end,
            _ => 0..0,
        }
    }

    pub(crate) fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Returns the run that includes `step`.
    pub(crate) fn run_at(&self, step: usize) -> Option<&Run> {
        let begun = self.runs.partition_point(|run| run.first_step <= step);
        let run = &self.runs[begun.checked_sub(1)?];
        run.steps().contains(&step).then_some(run)
    }

    /// Returns the pod's use in `step`, or `None` if the pod is absent.
    pub fn at(&self, step: usize) -> Option<UsageSample> {
        let run = self.run_at(step)?;
        Some(run.samples[step - run.first_step])
    }

    /// Returns each step in which the pod exists, with its use.
    pub(crate) fn samples(&self) -> impl Iterator<Item = (usize, UsageSample)> {
        let runs = self.runs.iter();
        runs.flat_map(|run| run.steps().zip(run.samples.iter().copied()))
    }

    /// Returns the first step of each run, with its samples to be changed.
    pub(crate) fn runs_mut(&mut self) -> impl Iterator<Item = (usize, &mut [UsageSample])> {
        let runs = self.runs.iter_mut();
        runs.map(|run| (run.first_step, run.samples.as_mut_slice()))
    }

    /// Counts the steps in which the pod exists.
    pub fn sample_count(&self) -> usize {
        self.runs.iter().map(|run| run.samples.len()).sum()
    }

    /// Returns the requests in force at `step`. The first requests also apply to earlier steps.
    pub(crate) fn requests_at(&self, step: usize) -> Resources {
        let changes = &self.request_changes;
        let changes_so_far = changes.partition_point(|change| change.step <= step);
        let in_force = changes.get(changes_so_far.saturating_sub(1));
        in_force.map(|change| change.requests).unwrap_or_default()
    }

    /// Returns the most that the pod ever requests of each resource.
    pub(crate) fn highest_requests(&self) -> Resources {
        let requests = self.request_changes.iter().map(|change| change.requests);
        requests.fold(Resources::default(), Resources::max)
    }

    /// Returns the pod's highest reading of each resource, or zero if it has none.
    pub(crate) fn peak(&self) -> UsageSample {
        let samples = self.runs.iter().flat_map(|run| &run.samples).copied();
        samples.fold(UsageSample::default(), UsageSample::max)
    }

    /// Records the pod's use in `step`. If the step has a sample already, the greater reading of
    /// each resource counts.
    pub fn add(&mut self, step: usize, sample: UsageSample) {
        self.merge(step, sample, UsageSample::max);
    }

    /// Records the pod's use in `step`, and has `combine` join it with any that is there already.
    pub(crate) fn merge(
        &mut self,
        step: usize,
        sample: UsageSample,
        combine: impl FnOnce(UsageSample, UsageSample) -> UsageSample,
    ) {
        let mut next = self.runs.partition_point(|run| run.first_step <= step);
        let previous = self.runs[..next].last_mut();

        match previous {
            Some(run) if step < run.steps().end => {
                let stored = &mut run.samples[step - run.first_step];
                *stored = combine(*stored, sample);
                return;
            }
            Some(run) if step == run.steps().end => run.samples.push(sample),
            Some(_) | None => {
                let run = Run {
                    first_step: step,
                    samples: vec![sample],
                };
                self.runs.insert(next, run);
                next += 1;
            }
        }

        let closes_gap = self
            .runs
            .get(next)
            .is_some_and(|run| run.first_step == step + 1);
        if closes_gap {
            let later = self.runs.remove(next);
            self.runs[next - 1].samples.extend(later.samples);
        }
    }

    /// Records that the pod has `requests` from `step` on. Calls must come in order of step.
    pub(crate) fn set_requests(&mut self, step: usize, requests: Resources) {
        let latest = self.request_changes.last();
        if latest.is_none_or(|change| change.requests != requests) {
            self.request_changes.push(RequestChange { step, requests });
        }
    }

    /// Gives the pod these `requests` throughout.
    pub(crate) fn replace_requests(&mut self, requests: Resources) {
        self.request_changes = vec![RequestChange { step: 0, requests }];
    }

    /// Records `sample` for each of `steps` in which the pod is absent.
    pub(crate) fn fill_absences(&mut self, steps: Range<usize>, sample: UsageSample) {
        for step in steps {
            self.merge(step, sample, |stored, _| stored);
        }
    }

    /// Turns each absence of up to `max_steps` into missing readings.
    pub(crate) fn bridge_absences(&mut self, max_steps: usize) {
        self.runs.dedup_by(|later, earlier| {
            let absence = later.first_step - earlier.steps().end;
            if absence > max_steps {
                return false;
            }
            let missing = iter::repeat_n(UsageSample::MISSING, absence);
            earlier.samples.extend(missing);
            earlier.samples.append(&mut later.samples);
            true
        });
    }

    /// Counts the steps from `origin` in place of 0, and drops those before it.
    pub(crate) fn count_from(&mut self, origin: usize) {
        self.runs.retain(|run| run.steps().end > origin);
        for run in &mut self.runs {
            run.samples.drain(..origin.saturating_sub(run.first_step));
            run.first_step = run.first_step.saturating_sub(origin);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline_of(steps: &[usize]) -> PodTimeline {
        let mut timeline = PodTimeline::default();
        for &step in steps {
            let sample = UsageSample {
                millicores: step as f32,
                mib: 0.0,
            };
            timeline.add(step, sample);
        }
        timeline
    }

    #[test]
    fn samples_may_be_added_in_any_order() {
        let timeline = timeline_of(&[5, 6, 2, 9, 3, 4, 3]);

        let runs: Vec<_> = timeline.runs().iter().map(Run::steps).collect();
        assert_eq!(runs, [2..7, 9..10]);
        for (step, sample) in timeline.samples() {
            assert_eq!(sample.millicores, step as f32);
        }
    }

    #[test]
    fn only_short_absences_are_bridged() {
        let mut timeline = timeline_of(&[0, 3, 100_000]);

        timeline.bridge_absences(2);

        assert_eq!(timeline.sample_count(), 5);
        assert_eq!(timeline.at(1).unwrap().cpu(), None);
        assert!(timeline.at(4).is_none());
    }
}
