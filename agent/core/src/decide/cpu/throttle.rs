//! The best-effort quota.

use std::time::Duration;

use plimsoll_common::{Band, Crossing, Reading};

use super::{
    demand::{Demand, margin},
    guard::Guard,
    ledger::Ledger,
    machine::Machine,
};
use crate::{
    decide::reason::{Derivation, Event, EventReason, Expression},
    model::{Amount, Millicores, Moment, Resource},
    policy::{Sourced, Throttling},
};

/// The time between raises: one period, since every write refills the kernel's bucket.
const RAISE_STEP: Duration = Duration::from_millis(100);
/// The kernel holds no smaller quota.
const LEAST_QUOTA: Millicores = Millicores(10);
/// The journal gets a change of quota at most this often, and only if it is this large.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
const NOTE_SHARE: f64 = 0.1;

/// What the fast loop knows on one wake-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuSignal {
    pub now: Moment,
    /// The online pods' cumulative runtime, as far as it is reported promptly.
    pub online: Option<Reading>,
    /// The rate of the rest of their runtime.
    pub late: Millicores,
    /// What the hypervisor takes, and no pod's runtime includes.
    pub stolen: Millicores,
    pub crossing: Option<Crossing>,
    /// Once a second: the online pods' mean wait for a CPU, and best-effort use meanwhile.
    pub contention: Option<(Duration, Millicores)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quota {
    /// There is no reading yet: whatever is in the cgroup stays.
    #[default]
    Unknown,
    Unlimited,
    Limited(Millicores),
}

