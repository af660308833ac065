//! The fast loop, which sets the best-effort pods' CPU quota on every turn.
//!
//! `decide::cpu` computes the quota. This module feeds it the readings, hands its decision to the
//! driver, and tells whether the quota is really holding best-effort pods back.

use super::{
    cgroups::CgroupState,
    driver::{Action, Driver, OpenedCgroups, RootSettings},
    effective_policy::EffectivePolicy,
    sampler::UsageSampler,
};
use crate::{
    decide::{
        cpu::{
            failure::{FailureReporter, QuotaFailure},
            latency_guard::ContentionSample,
            throttle::{CpuSignal, QuotaController, QuotaDecision},
        },
        input::CpuReading,
        reason::{Event, EventReason, EventSubject},
    },
    model::{Millicores, Moment},
    policy::enforced_rule,
};

/// The quota's controller, and its latest decision.
#[derive(Default)]
pub(super) struct QuotaLoop {
    controller: QuotaController,
    decision: QuotaDecision,
    failure_reporter: FailureReporter,
}

impl QuotaLoop {
    /// Starts the controller afresh, from the quota that is in newly opened cgroups.
    pub(super) fn restart(&mut self, opened: OpenedCgroups) {
        self.controller = QuotaController::new(opened.machine, opened.quota);
    }

    /// Forgets the quota, which has gone with its cgroup.
    pub(super) fn forget_decision(&mut self) {
        self.decision = QuotaDecision::default();
        self.controller.clear_derivation();
    }

    /// Takes note of CPUs that have been added to the running machine.
    pub(super) fn follow_cpu_count(&mut self, reading: &CpuReading) {
        if let Some(cpus) = reading.host.and_then(|host| host.online_cpus) {
            self.controller.set_cpu_count(cpus);
        }
    }

    /// Decides the quota for a node with `real_cpu` of real allocatable.
    pub(super) fn decide(
        &mut self,
        reading: &CpuReading,
        sampler: &UsageSampler,
        real_cpu: Millicores,
        policy: &EffectivePolicy,
        now: Moment,
    ) {
        let events = &reading.events;
        let throttling = &policy.rules.throttling;

        // Best-effort pods can overuse only a quota that is enforced.
        let best_effort_runtime = match enforced_rule(throttling) {
            Some(_) => events.runtimes.map(|runtimes| runtimes.best_effort),
            None => None,
        };
        self.controller
            .record_best_effort_runtime(now, best_effort_runtime);

        let contention = match (&reading.online_waits, sampler.usage.best_effort_cpu) {
            (Some(waits), Some(best_effort_use)) => Some(ContentionSample {
                often_long: waits.often_long.clone(),
                best_effort_use,
            }),
            _ => None,
        };
        let signal = CpuSignal {
            now,
            online: events.prompt_online_runtime(),
            late: sampler.late.rate(),
            stolen: sampler.steal.uncounted(),
            crossing: events.crossing,
            contention,
        };
        self.decision = self
            .controller
            .decide(&signal, real_cpu, throttling.as_ref());
    }

    /// Has the driver carry out the latest decision. Returns when the quota needs another turn,
    /// even if the kernel raises no alert.
    pub(super) fn enforce(
        &mut self,
        policy: &EffectivePolicy,
        driver: &mut dyn Driver,
    ) -> Option<Moment> {
        let write_again_at = if enforced_rule(&policy.rules.throttling).is_some() {
            driver.throttle(RootSettings {
                quota: self.decision.quota,
                idle: policy.pod_class.map(|class| class.idle_root),
            })
        } else {
            driver.perform(Action::LiftThrottling {
                wait_for_systemd: false,
            });
            None
        };

        driver.perform(Action::SetWakeUpBand(self.decision.band));
        if let Some(event) = self.decision.event.take() {
            driver.emit(event, EventSubject::Node);
        }

        let times = [self.decision.again_at, write_again_at];
        times.into_iter().flatten().min()
    }

    /// Emits an event if the quota has begun to fail.
    pub(super) fn report_failure(
        &mut self,
        policy: &EffectivePolicy,
        sampler: &UsageSampler,
        driver: &mut dyn Driver,
    ) {
        let failure = self.failure(policy, sampler);
        if let Some(new_failure) = self.failure_reporter.observe(failure, driver.clock().now) {
            let event = Event::new(EventReason::Degraded, new_failure.to_string());
            driver.emit(event, EventSubject::Node);
        }
    }

    /// Returns why an enforced quota does not hold best-effort pods, if that is known.
    pub(super) fn failure(
        &self,
        policy: &EffectivePolicy,
        sampler: &UsageSampler,
    ) -> Option<QuotaFailure> {
        if enforced_rule(&policy.rules.throttling).is_none() {
            None
        } else if sampler.sched_ext {
            Some(QuotaFailure::SchedExt)
        } else if self.controller.is_overrun() {
            Some(QuotaFailure::Overrun)
        } else {
            None
        }
    }

    /// Whether something really makes best-effort pods give way: a quota, an idle root, or a
    /// latency guard that has readings to act on. A policy alone does not.
    pub(super) fn holds_best_effort_back(
        &self,
        policy: &EffectivePolicy,
        sampler: &UsageSampler,
        cgroups: &CgroupState,
    ) -> bool {
        let Some(rule) = enforced_rule(&policy.rules.throttling) else {
            return false;
        };
        if cgroups.are_missing || self.failure(policy, sampler).is_some() {
            return false;
        }

        let wants_idle_root = policy.pod_class.is_some_and(|class| class.idle_root);
        let has_idle_root = wants_idle_root && cgroups.machine.idles_root;
        let is_throttled = cgroups.in_force && (self.is_limited() || has_idle_root);
        let guard_is_armed = rule.delay_target.is_some() && sampler.online_delay.is_some();
        is_throttled || guard_is_armed
    }

    /// Returns the quota, also where it is only observed.
    pub(super) fn limit(&self) -> Option<Millicores> {
        self.decision.quota.limit()
    }

    pub(super) fn is_limited(&self) -> bool {
        self.limit().is_some()
    }

    /// Returns the cap that the latency guard has put on the quota, if any.
    pub(super) fn latency_guard_cap(&self) -> Option<Millicores> {
        self.decision.guard_cap
    }

    /// Says in words how the quota came about.
    pub(super) fn explanation(&self) -> Option<String> {
        self.controller.derivation().map(ToString::to_string)
    }
}
