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

#[derive(Default)]
pub(super) struct Ledger {
    /// The last reading of the pods' cumulative runtime.
    read: Option<(Moment, Duration)>,
    budget: Option<Millicores>,
    /// In core-seconds.
    debt: f64,
}

impl Ledger {
    pub fn consumed(&mut self, now: Moment, runtime: Option<Duration>) {
        let before = std::mem::replace(&mut self.read, runtime.map(|runtime| (now, runtime)));
        self.debt = match (before, runtime, self.budget.map(Millicores::cores)) {
            (Some((at, before)), Some(runtime), Some(budget)) => {
                let allowed = budget * now.since(at).as_secs_f64();
                let debt = self.debt + runtime.saturating_sub(before).as_secs_f64() - allowed;
                // What was run up under a larger budget is not forgiven by a smaller one.
                debt.clamp(-MOST_CREDIT * budget, self.debt.max(MOST_DEBT * budget))
            }
            _ => 0.0,
        };
    }

    /// It counts from now on.
    pub fn allow(&mut self, budget: Option<Millicores>) {
        self.budget = budget;
    }

    pub fn is_in_debt(&self) -> bool {
        self.debt > 0.0
    }

    pub fn is_overdue(&self) -> bool {
        self.budget.is_some_and(|budget| self.debt > OVERDUE * budget.cores())
    }

    /// The quota that pays the debt back out of this budget.
    pub fn repaying(&self, budget: Millicores) -> Millicores {
        (budget - Millicores::from_f64(1000.0 * self.debt / PAYBACK)).max(budget.scale(0.5))
    }
}
