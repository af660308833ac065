//! The controller that turns one reading of online CPU use into the best-effort quota and a new
//! band.
//!
//! *Online* pods are the Guaranteed and Burstable ones, and the quota gives BestEffort pods what
//! those leave. The *band* is the range of online demand in which the kernel lets the agent sleep.
//!
//! [`QuotaController::decide`] estimates the demand, derives a target from it, and moves the quota
//! toward that target. A cut is made at once. A raise comes in steps, each within the policy's
//! *recovery limit*. A change under the policy's *jitter limit* is not made at all.

use std::time::Duration;

use plimsoll_common::{Band, Crossing, RuntimeSample};

use super::{
    demand::{DemandEstimator, margin},
    latency_guard::{ContentionSample, LatencyGuard},
    ledger::OveruseLedger,
    machine::MachineProfile,
    target::{TargetInputs, policy_floor},
};
use crate::{
    decide::reason::{Derivation, Event, EventReason},
    model::{Amount, CpuBandwidth, Millicores, Moment, Resource},
    policy::{Sourced, Throttling},
};

/// The time between raises. Every write refills the kernel's bucket, so they must not be frequent.
const RAISE_INTERVAL: Duration = Duration::from_millis(100);
/// A provisional estimate of demand is checked again after this long.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The journal gets a change of quota at most this often, and only if the change is at least this
/// share of the node.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const REPORT_SHARE: f64 = 0.1;

/// What the agent knows of the CPUs on one wake-up.
#[derive(Clone, Debug, Default)]
pub struct CpuSignal {
    pub now: Moment,
    /// The online pods' cumulative runtime, as far as the kernel reports it promptly.
    pub online: Option<RuntimeSample>,
    /// The rate of the rest of their runtime, which is reported late and in lumps, as by a
    /// `nohz_full` CPU.
    pub late: Millicores,
    /// The steal: CPU time that the hypervisor takes, and that no pod's runtime includes.
    pub stolen: Millicores,
    /// The kernel's alert that online demand has left the band.
    pub crossing: Option<Crossing>,
    /// The sample for the latency guard, which comes once a second.
    pub contention: Option<ContentionSample>,
}

/// The limit on the CPU use of all best-effort pods together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quota {
    /// There is no reading yet: whatever is in the cgroup stays.
    #[default]
    Unknown,
    Unlimited,
    Limited(CpuBandwidth),
}

impl Quota {
    pub fn bandwidth(self) -> Option<CpuBandwidth> {
        match self {
            Self::Limited(bandwidth) => Some(bandwidth),
            Self::Unknown | Self::Unlimited => None,
        }
    }

    pub fn limit(self) -> Option<Millicores> {
        self.bandwidth().map(|bandwidth| bandwidth.limit)
    }
}

/// The result of one wake-up.
#[derive(Clone, Debug, Default)]
pub struct QuotaDecision {
    pub quota: Quota,
    /// The band for the kernel to watch. It is off where there is no fixed budget.
    pub band: Band,
    /// When to decide again, even if nothing wakes the agent.
    pub again_at: Option<Moment>,
    /// The cap that the latency guard sets while online pods wait too long for a CPU.
    pub guard_cap: Option<Millicores>,
    pub event: Option<Event>,
}

/// What accounts for a difference between the quota and its target.
#[derive(Clone, Copy)]
enum HeldBy {
    MissingReading,
    JitterLimit,
    RecoveryLimit,
    /// Best-effort pods have used more than they were allowed, and are paying that back.
    Repayment,
}

impl HeldBy {
    /// Returns the name of the step in the quota's [`Derivation`].
    fn step_name(self) -> &'static str {
        match self {
            Self::MissingReading => "lack of a reading of use",
            Self::JitterLimit => "jitter limit",
            Self::RecoveryLimit => "recovery limit",
            Self::Repayment => "repayment of overuse",
        }
    }
}

/// The outcome of one attempt to move the quota toward its target.
struct QuotaProgress {
    held_by: HeldBy,
    /// When to try the next raise, if one is needed.
    next_raise_at: Option<Moment>,
}

/// The quota as the last Event gave it.
#[derive(Clone, Copy)]
struct ReportedQuota {
    at: Moment,
    quota: Quota,
}

/// Decides the best-effort quota on each wake-up.
#[derive(Default)]
pub struct QuotaController {
    machine: MachineProfile,
    demand: DemandEstimator,
    latency_guard: LatencyGuard,
    ledger: OveruseLedger,
    quota: Quota,
    changed_at: Moment,
    derivation: Option<Derivation>,
    reported: Option<ReportedQuota>,
}