impl Quota {
    pub fn limit(self) -> Option<Millicores> {
        match self {
            Self::Limited(limit) => Some(limit),
            Self::Unknown | Self::Unlimited => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct QuotaDecision {
    pub quota: Quota,
    pub band: Band,
    /// When to decide again, even if nothing wakes the agent.
    pub again_at: Option<Moment>,
    /// The latency guard's cap, while it is tightened.
    pub guard: Option<Millicores>,
    pub note: Option<Event>,
}

#[derive(Default)]
pub struct Throttle {
    demand: Demand,
    guard: Guard,
    ledger: Ledger,
    quota: Quota,
    changed_at: Moment,
    noted: Option<(Moment, Quota)>,
    /// How the quota came about. Absent without one.
    pub figure: Option<Derivation>,
}

/// The settled quota for this online use; absent where there is no fixed budget.
pub(crate) fn settled(
    real: Millicores,
    online: Millicores,
    rule: &Throttling,
) -> Option<Derivation> {
    budget(real, online, Millicores(0), rule)
}

fn budget(
    real: Millicores,
    online: Millicores,
    stolen: Millicores,
    rule: &Throttling,
) -> Option<Derivation> {
    let cpu =
        |amount: Millicores, label| Expression::labelled(Resource::Cpu, amount.as_f64(), label);
    let budget = cpu(real, "") * Expression::Share(rule.threshold?) - cpu(online, "online");
    let budget = budget.less(cpu(stolen, "stolen"));
    Some(
        Derivation::new(Resource::Cpu, "budget", budget)
            .at_least("floor", floor(real, rule).as_f64()),
    )
}

/// One more step of a figure that may not have begun.
fn step(
    figure: Option<Derivation>,
    name: &'static str,
    amount: Millicores,
    by: fn(Derivation, &'static str, f64) -> Derivation,
) -> Derivation {
    let amount = amount.as_f64();
    figure.map_or_else(
        || Derivation::new(Resource::Cpu, name, amount.into()),
        |it| by(it, name, amount),
    )
}

fn floor(real: Millicores, rule: &Throttling) -> Millicores {
    rule.floor
        .unwrap_or(real.scale(0.05).max(Millicores(100)))
        .max(LEAST_QUOTA)
}

impl Throttle {
    /// Carries on from the quota that an earlier run left in the cgroup, if any.
    pub fn new(machine: Machine, leftover: Option<Millicores>) -> Self {
        Self {
            quota: leftover.map_or(Quota::Unknown, Quota::Limited),
            demand: Demand::on(machine),
            ..Self::default()
        }
    }

    pub fn set_online_cpus(&mut self, cpus: u32) {
        self.demand.machine.cpus = Some(cpus);
    }

    /// Whether best-effort pods have been using far more than the quota lets them.
    pub fn is_overrun(&self) -> bool {
        self.ledger.is_overrun()
    }

    /// Takes the best-effort pods' cumulative runtime, before each step in which the quota binds them.
    pub fn consumed(&mut self, now: Moment, runtime: Option<Duration>) {
        self.ledger.consumed(now, runtime);
    }

    pub fn step(
        &mut self,
        signal: &CpuSignal,
        real: Millicores,
        policy: Option<&Sourced<Throttling>>,
    ) -> QuotaDecision {
        let online = signal
            .online
            .and_then(|now| self.demand.observe(now, signal.crossing, real));
        let Some(policy @ Sourced { rule, .. }) = policy else {
            (self.quota, self.guard, self.ledger, self.figure) = Default::default();
            let note = self
                .noted
                .take()
                .map(|_| Event::new(EventReason::Throttle, "throttling is off".into()));
            return QuotaDecision {
                quota: Quota::Unlimited,
                note,
                ..QuotaDecision::default()
            };
        };
        let least = floor(real, rule).max(self.demand.machine.least_quota());
        let rule = &Throttling {
            floor: Some(least),
            ..rule.clone()
        };
        match (rule.delay_target, signal.contention) {
            (Some(target), Some(sample)) => self.guard.observe(sample, target, real),
            (Some(_), None) => {}
            (None, _) => self.guard = Guard::default(),
        }
        let mut out = QuotaDecision {
            guard: self.guard.cap(),
            ..QuotaDecision::default()
        };
        let soon = Some(signal.now + RAISE_STEP);
        if let Some(now) = signal.online.filter(|_| rule.threshold.is_some()) {
            out.band = self.demand.band(now, real);
            out.again_at = soon.filter(|_| self.demand.is_fresh(now));
        }
        let (mut goal, mut held_by) = (None, "lack of a reading of use");
        if let Some(online) = online {
            // Nearly every virtual machine loses a little, which is not worth a write each second.
            let stolen = if signal.stolen < margin(real) {
                Millicores(0)
            } else {
                signal.stolen
            };
            goal = budget(real, online + signal.late, stolen, rule);
            if let Some(cap) = out.guard {
                goal = Some(step(
                    goal,
                    "latency guard",
                    cap.max(least),
                    Derivation::at_most,
                ));
            }
            let limit = goal.as_ref().map(|goal| Millicores::from_f64(goal.value));
            self.ledger.allow(limit);
            held_by = self.follow(limit, signal.now, real, rule, &mut out.again_at);
        }
        self.figure = self
            .quota
            .limit()
            .map(|limit| step(goal, held_by, limit, Derivation::held_at));
        out.note = online.and_then(|_| self.note(signal.now, real, policy));
        QuotaDecision {
            quota: self.quota,
            ..out
        }
    }

    /// Moves toward the goal. If it is not there yet, says why, and when the next raise is due.
    fn follow(
        &mut self,
        goal: Option<Millicores>,
        now: Moment,
        real: Millicores,
        rule: &Throttling,
        again_at: &mut Option<Moment>,
    ) -> &'static str {
        let whole = goal.map_or(Quota::Unlimited, Quota::Limited);
        let in_debt = self.ledger.is_in_debt();
        let goal = goal.unwrap_or(real);
        let next = match self.quota.limit() {
            None => whole,
            Some(current) if goal >= real && current >= real => whole,
            Some(current) => {
                let negligible = Millicores(current.0.abs_diff(goal.0)) < rule.jitter.of(current);
                let steady = goal == current || (negligible && whole != Quota::Unlimited);
                let repaying = self.ledger.repaying(goal).max(floor(real, rule));
                if (goal < current && !steady) || (self.ledger.is_overdue() && repaying < current) {
                    Quota::Limited(repaying)
                } else if steady {
                    // What the jitter limit lets pass is no overuse.
                    self.ledger.allow(Some(goal.max(current)));
                    return "jitter limit";
                } else if now < self.changed_at + RAISE_STEP {
                    *again_at = Some(self.changed_at + RAISE_STEP);
                    return "recovery limit";
                } else if in_debt {
                    *again_at = Some(now + RAISE_STEP);
                    return "repayment of overuse";
                } else {
                    Quota::Limited(goal.min(current + rule.recovery.of(current).max(Millicores(1))))
                }
            }
        };
        (self.quota, self.changed_at) = (next, now);
        *again_at = next
            .limit()
            .filter(|limit| *limit < goal)
            .map(|_| now + RAISE_STEP)
            .or(*again_at);
        if in_debt {
            "repayment of overuse"
        } else {
            "recovery limit"
        }
    }

    fn note(&mut self, now: Moment, real: Millicores, by: &Sourced<Throttling>) -> Option<Event> {
        let action = match self.noted {
            None => EventReason::Throttle,
            Some((at, noted)) => {
                let [old, new] = [noted, self.quota].map(|quota| quota.limit().unwrap_or(real));
                let large = Millicores(old.0.abs_diff(new.0)) >= real.scale(NOTE_SHARE);
                (large && now.since(at) >= NOTE_INTERVAL).then_some(EventReason::Quota)?
            }
        };
        self.noted = Some((now, self.quota));
        let quota = self
            .figure
            .as_ref()
            .map_or("unlimited: no fixed budget".into(), Derivation::to_string);
        let message = format!("best-effort quota {quota}");
        Some(Event::new(action, message).under(Some(by)))
    }
}
