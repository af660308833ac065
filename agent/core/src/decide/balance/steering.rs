//! Steering: a node is busy from when its load passes the policy's threshold until it is cool again.
//! A busy node has a soft taint, so the scheduler prefers other nodes.

use super::load::{NodeLoad, moving_average, to_resources};
use crate::{
    decide::{
        input::{Load, Snapshot},
        reason::PressureReason,
    },
    model::{Moment, Resources, Taint},
    policy::{Balance, Sourced},
};

/// Follows a node's load, and whether that makes it busy.
#[derive(Default)]
pub(super) struct Steering {
    last_cycle: Option<Moment>,
    average_load: Load,
    above_threshold_since: Option<Moment>,
    busy_reason: Option<PressureReason>,
}

impl Steering {
    /// Why the node is busy, if it is.
    pub(super) fn busy_reason(&self) -> Option<&PressureReason> {
        self.busy_reason.as_ref()
    }

    /// Runs one cycle, and returns the node's load, still with no pods on offer.
    ///
    /// With no reading the node stays as busy as it was, and has no load to report.
    pub(super) fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        balance: &Sourced<Balance>,
    ) -> Option<NodeLoad> {
        let node = &snapshot.node;
        let now = snapshot.now;

        // A restarted agent must not let a busy node draw pods for a moment.
        if self.last_cycle.is_none() && node.taints.contains(&Taint::Busy) {
            self.busy_reason = Some(PressureReason::TaintedBeforeStart);
        }

        let reading = snapshot.load();
        let elapsed = now.since(self.last_cycle.unwrap_or(now));
        self.average_load = moving_average(self.average_load, reading, elapsed);
        self.last_cycle = Some(now);

        if reading.cpu.is_none() || reading.memory.is_none() {
            self.above_threshold_since = None;
            return None;
        }

        let mut load = NodeLoad {
            policy: balance.source.clone(),
            observe: balance.observe,
            threshold: balance.rule.threshold,
            real: node.real.allocatable,
            load: to_resources(self.average_load)?,
            busy: false,
            above_seconds: 0,
            move_is_due: false,
            movable: Vec::new(),
        };

        let nothing_added = Resources::default();
        if load.overloaded_resource().is_some() {
            let since = *self.above_threshold_since.get_or_insert(now);
            load.above_seconds = now.since(since).as_secs();
            self.busy_reason = Some(PressureReason::Busy(load.summary(nothing_added)));
        } else {
            self.above_threshold_since = None;
            if load.is_cool_with(nothing_added) {
                self.busy_reason = None;
            }
        }

        load.busy = self.busy_reason.is_some();
        Some(load)
    }
}