impl QuotaController {
    /// Carries on from the quota that an earlier run left in the cgroup, if any.
    pub(crate) fn new(machine: MachineProfile, leftover: Option<Millicores>) -> Self {
        let leftover = leftover.map(|limit| machine.bandwidth_for(limit));
        Self {
            machine,
            quota: leftover.map_or(Quota::Unknown, Quota::Limited),
            ..Self::default()
        }
    }

    /// Decides the quota and the band for a node whose allocatable before amplification is `real`.
    pub fn decide(
        &mut self,
        signal: &CpuSignal,
        real: Millicores,
        policy: Option<&Sourced<Throttling>>,
    ) -> QuotaDecision {
        // Demand is followed without a policy too, so that a new policy finds an estimate.
        let demand = signal.online.and_then(|reading| {
            self.demand
                .observe(reading, signal.crossing, real, self.machine)
        });
        let Some(policy) = policy else {
            return self.turn_off();
        };
        let rule = &policy.rule;
        self.update_latency_guard(signal.contention.as_ref(), real, rule);

        let mut decision = QuotaDecision::default();

        // Only a fixed budget depends on demand, so only then need the kernel watch it.
        if rule.threshold.is_some()
            && let Some(reading) = signal.online
        {
            decision.band = self.demand.band(reading, real, self.machine);
            if self.demand.is_provisional(reading, self.machine) {
                decision.again_at = Some(signal.now + RECHECK_INTERVAL);
            }
        }

        if let Some(demand) = demand {
            let target = self.target(demand, signal, real, rule);
            let target_limit = target
                .as_ref()
                .map(|target| Millicores::from_f64(target.value));

            let progress = self.move_toward(target_limit, signal.now, real, rule);
            self.record_derivation(target, progress.held_by);
            decision.again_at = progress.next_raise_at.or(decision.again_at);
            decision.event = self.report_change(signal.now, real, policy);
        } else {
            // Without a reading the quota stays as it is.
            self.record_derivation(None, HeldBy::MissingReading);
        }

        decision.quota = self.quota;
        decision.guard_cap = self.latency_guard.cap();
        decision
    }

    /// Takes the best-effort pods' cumulative runtime, before each [`Self::decide`]. Pass `None`
    /// while the quota is not enforced on them.
    pub(crate) fn record_best_effort_runtime(&mut self, now: Moment, runtime: Option<Duration>) {
        self.ledger.record_runtime(now, runtime);
    }

    pub(crate) fn set_cpu_count(&mut self, cpus: u32) {
        self.machine.cpus = Some(cpus);
    }

    /// Whether best-effort pods have been using far more than the quota lets them.
    pub(crate) fn is_overrun(&self) -> bool {
        self.ledger.is_overrun()
    }

    /// Returns how the quota came about, or `None` if there is no limit.
    pub(crate) fn derivation(&self) -> Option<&Derivation> {
        self.derivation.as_ref()
    }

    pub(crate) fn clear_derivation(&mut self) {
        self.derivation = None;
    }

    /// Lifts the quota, and forgets all that depended on the policy.
    fn turn_off(&mut self) -> QuotaDecision {
        self.quota = Quota::Unknown;
        self.latency_guard = LatencyGuard::default();
        self.ledger = OveruseLedger::default();
        self.derivation = None;

        let mut decision = QuotaDecision {
            quota: Quota::Unlimited,
            ..QuotaDecision::default()
        };
        if self.reported.take().is_some() {
            let message = "throttling is off, so best-effort pods have no quota".into();
            decision.event = Some(Event::new(EventReason::Throttle, message));
        }
        decision
    }

    fn update_latency_guard(
        &mut self,
        sample: Option<&ContentionSample>,
        real: Millicores,
        rule: &Throttling,
    ) {
        if rule.delay_target.is_none() {
            self.latency_guard = LatencyGuard::default();
        } else if let Some(sample) = sample {
            self.latency_guard.observe(sample, real);
        }
    }

    /// Returns what is left for best-effort pods at this demand, or `None` if nothing limits them.
    fn target(
        &self,
        demand: Millicores,
        signal: &CpuSignal,
        real: Millicores,
        rule: &Throttling,
    ) -> Option<Derivation> {
        // Nearly every virtual machine loses a little, which is not worth a write each second.
        let stolen = if signal.stolen < margin(real) {
            Millicores(0)
        } else {
            signal.stolen
        };

        let inputs = TargetInputs {
            real,
            online: demand + signal.late,
            stolen,
            guard_cap: self.latency_guard.cap(),
            floor: self.floor(real, rule),
        };
        inputs.target(rule)
    }

    fn floor(&self, real: Millicores, rule: &Throttling) -> Millicores {
        policy_floor(real, rule).max(self.machine.min_safe_quota())
    }

