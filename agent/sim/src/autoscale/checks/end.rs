//! The checks that compare a whole run with the same run without Plimsoll, or look at its end.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::model::{Autoscaler, Resource, SharedTaints, Taint};

use crate::{
    autoscale::{
        outcome::Outcome,
        plimsoll::Plimsoll,
        pool::SimPool,
        scenario::{INSTALL, NO_CAPACITY_TIME, Scenario},
        setup::Setup,
    },
    autoscalers::NodeId,
};

/// How far the cost may stay above that of a perfect packing, besides one node in each zone.
const PACKING_TOLERANCE: f64 = 1.1;
const MAX_MOVES_PER_POD: f64 = 1.5;
const STILL_TIME: Duration = Duration::from_hours(24);

/// When nodes last came or went, and how many pods moved before Plimsoll could have caused it.
#[derive(Default)]
pub(super) struct ChurnLog {
    nodes: BTreeSet<NodeId>,
    last_change: Duration,
    moves_at_install: Option<usize>,
}

impl ChurnLog {
    pub(super) fn record(&mut self, pool: &SimPool) {
        self.moves_at_install.get_or_insert(pool.moves);

        let ids = || pool.cluster.nodes().map(|node| node.id);
        if !ids().eq(self.nodes.iter().copied()) {
            self.nodes = ids().collect();
            self.last_change = pool.elapsed().max(INSTALL);
        }
    }
}

/// No pod waits longer than it might without Plimsoll, but for one more boot.
pub(super) fn check_waits(setup: &Setup, outcome: &Outcome, plain: &Outcome) -> Result<()> {
    // Cluster Autoscaler grows one group in each loop.
    let reaction = match setup.autoscaler {
        Autoscaler::Karpenter => Duration::from_secs(20),
        Autoscaler::ClusterAutoscaler => Duration::from_secs(50),
    };
    let autoscaler_retry = match setup.autoscaler {
        Autoscaler::Karpenter => Duration::from_mins(5),
        Autoscaler::ClusterAutoscaler => Duration::from_mins(20),
    };
    let one_node = reaction + setup.max_boot_time();

    // Capacity can return just after an order has failed, which is then repeated only much later.
    let mut limit = plain.longest_pending.max(one_node) + one_node;
    // A drain evicts a stream of pods, and a later one may take the node that was meant for another.
    if setup.scenario == Scenario::Release {
        limit += one_node;
    }
    if setup.scenario == Scenario::NoCapacity {
        limit = NO_CAPACITY_TIME + autoscaler_retry + one_node;
    }
    ensure!(
        outcome.longest_pending <= limit,
        "a pod is Pending for {} s, and without Plimsoll none for over {} s",
        outcome.longest_pending.as_secs(),
        plain.longest_pending.as_secs()
    );
    Ok(())
}

pub(super) fn check_scenario(
    setup: &Setup,
    pool: &SimPool,
    plimsoll: &Plimsoll,
    churn: &ChurnLog,
    outcome: &Outcome,
    plain: &Outcome,
) -> Result<()> {
    match setup.scenario {
        Scenario::SteadyDemand => {
            check_convergence(setup, pool, plimsoll, outcome)?;
            ensure!(
                outcome.final_cost <= plain.final_cost,
                "the pool ends dearer than without Plimsoll"
            );
            ensure!(
                churn.last_change + STILL_TIME <= setup.duration,
                "nodes still come or go under steady demand"
            );

            let moves = pool.moves - churn.moves_at_install.unwrap_or(0);
            let per_pod = moves as f64 / pool.workloads.pod_count() as f64;
            ensure!(
                per_pod <= MAX_MOVES_PER_POD,
                "settling moves each pod {per_pod:.1} times"
            );
        }
        Scenario::Drift => {
            let is_done = pool.cluster.nodes().all(|node| !node.is_drifted);
            ensure!(is_done, "the drift never ends");
        }
        Scenario::Release => {
            let mut nodes = plimsoll.agents.values().map(|agent| agent.node());
            let is_clean = nodes.all(|node| !node.is_managed(SharedTaints::Counted));
            ensure!(is_clean, "a node keeps a size or a taint after the release");
        }
        _ => {}
    }
    Ok(())
}

/// The autoscaler has taken the saving: the pool is about as full as its published sizes allow.
fn check_convergence(
    setup: &Setup,
    pool: &SimPool,
    plimsoll: &Plimsoll,
    outcome: &Outcome,
) -> Result<()> {
    let fill = |resource: Resource| {
        let mut requested = 0.0;
        let mut offered = 0.0;
        for node in pool.cluster.nodes() {
            let agent = plimsoll.agents.get(&node.id);
            let is_tainted = agent.is_some_and(|agent| agent.node().taints.contains(&Taint::Load));
            let size = if is_tainted {
                node.requests()
            } else {
                node.allocatable()
            };

            requested += node.requests().get(resource);
            offered += size.get(resource);
        }
        requested / offered
    };

    let best_cost = outcome.final_cost * fill(Resource::Cpu).max(fill(Resource::Memory));
    let spare_nodes = f64::from(setup.zones) * setup.largest_machine().price;
    ensure!(
        outcome.final_cost <= PACKING_TOLERANCE * best_cost + spare_nodes,
        "the pool costs {:.0}% more than its published sizes need",
        100.0 * (outcome.final_cost / best_cost - 1.0)
    );
    Ok(())
}
