//! The invariants of an autoscaled pool, as assertions about a run with Plimsoll.
//!
//! Each goes by the simulated pool's own figures, and none by what an agent believes.

mod end;
mod load;
mod rates;
mod sizes;
mod taints;

use anyhow::Result;

pub(super) use self::rates::HarmRates;
use self::{load::LoadChecks, sizes::SizeChecks, taints::TaintChecks};
use super::{outcome::Outcome, plimsoll::Plimsoll, pool::SimPool, setup::Setup};
use crate::autoscalers::AutoscalerModel;

/// The state of every check.
pub(super) struct Checks<'a> {
    setup: &'a Setup,
    /// The outcome of the same run without Plimsoll.
    plain: &'a Outcome,
    sizes: SizeChecks,
    taints: TaintChecks,
    load: LoadChecks,
    churn: end::ChurnLog,
    /// The cluster's count of changes at the last check. Most steps change nothing.
    checked_at_changes: u64,
}

impl<'a> Checks<'a> {
    pub(super) fn new(setup: &'a Setup, plain: &'a Outcome) -> Self {
        Self {
            setup,
            plain,
            sizes: SizeChecks::default(),
            taints: TaintChecks::default(),
            load: LoadChecks::default(),
            churn: end::ChurnLog::default(),
            checked_at_changes: 0,
        }
    }

    pub(super) fn after_step(
        &mut self,
        pool: &SimPool,
        plimsoll: &Plimsoll,
        autoscaler: &AutoscalerModel,
    ) -> Result<()> {
        self.sizes.check_ratio(pool, plimsoll)?;
        self.load.check(self.setup, pool, plimsoll)?;

        let has_changed = self.checked_at_changes != pool.cluster.changes();
        if has_changed {
            self.checked_at_changes = pool.cluster.changes();
            self.sizes.check_nodes(pool, plimsoll)?;
            self.taints.check(pool, plimsoll)?;
            self.churn.record(pool);
        }
        if has_changed || !pool.cluster.pending.is_empty() {
            self.sizes
                .check_autoscaler(self.setup, pool, plimsoll, autoscaler)?;
        }
        Ok(())
    }

    pub(super) fn harm_rates(&self, outcome: &Outcome) -> HarmRates {
        let mut rates = HarmRates {
            orders: self.taints.orders as f64,
            needless_orders: self.taints.needless_orders as f64,
            ..HarmRates::default()
        };
        if self.setup.scenario.keeps_usual_load() {
            rates.node_hours = outcome.node_hours;
            rates.overloaded_hours = outcome.hours_overloaded_by_overcommit;
        }
        rates
    }

    pub(super) fn at_end(
        &self,
        pool: &SimPool,
        plimsoll: &Plimsoll,
        outcome: &Outcome,
    ) -> Result<()> {
        self.harm_rates(outcome).check()?;
        end::check_waits(self.setup, outcome, self.plain)?;
        end::check_scenario(self.setup, pool, plimsoll, &self.churn, outcome, self.plain)
    }
}
