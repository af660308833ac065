//! Checks that the pool has its reserve, and that lasting overload is answered.

use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_core::model::{Amount, Moment, Survive};

use crate::{
    autoscale::{
        plimsoll::Plimsoll,
        pool::SimPool,
        scenario::{INCIDENT, Scenario},
        setup::Setup,
    },
    autoscalers::{ModelNode, NodePhase},
};

const MAX_LOAD_AFTER_ZONE_LOSS: f64 = 0.95;
/// The traffic has moved this long after a zone is lost, and no pod has been added yet.
const TRAFFIC_MOVE_TIME: Duration = Duration::from_secs(10);
/// A node may have to wait six minutes for the last eviction to leave the budget, 90 s for another
/// node that has claimed the next turn, and a minute until it asks again.
const MAX_TIME_WITHOUT_RELIEF: Duration = Duration::from_mins(9);
/// A pod of this age may be evicted even if its workload has moved in the last hour.
const MOVABLE_POD_AGE: Duration = Duration::from_hours(1);
const CHECK_INTERVAL_SECONDS: u64 = 30;

#[derive(Default)]
pub(super) struct LoadChecks {
    /// When the pool last had no overloaded node, lost a pod to an eviction, or gained a node.
    last_relief: Moment,
}

impl LoadChecks {
    pub(super) fn check(
        &mut self,
        setup: &Setup,
        pool: &SimPool,
        plimsoll: &Plimsoll,
    ) -> Result<()> {
        if setup.scenario == Scenario::ZoneLoss && pool.elapsed() == INCIDENT + TRAFFIC_MOVE_TIME {
            check_survivors(setup, pool)?;
        }

        let now = pool.clock.now;
        if !plimsoll.evictions.is_empty() {
            self.last_relief = now;
        }
        if !pool
            .elapsed()
            .as_secs()
            .is_multiple_of(CHECK_INTERVAL_SECONDS)
        {
            return Ok(());
        }

        // Plimsoll answers for the nodes that it has overcommitted and governs.
        let needs_relief = |node: &ModelNode| {
            let real = node.machine.real.allocatable.cpu;
            let is_governed = plimsoll
                .agents
                .get(&node.id)
                .is_some_and(|agent| agent.is_running(now));
            let is_overloaded = pool.load_of(node.id).is_some_and(|load| load.cpu > real);
            is_overloaded
                && is_governed
                && node.requests().cpu > real
                && has_movable_pod(pool, node)
        };
        let is_growing = pool
            .cluster
            .nodes()
            .any(|node| node.phase == NodePhase::Ordered);
        let is_stuck = !pool.cluster.pending.is_empty();
        if is_growing || is_stuck || plimsoll.is_released || !pool.cluster.nodes().any(needs_relief)
        {
            self.last_relief = now;
        }

        ensure!(
            now.since(self.last_relief) <= MAX_TIME_WITHOUT_RELIEF,
            "a node stays overloaded, and no pod is evicted and no node ordered"
        );
        Ok(())
    }
}

/// Whether one of the node's pods has been there long enough to be evicted in any case.
fn has_movable_pod(pool: &SimPool, node: &ModelNode) -> bool {
    let old_enough = pool.clock.wall - MOVABLE_POD_AGE;

    node.pods().iter().any(|pod| {
        let started = pool.workloads.record(pod.id).pod.started;
        started.is_some_and(|started| started < old_enough)
    })
}

fn check_survivors(setup: &Setup, pool: &SimPool) -> Result<()> {
    if setup
        .policy
        .is_none_or(|policy| policy.survive == Survive::None)
    {
        return Ok(());
    }

    let mut used = 0.0;
    let mut real = 0.0;
    for node in pool.cluster.nodes() {
        if let Some(load) = pool.load_of(node.id) {
            used += load.cpu.as_f64();
            real += node.machine.real.allocatable.cpu.as_f64();
        }
    }

    let percent = 100.0 * used / real;
    ensure!(
        used <= MAX_LOAD_AFTER_ZONE_LOSS * real,
        "the nodes that survive a zone's loss are {percent:.0}% loaded"
    );
    Ok(())
}
