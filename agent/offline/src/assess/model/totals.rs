//! A pool's requests and use as they were recorded, added up by step and by workload.

use std::collections::BTreeMap;

use plimsoll_core::model::{PerResource, Resource, Resources};

use super::readings::Coverage;
use crate::{assess::history::PoolHistory, replay::PodTimeline};

/// The requests and the use of some pods, added up.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestsAndUsage {
    pub(crate) requests: Resources,
    pub(crate) usage: Resources,
}

/// The figures that the report shows of a pool's past.
pub(crate) struct PoolTotals {
    /// The whole pool at each step. A step with no reading at all is `None`.
    pub(crate) by_step: Vec<Option<RequestsAndUsage>>,
    /// All of a workload's pods together, as the mean over all steps, by the workload's name.
    pub(crate) mean_by_workload: BTreeMap<String, RequestsAndUsage>,
    /// The share of the readings that are missing.
    pub(crate) missing_share: f64,
}

/// A [`RequestsAndUsage`] that is being added up, and so is not rounded yet.
#[derive(Clone, Copy, Default)]
struct Sum {
    requests: PerResource<f64>,
    usage: PerResource<f64>,
}

impl Sum {
    fn divided_by(self, divisor: f64) -> RequestsAndUsage {
        let rounded = |sum: PerResource<f64>| {
            Resources::from_fn(|resource| (sum[resource] / divisor).round())
        };
        RequestsAndUsage {
            requests: rounded(self.requests),
            usage: rounded(self.usage),
        }
    }
}

impl PoolTotals {
    pub(super) fn of(pool: &PoolHistory, coverage: &Coverage) -> Self {
        let mut by_step = vec![Sum::default(); pool.steps];
        let mut by_workload = BTreeMap::<String, Sum>::new();

        for replica in &pool.replicas {
            // A guess at a pod's requests does not show that they are idle.
            let mut unlisted = Sum::default();
            let of_workload = if replica.has_guessed_requests {
                &mut unlisted
            } else {
                by_workload.entry(replica.display_name()).or_default()
            };
            add_pods(&replica.timeline, 1.0, &mut by_step, of_workload);
        }

        let mut nodes_by_daemon = vec![0.0; pool.daemons.len()];
        for daemon in pool.nodes.iter().flat_map(|node| &node.daemons) {
            nodes_by_daemon[*daemon] += 1.0;
        }
        for (daemon, nodes) in pool.daemons.iter().zip(nodes_by_daemon) {
            let name = daemon.pod.workload.to_string();
            let of_workload = by_workload.entry(name).or_default();
            add_pods(&daemon.timeline, nodes, &mut by_step, of_workload);
        }

        for (sum, untraced) in by_step.iter_mut().zip(&pool.untraced) {
            for resource in Resource::ALL {
                sum.usage[resource] += untraced.get(resource);
            }
        }

        let read_steps = by_step.iter().zip(&coverage.by_step);
        Self {
            by_step: read_steps
                .map(|(sum, has_reading)| has_reading.then(|| sum.divided_by(1.0)))
                .collect(),
            mean_by_workload: by_workload
                .into_iter()
                .map(|(name, sum)| (name, sum.divided_by(pool.steps as f64)))
                .collect(),
            missing_share: coverage.missing_share,
        }
    }
}

/// Adds `count` pods with this timeline to both sums.
fn add_pods(timeline: &PodTimeline, count: f64, by_step: &mut [Sum], of_workload: &mut Sum) {
    for (step, sample) in timeline.samples() {
        let requests = timeline.requests_at(step);
        for sum in [&mut by_step[step], &mut *of_workload] {
            for resource in Resource::ALL {
                sum.requests[resource] += count * requests.get(resource);
                sum.usage[resource] += count * sample.get(resource);
            }
        }
    }
}
