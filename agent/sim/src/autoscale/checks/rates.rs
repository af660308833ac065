//! The limits on two harms that can be made rare, but not impossible.
//!
//! A node is overloaded while it waits out the hour between two evictions of a pod. And a pod can
//! arrive in the seconds of a resize's taint, so that the autoscaler orders a node for it. One small
//! pool may have a few such cases by chance, so the strict limits are for all seeds together.

use std::{fmt, ops::Add};

use anyhow::{Result, ensure};

/// The share of node time that overcommit may overload while the load is as usual.
const MAX_OVERLOADED_SHARE: f64 = 0.001;
/// The share of the autoscaler's orders that a resize's taint may cause.
const MAX_NEEDLESS_SHARE: f64 = 0.01;
/// How many overloaded node-hours, and how many needless orders, chance may add to either limit.
const CASES_BY_CHANCE: f64 = 3.0;

/// The counts of one run, or of many together.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::autoscale) struct HarmRates {
    /// The time for which nodes were in service under the usual load.
    pub(super) node_hours: f64,
    /// The part of that in which a node was overloaded and overcommitted.
    pub(super) overloaded_hours: f64,
    pub(super) orders: f64,
    pub(super) needless_orders: f64,
}

impl HarmRates {
    pub(in crate::autoscale) fn check(self) -> Result<()> {
        let allowed_hours = MAX_OVERLOADED_SHARE * self.node_hours + CASES_BY_CHANCE;
        let allowed_orders = MAX_NEEDLESS_SHARE * self.orders + CASES_BY_CHANCE;

        ensure!(
            self.overloaded_hours <= allowed_hours && self.needless_orders <= allowed_orders,
            "{self}"
        );
        Ok(())
    }
}

impl Add for HarmRates {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            node_hours: self.node_hours + other.node_hours,
            overloaded_hours: self.overloaded_hours + other.overloaded_hours,
            orders: self.orders + other.orders,
            needless_orders: self.needless_orders + other.needless_orders,
        }
    }
}

impl fmt::Display for HarmRates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "overcommit overloads {:.1} of {:.0} node-hours under the usual load, and resizes cause \
             {} of {} orders of nodes",
            self.overloaded_hours, self.node_hours, self.needless_orders, self.orders
        )
    }
}
