//! The best-effort quota.

use std::time::Duration;

use plimsoll_common::{Band, Crossing, Reading};

use super::{Action, Machine, Note, demand::Demand, guard::Guard, ledger::Ledger};
use crate::{
    policy::{Governed, Throttling},
    units::{Amount, Millicores, Moment},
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
    /// The online pods' cumulative runtime.
    pub online: Option<Reading>,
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
    pub note: Option<Note>,
}

#[derive(Default)]
pub struct Throttle {
    demand: Demand,
    guard: Guard,
    ledger: Ledger,
    quota: Quota,
    changed_at: Moment,
    noted: Option<(Moment, Quota)>,
}

/// The settled quota for this online use; absent where there is no fixed budget.
pub fn budget(real: Millicores, online: Millicores, rule: &Throttling) -> Option<Millicores> {
    Some((rule.threshold?.of(real) - online).max(floor(real, rule)))
}

pub fn budget_reason(real: Millicores, online: Millicores, rule: &Throttling) -> String {
    rule.threshold.map_or("no fixed budget".into(), |threshold| {
        format!("budget = {real} × {threshold} − {online} online, at least {}", floor(real, rule))
    })
}

fn floor(real: Millicores, rule: &Throttling) -> Millicores {
    rule.floor.unwrap_or(real.scale(0.05).max(Millicores(100))).max(LEAST_QUOTA)
}

impl Throttle {
    /// Carries on from a quota that an earlier run left in the cgroup.
    pub fn resuming(found: Option<Millicores>) -> Self {
        Self { quota: found.map_or(Quota::Unknown, Quota::Limited), ..Self::default() }
    }

    pub(crate) fn on(self, machine: Machine) -> Self {
        Self { demand: Demand::on(machine), ..self }
    }

    /// Takes the best-effort pods' cumulative runtime, before each step in which the quota binds them.
    pub(crate) fn consumed(&mut self, now: Moment, runtime: Option<Duration>) {
        self.ledger.consumed(now, runtime);
    }

    pub fn step(
        &mut self,
        signal: &CpuSignal,
        real: Millicores,
        policy: Option<&Governed<Throttling>>,
    ) -> QuotaDecision {
        let online = signal.online.and_then(|now| self.demand.observe(now, signal.crossing, real));
        let Some(policy @ Governed { rule, .. }) = policy else {
            (self.quota, self.guard, self.ledger) = Default::default();
            let note =
                self.noted.take().map(|_| Note::new(Action::Throttle, "throttling is off".into()));
            return QuotaDecision { quota: Quota::Unlimited, note, ..QuotaDecision::default() };
        };
        let least = floor(real, rule).max(self.demand.machine.least_quota());
        let rule = &Throttling { floor: Some(least), ..rule.clone() };
        match (rule.delay_target, signal.contention) {
            (Some(target), Some((delay, used))) => self.guard.observe(delay, used, target, real),
            (Some(_), None) => {}
            (None, _) => self.guard = Guard::default(),
        }
        let mut out = QuotaDecision { guard: self.guard.cap(), ..QuotaDecision::default() };
        let soon = Some(signal.now + RAISE_STEP);
        if let Some(now) = signal.online.filter(|_| rule.threshold.is_some()) {
            out.band = self.demand.band(now, real);
            out.again_at = soon.filter(|_| self.demand.is_fresh(now));
        }
        if let Some(online) = online {
            let cap = out.guard.map(|cap| cap.max(least));
            let goal = budget(real, online, rule).into_iter().chain(cap).min();
            self.ledger.allow(goal);
            out.again_at = self.follow(goal, signal.now, real, rule).or(out.again_at);
            out.note = self.note(signal.now, || budget_reason(real, online, rule), real, policy);
        }
        out.quota = self.quota;
        out
    }

    /// Moves toward the goal, and says when the next raise is due if it is not there yet.
    fn follow(
        &mut self,
        goal: Option<Millicores>,
        now: Moment,
        real: Millicores,
        rule: &Throttling,
    ) -> Option<Moment> {
        let whole = goal.map_or(Quota::Unlimited, Quota::Limited);
        let (goal, next) = match (self.quota.limit(), goal.unwrap_or(real)) {
            (None, goal) => (goal, whole),
            (Some(current), goal) if goal >= real && current >= real => (goal, whole),
            (Some(current), goal) => {
                let negligible = Millicores(current.0.abs_diff(goal.0)) < rule.jitter.of(current);
                let steady = goal == current || (negligible && whole != Quota::Unlimited);
                let repaying = self.ledger.repaying(goal).max(floor(real, rule));
                if (goal < current && !steady) || (self.ledger.is_overdue() && repaying < current) {
                    (goal, Quota::Limited(repaying))
                } else if steady {
                    return None;
                } else if now < self.changed_at + RAISE_STEP {
                    return Some(self.changed_at + RAISE_STEP);
                } else if self.ledger.is_in_debt() {
                    return Some(now + RAISE_STEP);
                } else {
                    let most = current + rule.recovery.of(current).max(Millicores(1));
                    (goal, Quota::Limited(goal.min(most)))
                }
            }
        };
        (self.quota, self.changed_at) = (next, now);
        next.limit().filter(|limit| *limit < goal).map(|_| now + RAISE_STEP)
    }

    fn note(
        &mut self,
        now: Moment,
        budget: impl FnOnce() -> String,
        real: Millicores,
        policy: &Governed<Throttling>,
    ) -> Option<Note> {
        let action = match self.noted {
            None => Action::Throttle,
            Some((at, noted)) => {
                let [old, new] = [noted, self.quota].map(|quota| quota.limit().unwrap_or(real));
                let large = Millicores(old.0.abs_diff(new.0)) >= real.scale(NOTE_SHARE);
                (large && now.since(at) >= NOTE_INTERVAL).then_some(Action::Quota)?
            }
        };
        self.noted = Some((now, self.quota));
        let quota = self.quota.limit().map_or("unlimited".into(), |limit| limit.to_string());
        let guard = self.guard.cap().map(|cap| format!("; the latency guard allows {cap}"));
        let message =
            format!("best-effort quota {quota}: {}{}", budget(), guard.unwrap_or_default());
        Some(Note::new(action, message).by(&policy.source, policy.observe))
    }
}
