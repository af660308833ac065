//! Promise 7: the agent can be stopped, and it leaves cleanly.

use anyhow::{Result, ensure};
use plimsoll_core::model::Resources;

use crate::checks::{Checks, WorldView};

/// How long the agent's taints may outlast the start of a pause.
const PAUSE_GRACE_SECONDS: f64 = 9.0;
/// How long a connected agent or controller may take to restore the Node's size.
const RESTORE_GRACE_SECONDS: f64 = 150.0;
/// The controller waits 300 s for a dead agent, and then has the time above.
const ABANDONED_SECONDS: f64 = 300.0 + RESTORE_GRACE_SECONDS;
/// A restored size may exceed the pods' requests by this share of the real size.
const SIZE_TOLERANCE: f64 = 0.05;

impl Checks {
    pub(crate) fn check_pause_clears_taints(&self, world: WorldView) -> Result<()> {
        let is_paused = self.known_plan.enforced().paused;
        if is_paused && self.seconds_connected(world.time) > PAUSE_GRACE_SECONDS {
            let taints = &world.cluster.node.taints;
            ensure!(
                *taints == self.foreign_taints,
                "promise 7: {taints:?} outlasts the pause"
            );
        }
        Ok(())
    }

    /// Once its policy or its agent is gone, a node shrinks as far as its pods allow.
    pub(crate) fn check_size_is_restored(&self, world: WorldView) -> Result<()> {
        let WorldView { time, cluster, .. } = world;
        let plan = self.known_plan.enforced();
        if plan.paused || cluster.plan.paused {
            return Ok(());
        }

        let policy_has_ended =
            plan.amplification.is_none() && self.seconds_connected(time) > RESTORE_GRACE_SECONDS;
        if !policy_has_ended && !self.controller_has_had_time(world) {
            return Ok(());
        }

        let real = cluster.node.real.allocatable;
        let tolerance = Resources::from_fn(|resource| SIZE_TOLERANCE * real.get(resource));
        let limit = self.loads.peak_requests().max(real) + tolerance;
        let allocatable = cluster.node.status.allocatable;
        ensure!(
            allocatable.fits_within(limit),
            "promise 7: with no live policy or no agent, the node keeps {allocatable}"
        );
        Ok(())
    }

    /// Whether the controller should by now have restored the node of a dead agent.
    fn controller_has_had_time(&self, world: WorldView) -> bool {
        // The controller leaves a dead agent's node to another project's agent.
        if self.known_plan.has_other_agent || world.cluster.plan.has_other_agent {
            return false;
        }
        let undisturbed_since = self.last.disconnected.max(self.last.grace_began);
        world.time.seconds_since(self.last.alive) > ABANDONED_SECONDS
            && world.time.seconds_since(undisturbed_since) > RESTORE_GRACE_SECONDS
    }
}
