//! Smooths the rises of a dynamic ratio. Falls are never smoothed, since they protect the node.

use std::time::Duration;

use super::breakdown::ExplainedRatios;
use crate::{
    decide::input::{CYCLE, Snapshot},
    model::{Moment, PerResource, Ratio, Resource},
    policy::Amplification,
};

/// The time constant of a rise.
const RISE_TIME_CONSTANT: Duration = Duration::from_secs(15);
/// A rising ratio that is this close to its goal jumps to it.
const GOAL_TOLERANCE: f64 = 0.02;

#[derive(Clone, Copy)]
struct LastRatios {
    at: Moment,
    ratio: PerResource<Ratio>,
}

/// Remembers the last cycle's ratios, to bound this cycle's.
#[derive(Default)]
pub(super) struct RatioSmoother {
    last: Option<LastRatios>,
}

impl RatioSmoother {
    /// Slows each dynamic ratio's rise, and keeps one that has no reading where it was.
    pub(super) fn smooth(
        &mut self,
        snapshot: &Snapshot,
        rule: &Amplification,
        ratios: &mut ExplainedRatios,
    ) {
        let published_allocatable = snapshot.node.published().allocatable;
        let published = ratios.breakdown.ratio_for(published_allocatable);

        // After a restart, the ratios go on from those that the Node has.
        let previous = self.last.map_or(published, |last| last.ratio);
        let elapsed = match self.last {
            Some(last) => snapshot.now.since(last.at).min(CYCLE),
            None => CYCLE,
        };

        for resource in Resource::ALL {
            if rule.target_load[resource].is_none() {
                continue;
            }
            let breakdown = &ratios.breakdown;
            let previous = previous[resource].0;
            let goal = breakdown.ratio[resource].0;

            if breakdown.realtime[resource].is_none() {
                let predicted = breakdown.predicted_ratio(resource);
                let ceiling = predicted.unwrap_or(rule.static_ratio[resource]);
                let kept = previous.min(published[resource].0).min(ceiling.0);
                ratios.override_ratio(resource, "last ratio, for lack of a reading", kept);
            } else if goal - previous > GOAL_TOLERANCE {
                let smoothed = exponential_approach(previous, goal, elapsed, RISE_TIME_CONSTANT);
                ratios.override_ratio(resource, "smoothing of rises", smoothed);
            }
        }

        self.last = Some(LastRatios {
            at: snapshot.now,
            ratio: ratios.breakdown.ratio,
        });
    }

    /// Holds the memory ratio at 1, for a node whose kernel protects each pod's request from reclaim.
    ///
    /// If the requests outgrew such a node, page cache that counts as free could not be dropped, and
    /// the OOM killer would strike with no warning.
    pub(super) fn hold_memory_at_real_size(&mut self, ratios: &mut ExplainedRatios) {
        ratios.override_ratio(Resource::Memory, "memory protection of kubepods", 1.0);

        if let Some(last) = &mut self.last {
            last.ratio.memory = Ratio::ONE;
        }
    }
}

/// Moves `value` toward `goal` as a first-order lag would in the time `elapsed`.
pub(super) fn exponential_approach(
    value: f64,
    goal: f64,
    elapsed: Duration,
    time_constant: Duration,
) -> f64 {
    let remaining_share = libm::exp(-elapsed.div_duration_f64(time_constant));
    goal + (value - goal) * remaining_share
}
