//! The rules that protect an amplified node when no policy does. They taint, and never evict.
//!
//! Each keeps its state apart from the policy's rule of the same kind, so that a policy can be tried
//! in observe mode on a node that stays protected.

use super::{
    memory::MemoryPressureRule,
    rule::{Alarm, Rule},
    stop_line::StopLineRule,
};
use crate::{
    decide::input::Snapshot,
    model::Taint,
    policy::{MemoryPressure, NodePolicy, Sourced, StopLine},
};

/// The stop line, with the default thresholds.
#[derive(Default)]
pub(crate) struct DefaultStopLineRule(StopLineRule);

impl Rule for DefaultStopLineRule {
    type Settings = StopLine;
    const TITLE: &str = "Default scheduling threshold";
    const TAINT: Taint = StopLineRule::TAINT;
    const IS_DEFAULT: bool = true;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<StopLine>> {
        policy.default_stop_line.as_ref()
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &StopLine) -> Option<Alarm> {
        self.0.evaluate(snapshot, settings)
    }
}

/// The memory pressure rule, without its evictions.
#[derive(Default)]
pub(crate) struct DefaultMemoryTaintRule(pub(super) MemoryPressureRule);

impl Rule for DefaultMemoryTaintRule {
    type Settings = MemoryPressure;
    const TITLE: &str = "Default memory pressure taint, with no eviction";
    const TAINT: Taint = MemoryPressureRule::TAINT;
    const IS_DEFAULT: bool = true;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<MemoryPressure>> {
        policy.default_memory_taint.as_ref()
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &MemoryPressure) -> Option<Alarm> {
        let alarm = self.0.evaluate(snapshot, settings)?;
        Some(Alarm {
            eviction: None,
            ..alarm
        })
    }
}
