//! How a replay's predictions and ratios fared against what came next.

use serde::Serialize;

use super::Step;
use plimsoll_core::{
    decide::DAY,
    model::{PerResource, Resource, Share},
    text::pluralize,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub workloads: usize,
    pub steps: usize,
    #[serde(flatten)]
    pub outcomes: PerResource<Outcome>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// Use over requests.
    pub mean_load: Share,
    pub mean_ratio: f64,
    pub least_ratio: f64,
    /// The steps with a prediction and a whole day after them.
    pub judged_steps: usize,
    /// Of those, where the next day's peak was above the prediction.
    pub misses: Option<Share>,
    /// Of those, where that peak would have passed 100% of a node packed to the step's ratio.
    pub overloads: Option<Share>,
}

impl Summary {
    pub fn of(workloads: usize, steps: &[Step]) -> Self {
        let outcomes = PerResource::from_fn(|each| Outcome::of(steps, each));
        Self {
            workloads,
            steps: steps.len(),
            outcomes,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let days = self.steps as f64 / DAY as f64;
        let (workloads, steps) = (
            pluralize(self.workloads, "workload"),
            pluralize(self.steps, "step"),
        );
        let mut lines = vec![format!("{workloads}, {steps} ({days:.1} days)")];
        for each in Resource::ALL {
            let Outcome {
                mean_load,
                mean_ratio,
                least_ratio,
                judged_steps,
                misses,
                overloads,
            } = self.outcomes[each];
            lines.push(format!(
                "{each}: use is {mean_load} of requests; the ratio is {mean_ratio:.2} on average, and at least {least_ratio:.2}"
            ));
            lines.push(match misses.zip(overloads) {
                Some((misses, overloads)) => format!(
                    "  of {judged_steps} predictions, the next day's peak passed {misses}, and would have overloaded a full node in {overloads}"
                ),
                None => "  no prediction to judge: that needs over two days of trace".into(),
            });
        }
        lines
    }
}

impl Outcome {
    fn of(steps: &[Step], resource: Resource) -> Self {
        let figures: Vec<_> = steps.iter().map(|step| step.figures[resource]).collect();
        let (mut judged_steps, mut misses, mut overloads) = (0, 0, 0);
        for window in figures.windows(DAY + 1) {
            let Some(predicted) = window[0].predicted_peak else {
                continue;
            };
            let peak = window[1..]
                .iter()
                .filter_map(|later| later.usage)
                .fold(0.0, f64::max);
            judged_steps += 1;
            misses += usize::from(peak > predicted);
            overloads += usize::from(peak * window[0].ratio.0 > window[0].requests);
        }
        let share =
            |count: usize| (judged_steps > 0).then(|| Share(count as f64 / judged_steps as f64));
        let read = figures
            .iter()
            .filter_map(|each| Some((each.usage?, each.requests)));
        let (used, requested) = read.fold((0.0, 0.0), |all, each| (all.0 + each.0, all.1 + each.1));
        let ratios = || figures.iter().map(|each| each.ratio.0);
        Self {
            mean_load: Share(used / f64::max(requested, 1.0)),
            mean_ratio: ratios().sum::<f64>() / figures.len().max(1) as f64,
            least_ratio: ratios().reduce(f64::min).unwrap_or(1.0),
            judged_steps,
            misses: share(misses),
            overloads: share(overloads),
        }
    }
}
