//! The account of what best-effort pods really consume, against the budget that they are allowed.
//!
//! Each write of a quota refills the kernel's bucket, so the pods get more than the quota says.
//! What they use beyond the budget is their *debt*, in core-seconds. While they have one, the quota
//! is not raised and its cuts go deeper.

use std::time::Duration;

use super::machine::MAX_STALL;
use crate::model::{Amount, Millicores, Moment};

/// A cut pays the debt back in about this many seconds.
const PAYBACK_SECONDS: f64 = 1.0;
/// A cut for repayment leaves at least this share of the budget.
const MIN_REPAYING_SHARE: f64 = 0.5;

/// The most credit that the pods can save up, in seconds of the budget. They earn this much while a
/// period stops them, and spend it early in the next.
const MAX_CREDIT_SECONDS: f64 = MAX_STALL.as_secs_f64();
/// The most debt that they can run up, in seconds of the budget.
const MAX_DEBT_SECONDS: f64 = 2.0;
/// A debt of this many seconds of the budget is *overdue*, and worth a write of its own.
const OVERDUE_SECONDS: f64 = 0.5;

/// Pods that use this many times their budget, for a whole window in which their debt is overdue,
/// are not held by the quota, since that is then at most the budget, and is seldom written.
const OVERRUN_FACTOR: f64 = 1.25;
const OVERRUN_WINDOW: Duration = Duration::from_secs(15);

/// A reading of the best-effort pods' cumulative runtime.
#[derive(Clone, Copy)]
struct RuntimeReading {
    at: Moment,
    runtime: Duration,
}

/// The core-seconds that were used and allowed in a stretch of time with an overdue debt.
#[derive(Default)]
struct OverdueWindow {
    elapsed: Duration,
    used: f64,
    allowed: f64,
}

/// Tracks the best-effort pods' debt, and notices when the quota fails to hold them.
#[derive(Default)]
pub(super) struct OveruseLedger {
    last_reading: Option<RuntimeReading>,
    budget: Option<Millicores>,
    /// The debt in core-seconds. A negative debt is credit.
    debt: f64,
    overdue_window: OverdueWindow,
    is_overrun: bool,
}

impl OveruseLedger {
    /// Sets the rate that the pods are allowed from now on. `None` means no limit.
    pub(super) fn set_budget(&mut self, budget: Option<Millicores>) {
        self.budget = budget;
    }

    /// Takes the pods' cumulative runtime. A missing reading, or having no budget, clears the debt.
    pub(super) fn record_runtime(&mut self, now: Moment, runtime: Option<Duration>) {
        let previous = self.last_reading;
        self.last_reading = runtime.map(|runtime| RuntimeReading { at: now, runtime });

        match (previous, self.last_reading, self.budget) {
            (Some(from), Some(to), Some(budget)) => self.charge(from, to, budget),
            _ => self.debt = 0.0,
        }
        self.detect_overrun();
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.debt > 0.0
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.budget
            .is_some_and(|budget| self.debt > OVERDUE_SECONDS * budget.cores())
    }

    /// Whether the quota evidently does not work.
    pub(super) fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    /// Returns the quota that pays the debt back out of `budget`.
    pub(super) fn repaying_quota(&self, budget: Millicores) -> Millicores {
        let repayment = Millicores::from_f64(1000.0 * self.debt / PAYBACK_SECONDS);
        (budget - repayment).max(budget.scale(MIN_REPAYING_SHARE))
    }

    /// Adds to the debt what the pods used beyond `budget` between two readings.
    fn charge(&mut self, from: RuntimeReading, to: RuntimeReading, budget: Millicores) {
        let budget_cores = budget.cores();
        let elapsed = to.at.since(from.at);
        let allowed = budget_cores * elapsed.as_secs_f64();
        let used = to.runtime.saturating_sub(from.runtime).as_secs_f64();

        self.overdue_window.elapsed += elapsed;
        self.overdue_window.used += used;
        self.overdue_window.allowed += allowed;

        // What was run up under a larger budget is not forgiven by a smaller one.
        let max_debt = self.debt.max(MAX_DEBT_SECONDS * budget_cores);
        let min_debt = -MAX_CREDIT_SECONDS * budget_cores;
        self.debt = (self.debt + used - allowed).clamp(min_debt, max_debt);
    }

    /// Compares use with the budget at the end of each window of overdue debt. The debt alone
    /// proves nothing: pods that use exactly a budget at the floor never repay it.
    fn detect_overrun(&mut self) {
        if !self.is_overdue() {
            self.is_overrun = false;
            self.overdue_window = OverdueWindow::default();
        } else if self.overdue_window.elapsed >= OVERRUN_WINDOW {
            let window = std::mem::take(&mut self.overdue_window);
            self.is_overrun = window.used > OVERRUN_FACTOR * window.allowed;
        }
    }
}