    /// Moves the quota toward `target`, where `None` means no limit.
    fn move_toward(
        &mut self,
        target: Option<Millicores>,
        now: Moment,
        real: Millicores,
        rule: &Throttling,
    ) -> QuotaProgress {
        self.ledger.set_budget(target);

        // On its way to no limit, the quota rises in steps until it covers the whole node.
        let goal = target.unwrap_or(real);

        // Where neither the old nor the new quota binds, or there is no old one, no steps are
        // needed.
        let Some(current) = self.quota.limit() else {
            return self.set_quota(target, goal, now);
        };
        if goal >= real && current >= real {
            return self.set_quota(target, goal, now);
        }

        let difference = Millicores(current.0.abs_diff(goal.0));
        let is_jitter = target.is_some() && difference < rule.jitter.of(current);
        let is_close_enough = goal == current || is_jitter;

        // A cut goes below the goal by what the pods owe, and an overdue debt is itself worth a
        // cut.
        let repaying = self.ledger.repaying_quota(goal).max(self.floor(real, rule));
        let needs_cut = goal < current && !is_close_enough;
        let needs_repayment = self.ledger.is_overdue() && repaying < current;
        if needs_cut || needs_repayment {
            return self.set_quota(Some(repaying), goal, now);
        }

        if is_close_enough {
            // What the jitter limit lets pass is no overuse.
            self.ledger.set_budget(Some(goal.max(current)));
            return QuotaProgress {
                held_by: HeldBy::JitterLimit,
                next_raise_at: None,
            };
        }

        self.raise(current, goal, now, rule)
    }

    /// Raises the quota by one step, unless the last change is too recent or the pods are in debt.
    fn raise(
        &mut self,
        current: Millicores,
        goal: Millicores,
        now: Moment,
        rule: &Throttling,
    ) -> QuotaProgress {
        let earliest = self.changed_at + RAISE_INTERVAL;
        if now < earliest {
            return QuotaProgress {
                held_by: HeldBy::RecoveryLimit,
                next_raise_at: Some(earliest),
            };
        }
        if self.ledger.is_in_debt() {
            return QuotaProgress {
                held_by: HeldBy::Repayment,
                next_raise_at: Some(now + RAISE_INTERVAL),
            };
        }

        // A share of a small quota rounds down to nothing, and that quota would never grow.
        let step = rule.recovery.of(current).max(Millicores(1));
        self.set_quota(Some(goal.min(current + step)), goal, now)
    }

    /// Sets the quota to `limit`, where `None` means no limit.
    fn set_quota(
        &mut self,
        limit: Option<Millicores>,
        goal: Millicores,
        now: Moment,
    ) -> QuotaProgress {
        self.quota = match limit {
            Some(limit) => Quota::Limited(self.machine.bandwidth_for(limit)),
            None => Quota::Unlimited,
        };
        self.changed_at = now;

        let held_by = if self.ledger.is_in_debt() {
            HeldBy::Repayment
        } else {
            HeldBy::RecoveryLimit
        };
        let is_below_goal = limit.is_some_and(|limit| limit < goal);
        QuotaProgress {
            held_by,
            next_raise_at: is_below_goal.then(|| now + RAISE_INTERVAL),
        }
    }

    /// Records how the present quota follows from its target.
    fn record_derivation(&mut self, target: Option<Derivation>, held_by: HeldBy) {
        let step = held_by.step_name();
        self.derivation = self.quota.limit().map(|limit| match target {
            Some(target) => target.held_at(step, limit.as_f64()),
            None => Derivation::new(Resource::Cpu, step, limit.as_f64().into()),
        });
    }

    /// Returns an Event for the first quota, and now and then for a large change.
    fn report_change(
        &mut self,
        now: Moment,
        real: Millicores,
        policy: &Sourced<Throttling>,
    ) -> Option<Event> {
        let reason = match self.reported {
            None => EventReason::Throttle,
            Some(reported) => {
                let old = reported.quota.limit().unwrap_or(real);
                let new = self.quota.limit().unwrap_or(real);
                let change = Millicores(old.0.abs_diff(new.0));
                if change < real.scale(REPORT_SHARE) || now.since(reported.at) < REPORT_INTERVAL {
                    return None;
                }
                EventReason::Quota
            }
        };
        self.reported = Some(ReportedQuota {
            at: now,
            quota: self.quota,
        });

        let message = match self.quota.limit() {
            Some(limit) => format!("the best-effort quota is {limit}, and follows the online load"),
            None => "best-effort pods have no quota while no online pod is delayed".into(),
        };
        let mut event = Event::new(reason, message).under(Some(policy));
        event.calculation = self.derivation.as_ref().map(ToString::to_string);
        Some(event)
    }
}
