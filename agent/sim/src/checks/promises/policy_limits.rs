//! Promise 3: the agent evicts only what policy allows, and changes nothing that is not its own.

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{EvictionCause, EvictionOrder},
    model::Pod,
};

use crate::{
    checks::{Checks, WorldView},
    plan::PolicyPlan,
};

/// By how much an order may seem to cut the cooldown short.
const COOLDOWN_TOLERANCE_SECONDS: f64 = 10.0;

/// Whether the plan lets a pod be evicted for a watermark or for pressure.
pub(crate) fn may_evict(pod: &Pod, cause: EvictionCause, plan: PolicyPlan) -> bool {
    let is_in_scope = if cause == EvictionCause::Watermark {
        pod.volcano_best_effort && plan.has_watermarks()
    } else {
        plan.eviction
            .is_some_and(|policy| policy.covers_any_pod || pod.declared_evictable)
    };
    let is_system_pod = pod.daemon_set.is_some() || pod.mirror || pod.critical;
    let keeps_its_data = pod.has_local_data && cause != EvictionCause::MemoryPressure;

    is_in_scope && !plan.paused && !is_system_pod && pod.do_not_evict.is_none() && !keeps_its_data
}

impl Checks {
    pub(crate) fn check_policy_allows_eviction(&self, order: &EvictionOrder) -> Result<()> {
        let plan = self.guarding_plan();
        for candidate in &order.candidates {
            ensure!(
                may_evict(&candidate.pod, order.cause, plan),
                "promise 3: policy does not let {} be evicted for {}",
                candidate.pod.name,
                order.cause.name()
            );
        }
        Ok(())
    }

    /// An eviction for CPU pressure waits out the cooldown of the one before.
    pub(crate) fn check_cooldown(&self, world: WorldView, order: &EvictionOrder) -> Result<()> {
        if order.cause != EvictionCause::CpuPressure {
            return Ok(());
        }
        let Some(policy) = self.guarding_plan().eviction else {
            return Ok(());
        };
        let Some(previous) = self.evictions.latest(order.cause) else {
            return Ok(());
        };
        // After a restart only the wall clock can tell how long ago that was.
        if previous <= self.last.clock_jump {
            return Ok(());
        }

        let elapsed = world.time.seconds_since(previous);
        ensure!(
            elapsed >= policy.cooldown_seconds - COOLDOWN_TOLERANCE_SECONDS,
            "promise 3: it evicts {elapsed:.0} s into its cooldown"
        );
        Ok(())
    }

    pub(crate) fn check_foreign_taints_stay(&self, world: WorldView) -> Result<()> {
        ensure!(
            self.foreign_taints.is_subset(&world.cluster.node.taints),
            "promise 3: another agent's taint was removed"
        );
        Ok(())
    }
}
