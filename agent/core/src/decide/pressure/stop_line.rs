//! The stop line: a node takes no new pods while its pods' use is at or past a threshold.
//!
//! This rule only sets the load taint, and never evicts. It has hysteresis, so that use near the
//! threshold does not make the taint flap.

use super::rule::{Alarm, Rule};
use crate::{
    decide::{
        input::Snapshot,
        reason::{NodeUse, PressureReason},
    },
    model::{Resource, Taint},
    policy::{NodePolicy, Sourced, StopLine},
};

/// The taint is set after this many cycles in a row at or past a threshold.
const CYCLES_TO_TAINT: u32 = 2;
/// The taint is cleared after this many cycles in a row under [`CLEAR_SHARE`] of every threshold.
const CYCLES_TO_CLEAR: u32 = 4;
const CLEAR_SHARE: f64 = 0.9;

#[derive(Default)]
pub(crate) struct StopLineRule {
    /// Why the node is tainted, if it is.
    tainted_for: Option<PressureReason>,
    /// How many cycles in a row have called for the opposite state.
    streak: u32,
    has_run: bool,
}

impl Rule for StopLineRule {
    type Settings = StopLine;
    const TITLE: &str = "Scheduling threshold";
    const TAINT: Taint = Taint::Load;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<StopLine>> {
        policy.stop_line.as_ref()
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &StopLine) -> Option<Alarm> {
        // A restarted agent must not make a tainted node schedulable for a moment.
        if !self.has_run && snapshot.node.taints.contains(&Taint::Load) {
            self.tainted_for = Some(PressureReason::TaintedBeforeStart);
        }
        self.has_run = true;

        let breach = first_breach(snapshot, settings);
        let calls_for_change;
        let cycles_needed;
        if self.tainted_for.is_some() {
            calls_for_change = is_clear(snapshot, settings);
            cycles_needed = CYCLES_TO_CLEAR;
        } else {
            calls_for_change = breach.is_some();
            cycles_needed = CYCLES_TO_TAINT;
        }

        self.streak = if calls_for_change { self.streak + 1 } else { 0 };
        if self.streak >= cycles_needed {
            // A node that is clear has no breach, so this both sets and clears the taint.
            self.tainted_for = breach;
            self.streak = 0;
        }

        Some(Alarm {
            reason: self.tainted_for.clone()?,
            eviction: None,
        })
    }
}

/// Describes the first resource whose use is at or past its threshold.
fn first_breach(snapshot: &Snapshot, settings: &StopLine) -> Option<PressureReason> {
    for resource in Resource::ALL {
        if let Some(threshold) = settings.threshold[resource]
            && let Some(usage) = NodeUse::of(snapshot, resource)
            && usage.share() >= threshold.0
        {
            return Some(PressureReason::StopLine { usage, threshold });
        }
    }
    None
}

/// Whether every resource with a threshold is known to be well under it.
fn is_clear(snapshot: &Snapshot, settings: &StopLine) -> bool {
    Resource::ALL.into_iter().all(|resource| {
        let Some(threshold) = settings.threshold[resource] else {
            return true;
        };
        let usage = NodeUse::of(snapshot, resource);
        usage.is_some_and(|usage| usage.share() < CLEAR_SHARE * threshold.0)
    })
}
