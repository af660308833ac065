//! What a run has cost, and what its pods have suffered.

use std::time::Duration;

use plimsoll_core::{
    decide::CYCLE,
    model::{PoolRatio, PoolState},
};

use super::pool::SimPool;

/// The figures of a run, from the time at which measuring begins.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    /// The mean price of an hour.
    pub(super) cost: f64,
    /// The price of an hour at the end.
    pub(super) final_cost: f64,
    /// The share of node-time in which pods wanted more CPU or memory than their node really has.
    pub(super) overloaded: f64,
    /// The time for which nodes were in service, summed over the nodes.
    pub(super) node_hours: f64,
    /// The part of that in which a node was overloaded and overcommitted, so that Plimsoll answers
    /// for it.
    pub(super) hours_overloaded_by_overcommit: f64,
    /// The evictions a day for each pod, by the autoscaler or by Plimsoll.
    pub(super) moves_per_pod_day: f64,
    pub(super) longest_pending: Duration,
    /// The pool's CPU ratio at the end, if it has Plimsoll.
    pub(super) cpu_ratio: Option<PoolRatio>,
}

/// The pool as it stands in one step.
#[derive(Clone, Copy, Default)]
struct Totals {
    price: f64,
    nodes: f64,
    overloaded_nodes: f64,
    overloaded_by_overcommit: f64,
    pods: f64,
}

impl Totals {
    fn of(pool: &SimPool) -> Self {
        let mut totals = Self {
            pods: pool.workloads.pod_count() as f64,
            ..Self::default()
        };

        for node in pool.cluster.nodes() {
            if pool.is_billed(node) {
                totals.price += node.machine.price;
            }
            if let Some(load) = pool.load_of(node.id) {
                totals.nodes += 1.0;
                let real = node.machine.real.allocatable;
                if !load.fits_within(real) {
                    totals.overloaded_nodes += 1.0;
                    if !node.requests().fits_within(real) {
                        totals.overloaded_by_overcommit += 1.0;
                    }
                }
            }
        }
        totals
    }
}

/// Adds up the steps of a run.
pub(super) struct Meter {
    measured_from: Duration,
    present: Totals,
    sum: Totals,
    steps: f64,
    moves_before: usize,
    longest_pending: Duration,
}

impl Meter {
    pub(super) fn new(measured_from: Duration) -> Self {
        Self {
            measured_from,
            present: Totals::default(),
            sum: Totals::default(),
            steps: 0.0,
            moves_before: 0,
            longest_pending: Duration::ZERO,
        }
    }

    pub(super) fn add_step(&mut self, pool: &SimPool, has_changed: bool) {
        if has_changed {
            self.present = Totals::of(pool);
        }
        if pool.elapsed() < self.measured_from {
            self.moves_before = pool.moves;
            return;
        }

        self.steps += 1.0;
        self.sum.price += self.present.price;
        self.sum.nodes += self.present.nodes;
        self.sum.overloaded_nodes += self.present.overloaded_nodes;
        self.sum.overloaded_by_overcommit += self.present.overloaded_by_overcommit;
        self.sum.pods += self.present.pods;
    }

    pub(super) fn add_bindings(&mut self, pool: &SimPool) {
        if pool.elapsed() >= self.measured_from {
            let waits = pool.bindings.iter().map(|binding| binding.waited);
            self.longest_pending = waits.fold(self.longest_pending, Duration::max);
        }
    }

    pub(super) fn outcome(&self, pool: &SimPool, state: Option<&PoolState>) -> Outcome {
        let hours_of_a_step = CYCLE.div_duration_f64(Duration::from_hours(1));
        let pod_days = self.sum.pods * hours_of_a_step / 24.0;
        let still_waiting = pool.cluster.pending.iter();
        let waits = still_waiting.map(|pod| pool.clock.now.since(pod.created));

        Outcome {
            cost: self.sum.price / self.steps.max(1.0),
            final_cost: self.present.price,
            overloaded: self.sum.overloaded_nodes / self.sum.nodes.max(1.0),
            node_hours: self.sum.nodes * hours_of_a_step,
            hours_overloaded_by_overcommit: self.sum.overloaded_by_overcommit * hours_of_a_step,
            moves_per_pod_day: (pool.moves - self.moves_before) as f64 / pod_days.max(1.0),
            longest_pending: waits.fold(self.longest_pending, Duration::max),
            cpu_ratio: state.map(|state| state.ratio.cpu),
        }
    }
}
