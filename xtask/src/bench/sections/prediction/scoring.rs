//! Scores predictions of a node's peak use against the peak of the day that followed.
//!
//! - *Density* is the amplification ratio that a prediction allows: how many times its capacity
//!   the node's pods could request, with the predicted peak just at the target load.
//! - A *miss* is a real peak above the predicted one.
//! - An *overload* is a real peak that would exceed the capacity of a node packed to that density.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};

use super::node::Pod;
use super::workload::{Resource, STEPS_PER_DAY, STEPS_PER_WEEK, Workload};

// The predictors' labels.
pub(super) const PLIMSOLL: &str = "Plimsoll";
pub(super) const ORACLE: &str = "an oracle";
const CURRENT_USE: &str = "current use, with the floor";
const KATALYST: &str = "model of Katalyst: mean + 3σ by hour";
const LAST_WEEK: &str = "last week's peak of the sum";

const STEPS_PER_HOUR: usize = STEPS_PER_DAY / 24;
const STEPS_BETWEEN_PREDICTIONS: usize = 3 * STEPS_PER_HOUR;

/// The limits to which a node is packed.
struct Packing {
    /// The share of the node's capacity that the predicted peak may take.
    target_load: f64,
    max_density: f64,
}

impl Packing {
    fn of(resource: Resource) -> Self {
        match resource {
            Resource::Cpu => Self {
                target_load: 0.8,
                max_density: 3.0,
            },
            Resource::Memory => Self {
                target_load: 0.9,
                max_density: 2.0,
            },
        }
    }
}

/// The score of each predictor, by its label.
pub(super) type Scores = BTreeMap<&'static str, Score>;

/// The running totals of one predictor.
#[derive(Default)]
pub(super) struct Score {
    predictions: u32,
    density_sum: f64,
    misses: u32,
    overloads: u32,
}

impl Score {
    pub(super) fn mean_density(&self) -> f64 {
        self.density_sum / f64::from(self.predictions)
    }

    pub(super) fn miss_percent(&self) -> f64 {
        100.0 * f64::from(self.misses) / f64::from(self.predictions)
    }

    pub(super) fn overload_percent(&self) -> f64 {
        100.0 * f64::from(self.overloads) / f64::from(self.predictions)
    }
}

/// Adds one node to the scores, with a prediction every three hours from day 7 on.
///
/// `plimsoll_peaks` has Plimsoll's prediction at each step of the trace.
pub(super) fn score_node(
    pods: &[Pod],
    resource: Resource,
    plimsoll_peaks: &[Option<f64>],
    scores: &mut Scores,
) -> Result<()> {
    let packing = Packing::of(resource);
    let last_day_start = pods[0].workload.step_count() - STEPS_PER_DAY;

    for now in (STEPS_PER_WEEK..last_day_start).step_by(STEPS_BETWEEN_PREDICTIONS) {
        let node = NodeSnapshot::at(now, pods, resource);
        let requests = node.total_request(now);
        let past_week = now + 1 - STEPS_PER_WEEK..now + 1;
        let next_day = now + 1..now + 1 + STEPS_PER_DAY;
        let real_peak = node.peak_use(next_day);

        // The simpler predictors see the past of a pod that has just arrived. Plimsoll does not.
        let floor = requests / packing.max_density;
        let plimsoll_peak = plimsoll_peaks.get(now).copied().flatten();
        let predictions = [
            (CURRENT_USE, node.total_use(now).max(floor)),
            (KATALYST, node.katalyst_prediction(past_week.start)),
            (LAST_WEEK, node.peak_use(past_week)),
            (PLIMSOLL, plimsoll_peak.context("the replay gave no peak")?),
            (ORACLE, real_peak),
        ];

        for (predictor, predicted_peak) in predictions {
            let uncapped_density = packing.target_load * requests / predicted_peak;
            let density = packing.max_density.min(uncapped_density);

            let score = scores.entry(predictor).or_default();
            score.predictions += 1;
            score.density_sum += density;
            if real_peak > predicted_peak {
                score.misses += 1;
            }
            // The capacity of a node at this density is `requests / density`.
            if real_peak * density > requests {
                score.overloads += 1;
            }
        }
    }
    Ok(())
}

/// The workloads that are on a node at one step, with their whole past and future.
struct NodeSnapshot<'a> {
    workloads: Vec<&'a Workload>,
    resource: Resource,
}

impl<'a> NodeSnapshot<'a> {
    fn at(step: usize, pods: &[Pod<'a>], resource: Resource) -> Self {
        let workloads = pods
            .iter()
            .filter(|pod| pod.lifetime.contains(&step))
            .map(|pod| pod.workload)
            .collect();

        Self {
            workloads,
            resource,
        }
    }

    fn total_request(&self, step: usize) -> f64 {
        self.workloads
            .iter()
            .map(|workload| workload.usage(self.resource, step).request)
            .sum()
    }

    fn total_use(&self, step: usize) -> f64 {
        self.workloads
            .iter()
            .map(|workload| workload.usage(self.resource, step).used)
            .sum()
    }

    fn peak_use(&self, steps: Range<usize>) -> f64 {
        steps.map(|step| self.total_use(step)).fold(0.0, f64::max)
    }

    /// Predicts the peak from a week of history, by a model of Katalyst.
    ///
    /// For each hour of the day, it adds up each workload's mean plus three standard deviations.
    /// The prediction is the greatest of those sums.
    fn katalyst_prediction(&self, week_start: usize) -> f64 {
        let mut peak: f64 = 0.0;

        for hour in 0..24 {
            let mut total = 0.0;
            for workload in &self.workloads {
                let samples: Vec<f64> = steps_at_hour(week_start, hour)
                    .map(|step| workload.usage(self.resource, step).used)
                    .collect();
                total += mean_plus_three_sigma(&samples);
            }
            peak = peak.max(total);
        }
        peak
    }
}

/// Returns the steps that fall in the same hour of each of the seven days from `week_start`.
fn steps_at_hour(week_start: usize, hour: usize) -> impl Iterator<Item = usize> {
    (0..7).flat_map(move |day| {
        let hour_start = week_start + day * STEPS_PER_DAY + hour * STEPS_PER_HOUR;
        hour_start..hour_start + STEPS_PER_HOUR
    })
}

fn mean_plus_three_sigma(samples: &[f64]) -> f64 {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squared_deviations = samples.iter().map(|sample| (sample - mean).powi(2));
    let variance = squared_deviations.sum::<f64>() / count;

    mean + 3.0 * variance.sqrt()
}
