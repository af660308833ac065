//! Holds what best-effort pods really consume against their budget.
//!
//! Each write of a quota refills the kernel's bucket, so they get more than the quota says.

use std::time::Duration;

use crate::model::{Amount, Millicores, Moment};

/// A cut pays the debt back in about this many seconds.
const PAYBACK: f64 = 1.0;
/// Bounds on the debt, in seconds of the budget. A period's quota may be spent in its first instant.
const MOST_CREDIT: f64 = 0.1;
const MOST_DEBT: f64 = 2.0;
/// A debt of this many seconds is worth a write of its own.
const OVERDUE: f64 = 0.5;
/// Pods that use this many times their budget, for this long while a debt is overdue, are not held
/// by the quota: it is then at most the budget, and is seldom written.
const OVERRUN: f64 = 1.25;
const OVERRUN_WINDOW: Duration = Duration::from_secs(15);

/// What has been used and allowed in a stretch of overdue debt, in core-seconds.
#[derive(Default)]
struct Arrears {
    elapsed: Duration,
    used: f64,
    allowed: f64,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The last reading of the pods' cumulative runtime.
    read: Option<(Moment, Duration)>,
    budget: Option<Millicores>,
    /// In core-seconds.
    debt: f64,
    arrears: Arrears,
    is_overrun: bool,
}

impl Ledger {
    pub(crate) fn consumed(&mut self, now: Moment, runtime: Option<Duration>) {
        let before = std::mem::replace(&mut self.read, runtime.map(|runtime| (now, runtime)));
        self.debt = match (before, runtime, self.budget.map(Millicores::cores)) {
            (Some((at, before)), Some(runtime), Some(budget)) => {
                let allowed = budget * now.since(at).as_secs_f64();
                let used = runtime.saturating_sub(before).as_secs_f64();
                self.arrears.elapsed += now.since(at);
                self.arrears.used += used;
                self.arrears.allowed += allowed;

                let debt = self.debt + used - allowed;
                // What was run up under a larger budget is not forgiven by a smaller one.
                debt.clamp(-MOST_CREDIT * budget, self.debt.max(MOST_DEBT * budget))
            }
            _ => 0.0,
        };
        self.judge_arrears();
    }

    /// The debt alone proves nothing: pods that use exactly a budget at the floor never repay it.
    fn judge_arrears(&mut self) {
        if !self.is_overdue() {
            self.is_overrun = false;
            self.arrears = Arrears::default();
        } else if self.arrears.elapsed >= OVERRUN_WINDOW {
            self.is_overrun = self.arrears.used > OVERRUN * self.arrears.allowed;
            self.arrears = Arrears::default();
        }
    }

    /// Whether the quota evidently does not work.
    pub(crate) fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    /// It counts from now on.
    pub(crate) fn allow(&mut self, budget: Option<Millicores>) {
        self.budget = budget;
    }

    pub(crate) fn is_in_debt(&self) -> bool {
        self.debt > 0.0
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.budget
            .is_some_and(|budget| self.debt > OVERDUE * budget.cores())
    }

    /// The quota that pays the debt back out of this budget.
    pub(crate) fn repaying(&self, budget: Millicores) -> Millicores {
        (budget - Millicores::from_f64(1000.0 * self.debt / PAYBACK)).max(budget.scale(0.5))
    }
}
