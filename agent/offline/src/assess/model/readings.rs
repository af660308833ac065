//! Mends a pool's readings: fills in those that are missing, and limits those that cannot be right.

use plimsoll_core::model::Resource;

use crate::{
    assess::history::PoolHistory,
    replay::{PodTimeline, UsageSample},
};

/// A reading stands in for missing ones up to this many steps away. Beyond that, the pod counts as
/// using its request.
const MAX_HELD_STEPS: usize = 3;
/// A pod can use a little more than its node's allocatable, since the capacity is larger.
const MAX_PLAUSIBLE_SHARE_OF_NODE: f32 = 1.1;
/// A history is doubtful if the limit of a node's size cuts off more than this share of its use.
const MAX_SHARE_CUT_OFF: f64 = 0.1;

/// How much of a history has readings.
pub(super) struct Coverage {
    /// Whether any pod has a reading in each step. A step that has none counts for nothing.
    pub(super) by_step: Vec<bool>,
    /// The share of samples that lack a reading, or of steps that have none, whichever is greater.
    pub(super) missing_share: f64,
}

/// Gives every pod a reading of both resources at each step in which it exists.
pub(super) fn fill_missing(pool: &mut PoolHistory) -> Coverage {
    let coverage = coverage_of(pool);

    // Steps in which nothing was read, as in an outage of Prometheus, do not age a reading.
    let mut read_steps_before = Vec::new();
    let mut count = 0;
    for has_reading in &coverage.by_step {
        read_steps_before.push(count);
        count += usize::from(*has_reading);
    }

    let replicas = pool.replicas.iter_mut().map(|pod| &mut pod.timeline);
    let daemons = pool.daemons.iter_mut().map(|pod| &mut pod.timeline);
    for timeline in replicas.chain(daemons) {
        fill_timeline(timeline, &read_steps_before);
    }
    coverage
}

fn coverage_of(pool: &PoolHistory) -> Coverage {
    let mut by_step = vec![false; pool.steps];
    let mut samples = 0;
    let mut incomplete_samples = 0;

    let replicas = pool.replicas.iter().map(|pod| &pod.timeline);
    let daemons = pool.daemons.iter().map(|pod| &pod.timeline);
    for run in replicas.chain(daemons).flat_map(PodTimeline::runs) {
        samples += run.samples.len();
        for (step, sample) in run.steps().zip(&run.samples) {
            by_step[step] |= sample.has_reading();

            // A rate needs two scrapes, so a pod's first step often has its memory alone.
            let is_starting = step == run.first_step && sample.has_reading();
            incomplete_samples += usize::from(!sample.is_complete() && !is_starting);
        }
    }

    let unread_steps = by_step.iter().filter(|is_read| !**is_read).count();
    let share_of_samples = incomplete_samples as f64 / samples.max(1) as f64;
    let share_of_steps = unread_steps as f64 / pool.steps.max(1) as f64;
    Coverage {
        by_step,
        missing_share: share_of_samples.max(share_of_steps),
    }
}

fn fill_timeline(timeline: &mut PodTimeline, read_steps_before: &[usize]) {
    if timeline.samples().all(|(_, sample)| sample.is_complete()) {
        return;
    }

    let measured = timeline.clone();
    for (first_step, samples) in timeline.runs_mut() {
        let ages = &read_steps_before[first_step..][..samples.len()];
        let original = samples.to_vec();
        let indices = 0..samples.len();
        hold_readings(samples, &original, ages, indices.clone());
        hold_readings(samples, &original, ages, indices.rev());

        for (step, sample) in (first_step..).zip(samples) {
            *sample = sample.or(UsageSample::from_resources(measured.requests_at(step)));
        }
    }
}

/// Goes through the samples in the order of `indices`, and fills each missing reading from the last
/// complete sample of the `original` ones, if that is near enough.
fn hold_readings(
    samples: &mut [UsageSample],
    original: &[UsageSample],
    ages: &[usize],
    indices: impl Iterator<Item = usize>,
) {
    let mut last_complete = None;
    for index in indices {
        if original[index].is_complete() {
            last_complete = Some(index);
        } else if let Some(held) = last_complete
            && ages[held].abs_diff(ages[index]) <= MAX_HELD_STEPS
        {
            samples[index] = samples[index].or(original[held]);
        }
    }
}

/// Limits each pod's use to the size of the largest node, and names the pods that are far past it.
pub(super) fn limit_to_node_size(pool: &mut PoolHistory) {
    let limit = UsageSample::from_resources(pool.largest_allocatable());
    let plausible = limit * MAX_PLAUSIBLE_SHARE_OF_NODE;

    let mut shares_cut_off = Vec::new();
    for resource in Resource::ALL {
        let mut recorded = 0.0;
        let mut cut_off = 0.0;
        for replica in &pool.replicas {
            let mut cut_off_of_pod = 0.0;
            for (_, sample) in replica.timeline.samples() {
                recorded += sample.get(resource);
                cut_off_of_pod += (sample.get(resource) - plausible.get(resource)).max(0.0);
            }

            if cut_off_of_pod > 0.0 {
                let caveat = "uses more than a node has, and counts as using one whole node";
                pool.caveats.add(replica.display_name(), caveat);
            }
            cut_off += cut_off_of_pod;
        }
        shares_cut_off.push(cut_off / recorded.max(1.0));
    }

    if shares_cut_off
        .iter()
        .any(|share| *share > MAX_SHARE_CUT_OFF)
    {
        let doubt = "much of the use is beyond the size of a node; check its units, or assess \
                     larger nodes";
        pool.doubts.push(doubt.into());
    }

    for replica in &mut pool.replicas {
        for sample in replica.timeline.runs_mut().flat_map(|(_, samples)| samples) {
            *sample = sample.min(limit);
        }
    }
}
