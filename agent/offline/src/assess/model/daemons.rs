//! The load that each node's DaemonSets and static pods put on it.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_core::{decide::SLOTS_PER_WEEK, model::Resources};

use super::workloads::week_before;
use crate::{assess::history::PoolHistory, replay::UsageSample};

/// The daemons of one node, added up. Most nodes of a pool share one such value.
#[derive(Default)]
pub(crate) struct DaemonLoad {
    /// The use at each step. It is empty if there are no daemons.
    by_step: Vec<UsageSample>,
    /// The week that the agents know of those daemons that have a day of history, or else nothing.
    pub(crate) week: Vec<UsageSample>,
    /// The requests of the other daemons.
    pub(crate) without_history: Resources,
}

impl DaemonLoad {
    fn of(pool: &PoolHistory, daemons: &[usize], end_of_week: usize) -> Self {
        let mut load = Self::default();
        for daemon in daemons.iter().map(|index| &pool.daemons[*index]) {
            load.by_step.resize(pool.steps, UsageSample::default());
            for (step, sample) in daemon.timeline.samples() {
                load.by_step[step] += sample;
            }

            let Some(week) = week_before(end_of_week, &daemon.pod.workload, &[&daemon.timeline])
            else {
                load.without_history = load.without_history + daemon.pod.requests;
                continue;
            };
            load.week.resize(SLOTS_PER_WEEK, UsageSample::default());
            for (total, sample) in load.week.iter_mut().zip(week) {
                *total += sample;
            }
        }
        load
    }

    pub(crate) fn at(&self, step: usize) -> UsageSample {
        self.by_step.get(step).copied().unwrap_or_default()
    }
}

/// The [`DaemonLoad`] of each node of a pool.
pub(crate) struct DaemonLoads(Vec<Arc<DaemonLoad>>);

impl DaemonLoads {
    /// The agents know the week before the step `end_of_week`.
    pub(super) fn of(pool: &PoolHistory, end_of_week: usize) -> Self {
        let mut by_daemons = BTreeMap::new();
        let mut by_node = Vec::new();
        for node in &pool.nodes {
            let load = by_daemons
                .entry(&node.daemons)
                .or_insert_with(|| Arc::new(DaemonLoad::of(pool, &node.daemons, end_of_week)));
            by_node.push(Arc::clone(load));
        }
        Self(by_node)
    }

    pub(crate) fn of_node(&self, node: usize) -> &DaemonLoad {
        &self.0[node]
    }

    pub(super) fn highest_peak(&self) -> UsageSample {
        let samples = self.0.iter().flat_map(|load| &load.by_step).copied();
        samples.fold(UsageSample::default(), UsageSample::max)
    }
}
