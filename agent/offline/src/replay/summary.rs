//! Sums up a replay: how its predictions and amplification ratios compare with what came next.
//!
//! A step is five minutes. Each step's prediction is of the peak use in the following 24 hours, so
//! the trace itself shows whether it held.

use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::{PerResource, Resource, Share},
    text::pluralize,
};
use serde::Serialize;

use super::{ReplayStep, ResourceStep};

/// The summary that `plimsoll replay` prints, as text or JSON.
#[derive(Serialize)]
pub struct ReplaySummary {
    workloads: usize,
    steps: usize,
    #[serde(flatten)]
    resources: PerResource<ResourceSummary>,
}

/// The part of a summary that is about one resource.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSummary {
    /// Use as a share of requests.
    mean_load: Share,
    mean_ratio: f64,
    least_ratio: f64,
    /// The number of steps that have a prediction, and a whole day of trace after them.
    #[serde(rename = "judgedSteps")]
    checked_steps: usize,
    /// The share of checked steps in which the next day's peak was above the prediction.
    misses: Option<Share>,
    /// The share of checked steps in which the next day's peak would have passed 100% of a node
    /// that was packed to the step's ratio.
    overloads: Option<Share>,
}

impl ReplaySummary {
    /// Sums up the `steps` of a replay of that many `workloads`.
    pub fn of(workloads: usize, steps: &[ReplayStep]) -> Self {
        let resources = PerResource::from_fn(|resource| {
            let of_resource: Vec<_> = steps.iter().map(|step| step.figures[resource]).collect();
            ResourceSummary::of(&of_resource)
        });

        Self {
            workloads,
            steps: steps.len(),
            resources,
        }
    }

    /// Returns the summary as lines of text.
    pub fn lines(&self) -> Vec<String> {
        let workloads = pluralize(self.workloads, "workload");
        let steps = pluralize(self.steps, "step");
        let days = self.steps as f64 / SLOTS_PER_DAY as f64;

        let mut lines = vec![format!("{workloads}, {steps} ({days:.1} days)")];
        for resource in Resource::ALL {
            let summary = &self.resources[resource];
            lines.push(summary.describe_load(resource));
            lines.push(summary.describe_predictions());
        }
        lines
    }
}

impl ResourceSummary {
    fn of(steps: &[ResourceStep]) -> Self {
        let mut checked_steps = 0;
        let mut misses = 0;
        let mut overloads = 0;
        for window in steps.windows(1 + SLOTS_PER_DAY) {
            let step = &window[0];
            let Some(predicted_peak) = step.predicted_peak else {
                continue;
            };
            let next_days_use = window[1..].iter().filter_map(|later| later.usage);
            let peak = next_days_use.fold(0.0, f64::max);

            checked_steps += 1;
            if peak > predicted_peak {
                misses += 1;
            }
            // A node that these requests fill has a real size of requests / ratio.
            if peak * step.ratio.0 > step.requests {
                overloads += 1;
            }
        }

        let ratios = || steps.iter().map(|step| step.ratio.0);
        Self {
            mean_load: mean_load(steps),
            mean_ratio: ratios().sum::<f64>() / steps.len().max(1) as f64,
            least_ratio: ratios().reduce(f64::min).unwrap_or(1.0),
            checked_steps,
            misses: share_of(misses, checked_steps),
            overloads: share_of(overloads, checked_steps),
        }
    }

    fn describe_load(&self, resource: Resource) -> String {
        format!(
            "{resource}: use is {} of requests; the ratio is {:.2} on average, and at least {:.2}",
            self.mean_load, self.mean_ratio, self.least_ratio
        )
    }

    fn describe_predictions(&self) -> String {
        let (Some(misses), Some(overloads)) = (self.misses, self.overloads) else {
            return "  no prediction to judge: that needs over two days of trace".into();
        };
        format!(
            "  of {} predictions, {misses} were below the next day's peak, and {overloads} would \
             have let a full node be overloaded",
            self.checked_steps
        )
    }
}

/// Returns use as a share of requests, over the steps in which use is known.
fn mean_load(steps: &[ResourceStep]) -> Share {
    let mut used = 0.0;
    let mut requested = 0.0;
    for step in steps {
        if let Some(usage) = step.usage {
            used += usage;
            requested += step.requests;
        }
    }
    Share(used / f64::max(requested, 1.0))
}

fn share_of(count: usize, total: usize) -> Option<Share> {
    if total == 0 {
        return None;
    }
    Some(Share(count as f64 / total as f64))
}
