//! Promises 4 and 5: a policy stays in force while its object is broken, and throttling goes on
//! while the API server is away.
//!
//! Both are checked by comparing the quota and the Node's size with the plan at all times.

use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_core::model::{Amount, Resource};

use crate::{
    checks::{Checks, WorldView},
    kernel::SimKernel,
    plan::PlannedPolicy,
};

/// How long the agent may take to stop throttling once it has no policy.
const LIFT_GRACE_SECONDS: f64 = 2.0;
/// How long the quota may take to converge after the demand has changed.
const QUOTA_CONVERGENCE: Duration = Duration::from_secs(30);
/// How long a converged quota may stay below its budget, to pay overuse back.
const MAX_PAYBACK_SECONDS: f64 = 5.0;
/// The latency guard may hold the quota down for this long after contention.
const LATENCY_GUARD_SECONDS: f64 = 60.0;
/// How long the Node may take to reach a static ratio.
const RATIO_GRACE_SECONDS: f64 = 200.0;
const RATIO_TOLERANCE: f64 = 0.001;

impl Checks {
    /// Under steady demand, the best-effort quota is what the policy leaves for it.
    pub(crate) fn check_quota(&mut self, world: WorldView) -> Result<()> {
        let WorldView { time, kernel, .. } = world;
        let working = self.seconds_working(time);
        let Some(colocation) = self.known_plan.enforced().colocation else {
            ensure!(
                working < LIFT_GRACE_SECONDS || !kernel.is_throttling(),
                "promise 3: it throttles with no policy"
            );
            return Ok(());
        };
        let Some(threshold_percent) = colocation.threshold_percent else {
            return Ok(());
        };
        let steady_seconds = working.min(time.seconds_since(self.last.cpu_demand_changed));
        if steady_seconds <= QUOTA_CONVERGENCE.as_secs_f64() {
            return Ok(());
        }

        let budget = best_effort_budget(kernel, threshold_percent);
        let tolerance = 0.03 * budget + 0.005 * kernel.totals.online_cpu;
        let quota = kernel.quota.map_or(f64::INFINITY, Amount::as_f64);

        let guard_may_act = time.seconds_since(self.last.contended) < LATENCY_GUARD_SECONDS;
        if guard_may_act || quota >= budget - tolerance {
            self.last.full_quota = time.now;
        }
        let converged_seconds = steady_seconds - QUOTA_CONVERGENCE.as_secs_f64();
        let seconds_below_budget = time
            .seconds_since(self.last.full_quota)
            .min(converged_seconds);

        ensure!(
            quota <= budget + tolerance && seconds_below_budget < MAX_PAYBACK_SECONDS,
            "{}: the quota is {quota}m, for a budget of {budget:.0}m",
            promise_behind_quota(world)
        );
        Ok(())
    }

    pub(crate) fn check_static_ratio_is_reached(&self, world: WorldView) -> Result<()> {
        let plan = self.known_plan.enforced();
        let Some(amplification) = plan.amplification else {
            return Ok(());
        };
        let is_predictable =
            !amplification.dynamic && !plan.paused && !world.kernel.hardware.exclusive_cores;
        if !is_predictable || self.seconds_connected(world.time) <= RATIO_GRACE_SECONDS {
            return Ok(());
        }

        let node = &world.cluster.node;
        let allocatable = node.status.allocatable;
        for resource in Resource::ALL {
            let ratio = amplification.ratio[resource] - RATIO_TOLERANCE;
            ensure!(
                allocatable.get(resource) >= ratio * node.real.allocatable.get(resource),
                "promise 4: the node has {allocatable} under {amplification:?}"
            );
        }
        Ok(())
    }
}

/// The millicores that a fixed budget leaves to best-effort pods, with the agent's lower bounds.
fn best_effort_budget(kernel: &SimKernel, threshold_percent: u32) -> f64 {
    let hardware = kernel.hardware;
    let allocatable = hardware.allocatable(Resource::Cpu);
    let left_over = allocatable * f64::from(threshold_percent) / 100.0 - kernel.totals.online_cpu;

    let mut floor = (0.05 * allocatable).max(100.0);
    if hardware.throttles_in_kernel {
        // Every CPU may overrun the quota by a tick.
        let overrun_floor = 5.0 * hardware.capacity(Resource::Cpu) * hardware.tick.as_secs_f64();
        floor = floor.max(overrun_floor);
    }
    left_over.max(floor)
}

/// Names the promise that a wrong quota would break at this moment.
fn promise_behind_quota(world: WorldView) -> &'static str {
    if world.cluster.is_down(world.time.now) {
        "promise 5"
    } else if world.cluster.broken.contains(&PlannedPolicy::Colocation) {
        "promise 4"
    } else {
        "its job"
    }
}
