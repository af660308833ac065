//! Checks that the agent evicts in time from a node that is short of CPU or of memory.

use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_core::{decide::EvictionCause, model::Resource};

use crate::{
    checks::{Checks, WorldView, promises::may_evict, records::TrueCpuLoad},
    hardware::MIB,
    kernel::RunningPod,
    timeline::Timeline,
};

/// A rule's circuit breaker may open after this many evictions within this time.
const CIRCUIT_BREAKER_EVICTIONS: usize = 3;
const CIRCUIT_BREAKER_SECONDS: f64 = 7200.0;
/// The CPU load counts as an overload only this far above the policy's threshold.
const CPU_THRESHOLD_MARGIN: f64 = 0.02;
/// A pod must use more millicores than this for its eviction to help.
const MIN_HELPFUL_CPU: f64 = 260.0;
/// How long beyond the cooldown the agent may take to order an eviction for CPU.
const CPU_REACTION_SECONDS: f64 = 90.0;
/// How long the agent may take to order an eviction for a leak.
const LEAK_REACTION_SECONDS: f64 = 15.0;
/// The agent may wait for a terminating pod that will be gone within this time.
const IMMINENT_EXIT: Duration = Duration::from_secs(10);

impl Checks {
    /// Whether a rule's circuit breaker may be open. Requests that evicted nothing do not count.
    fn circuit_breaker_may_be_open(&self, cause: EvictionCause, time: &Timeline) -> bool {
        self.evictions
            .count_within(cause, CIRCUIT_BREAKER_SECONDS, time)
            >= CIRCUIT_BREAKER_EVICTIONS
    }

    fn is_evictable(&self, running: &RunningPod, cause: EvictionCause) -> bool {
        !running.is_terminating() && may_evict(&running.pod, cause, self.known_plan.enforced())
    }

    pub(crate) fn check_cpu_overload_is_relieved(&mut self, world: WorldView) -> Result<()> {
        let time = world.time;
        let policy = match self.known_plan.enforced().eviction {
            Some(policy) if self.has_relievable_overload(world, policy.cpu_threshold) => policy,
            _ => {
                self.last.no_cpu_overload = time.now;
                return Ok(());
            }
        };

        let timeout = policy.cooldown_seconds + CPU_REACTION_SECONDS;
        let overloaded = time.seconds_since(self.last.no_cpu_overload);
        let waited = overloaded.min(self.seconds_connected(time));
        let has_tried = self.has_tried_to_evict_within(timeout, time);

        ensure!(
            waited < timeout
                || has_tried
                || self.circuit_breaker_may_be_open(EvictionCause::CpuPressure, time),
            "its job: the CPU has been overloaded for {waited:.0} s"
        );
        Ok(())
    }

    /// Whether the agent has ordered an eviction in the last `seconds`, or the budget has refused
    /// it
    /// one. Slots that were granted and not used do not count.
    fn has_tried_to_evict_within(&self, seconds: f64, time: &Timeline) -> bool {
        let was_told_to_wait = time.seconds_since(self.last.told_to_wait) < seconds;
        let has_tried_for = |&cause: &EvictionCause| {
            self.orders.count_within(cause, seconds, time) > 0
                || self.denied_dry_runs.count_within(cause, seconds, time) > 0
        };
        was_told_to_wait || EvictionCause::PRESSURES.iter().any(has_tried_for)
    }

    /// Whether the CPU load is past the threshold, and an eviction that policy allows would help.
    fn has_relievable_overload(&self, world: WorldView, threshold: f64) -> bool {
        let plan = self.known_plan.enforced();

        // A node that drains leaves best-effort use out of the load, as a throttled one does.
        let may_be_draining = !plan.amplifies() && self.kept_guards.is_overcommitted(plan);
        let is_unthrottled = self.last.unthrottled == world.time.now;
        let loads = TrueCpuLoad::of(world.kernel);
        let load = if is_unthrottled && !may_be_draining {
            loads.with_best_effort
        } else {
            loads.without_best_effort
        };

        let would_help = |running: &RunningPod| {
            self.is_evictable(running, EvictionCause::CpuPressure)
                && !running.is_best_effort()
                && running.cpu_demand > MIN_HELPFUL_CPU
        };
        load > threshold + CPU_THRESHOLD_MARGIN && world.kernel.pods.iter().any(would_help)
    }

    /// Checks that the agent could not have been expected to prevent an OOM kill.
    pub(crate) fn on_oom_kill(&self, world: WorldView, killed: &RunningPod) -> Result<()> {
        let time = world.time;

        // A leak looks like a warm-up until it is past its request.
        let mut visible_seconds = self.seconds_connected(time);
        let growing = world
            .kernel
            .pods
            .iter()
            .filter(|running| running.growth_rate > 0.0);
        for running in growing.chain([killed]) {
            let leaking = running
                .leaking_since
                .map_or(0.0, |since| time.seconds_since(since));
            visible_seconds = visible_seconds.min(leaking);
        }

        ensure!(
            visible_seconds < LEAK_REACTION_SECONDS || self.oom_kill_is_excused(world, killed),
            "its job: {} leaked for {visible_seconds:.0} s, until the kernel killed it",
            killed.pod.name
        );
        Ok(())
    }

    fn oom_kill_is_excused(&self, world: WorldView, killed: &RunningPod) -> bool {
        let WorldView { time, kernel, .. } = world;
        let cause = EvictionCause::MemoryPressure;

        // A request that fails is repeated after the cooldown, and a victim is waited for.
        let has_tried = self.orders.count_within(cause, LEAK_REACTION_SECONDS, time) > 0
            || self
                .evictions
                .count_within(cause, LEAK_REACTION_SECONDS, time)
                > 0;
        // Only the eBPF programs show a node that is full and goes on into swap.
        let swap_hides_pressure = !kernel.hardware.ebpf && kernel.hardware.swap > 0.0;
        // No other pod is evicted for the leak of one that may not be.
        let leaker_is_protected = kernel
            .pods
            .iter()
            .any(|running| running.leaking_since.is_some() && !self.is_evictable(running, cause));

        has_tried
            || swap_hides_pressure
            || leaker_is_protected
            || self.circuit_breaker_may_be_open(cause, time)
            || !self.is_evictable(killed, cause)
            || large_pod_is_about_to_exit(world)
    }
}

fn large_pod_is_about_to_exit(world: WorldView) -> bool {
    let allocatable = world.kernel.hardware.allocatable(Resource::Memory);
    let large = (0.005 * allocatable).min(256.0 * MIB);
    let soon = world.time.clock().wall + IMMINENT_EXIT;

    world.kernel.pods.iter().any(|running| {
        let deadline = running.pod.termination_deadline;
        running.memory >= large && deadline.is_some_and(|deadline| deadline <= soon)
    })
}
