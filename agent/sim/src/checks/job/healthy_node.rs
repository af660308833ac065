//! Checks that a healthy node is not tainted, and loses no pod.
//!
//! Each taint and each eviction needs a cause in the node's true load. The numbers passed to
//! `LoadHistory` are how many seconds back that cause may lie.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{EvictionCause, EvictionOrder},
    model::{Resources, Taint},
};

use crate::{
    checks::{Checks, WorldView, records::PeakLoad},
    kernel::RunningPod,
    plan::{HIGH_WATERMARK, LOW_WATERMARK, PolicyPlan},
    timeline::Timeline,
};

/// The lower of the default stop lines, in percent.
const DEFAULT_STOP_LINE: u32 = 85;
/// The load taint may stay until the load is below this share of the stop line.
const STOP_LINE_HYSTERESIS: f64 = 0.9;
/// A reading may be off by a tick, and by what a write of the quota grants.
const READING_TOLERANCE: f64 = 1.02;
/// How long a taint may outlast the plan under which it was set.
const REPLAN_GRACE_SECONDS: f64 = 6.0;
/// Best-effort use may count as load for this long after throttling has begun.
const THROTTLING_GRACE_SECONDS: f64 = 60.0;
/// A pod that has grown past its request for this long is plainly leaking.
const PLAIN_LEAK_SECONDS: f64 = 15.0;
/// How long the agent must have watched the pods before it can tell which one leaks.
const LEAK_WATCH_SECONDS: f64 = 45.0;

impl Checks {
    /// The highest CPU load that the agent could have read in a second with this peak.
    fn readable_cpu(&self, peak: &PeakLoad, time: &Timeline) -> f64 {
        let throttled_since = self.last.grace_began.max(self.last.unthrottled);
        let load = if time.seconds_since(throttled_since) > THROTTLING_GRACE_SECONDS {
            peak.cpu.without_best_effort
        } else {
            peak.cpu.with_best_effort
        };
        READING_TOLERANCE * load
    }

    /// The highest load of either resource that the agent could have read.
    fn readable_load(&self, peak: &PeakLoad, time: &Timeline) -> f64 {
        self.readable_cpu(peak, time)
            .max(READING_TOLERANCE * peak.memory)
    }

    /// In how many seconds of the last minute the agent could have read this CPU load.
    fn seconds_over_cpu_threshold(&self, threshold: f64, time: &Timeline) -> usize {
        self.loads
            .count(60, |peak| self.readable_cpu(peak, time) >= threshold)
    }

    pub(crate) fn check_taints_have_cause(
        &self,
        world: WorldView,
        taints: &BTreeSet<Taint>,
    ) -> Result<()> {
        if world.time.seconds_since(self.last.grace_began) < REPLAN_GRACE_SECONDS {
            return Ok(());
        }
        for &taint in taints {
            ensure!(
                self.taint_has_cause(world, taint),
                "its job: a healthy node is tainted with {taint:?}"
            );
        }
        Ok(())
    }

    fn taint_has_cause(&self, world: WorldView, taint: Taint) -> bool {
        let time = world.time;
        let plan = self.guarding_plan();

        match taint {
            // No world has a BalancePolicy.
            Taint::Busy => false,
            Taint::Load => {
                self.was_near_stop_line(plan, time)
                    || may_be_overfull(world, plan)
                    || self.may_still_be_reacting(time)
            }
            Taint::OfflineEvicting => {
                let was_high = self
                    .loads
                    .any(15, |peak| self.readable_load(peak, time) > LOW_WATERMARK);
                plan.has_watermarks() && (was_high || self.seconds_working(time) < 15.0)
            }
            Taint::CpuPressure => plan.eviction.is_some_and(|policy| {
                self.seconds_over_cpu_threshold(policy.cpu_threshold, time) >= 4
            }),
            Taint::MemoryPressure => {
                let is_guarded = plan.eviction.is_some() || self.kept_guards.is_overcommitted(plan);
                is_guarded && self.loads.any(70, |peak| peak.memory_is_short)
            }
            Taint::NumaPressure => {
                plan.eviction.is_some() && self.loads.any(70, |peak| peak.has_numa_pressure)
            }
        }
    }

    fn was_near_stop_line(&self, plan: PolicyPlan, time: &Timeline) -> bool {
        let has_defaults = self.kept_guards.is_overcommitted(plan);
        let stop_lines = [plan.stop_line, has_defaults.then_some(DEFAULT_STOP_LINE)];
        let Some(percent) = stop_lines.into_iter().flatten().min() else {
            return false;
        };

        let threshold = STOP_LINE_HYSTERESIS * f64::from(percent) / 100.0;
        self.loads
            .any(30, |peak| self.readable_load(peak, time) >= threshold)
    }

    pub(crate) fn check_eviction_has_cause(
        &self,
        world: WorldView,
        order: &EvictionOrder,
    ) -> Result<()> {
        let time = world.time;
        let has_cause = match (order.cause, self.guarding_plan().eviction) {
            (EvictionCause::CpuPressure, Some(policy)) => {
                self.seconds_over_cpu_threshold(policy.cpu_threshold, time) >= 8
            }
            (EvictionCause::MemoryPressure, _) => self.loads.any(5, |peak| peak.memory_is_short),
            (EvictionCause::NumaPressure, _) => {
                self.loads.count(12, |peak| peak.has_numa_pressure) >= 2
            }
            _ => {
                let is_high = |peak: &PeakLoad| self.readable_load(peak, time) >= HIGH_WATERMARK;
                self.loads.count(35, is_high) >= 6
            }
        };

        ensure!(
            has_cause,
            "its job: a healthy node loses a pod for {}: {}",
            order.cause.name(),
            order.reason
        );
        Ok(())
    }

    /// No pod that keeps to its memory request is offered up for another's leak.
    pub(crate) fn check_bystanders_are_spared(
        &self,
        world: WorldView,
        order: &EvictionOrder,
    ) -> Result<()> {
        let WorldView { time, kernel, .. } = world;
        let can_see_leaks =
            self.seconds_connected(time) >= LEAK_WATCH_SECONDS && kernel.hardware.swap == 0.0;
        if order.cause != EvictionCause::MemoryPressure || !can_see_leaks {
            return Ok(());
        }

        let plainly_leaks = |running: &&RunningPod| {
            running
                .leaking_since
                .is_some_and(|since| time.seconds_since(since) > PLAIN_LEAK_SECONDS)
        };
        let Some(leaker) = kernel.pods.iter().find(plainly_leaks) else {
            return Ok(());
        };

        for running in &kernel.pods {
            let mut candidates = order.candidates.iter();
            if candidates.any(|candidate| candidate.pod.uid == running.pod.uid) {
                ensure!(
                    running.pod.is_batch() || running.memory > running.memory_request(),
                    "its job: {} keeps to its request, and would go for the leak of {}",
                    running.pod.name,
                    leaker.pod.name
                );
            }
        }
        Ok(())
    }
}

/// Whether the pods request more than the smallest size that the plan may give the node.
fn may_be_overfull(world: WorldView, plan: PolicyPlan) -> bool {
    let hardware = world.kernel.hardware;
    let smallest_size = Resources::from_fn(|resource| {
        // Exclusive cores are not amplified, and a dynamic ratio may be anything.
        let ratio = match plan.amplification {
            Some(policy) if !policy.dynamic && !hardware.exclusive_cores => policy.ratio[resource],
            _ => 1.0,
        };
        hardware.allocatable(resource) * ratio
    });
    !world.kernel.totals.requests.fits_within(smallest_size)
}
