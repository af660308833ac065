//! The guards of an amplified node that no policy guards. They taint, and never evict.
//!
//! Each runs apart from the policy's rule of its kind, so that a policy can be tried in observe
//! mode on a node that stays guarded.

use super::{
    memory::MemoryPressureRule,
    rule::{Alarm, Facts, Rule},
    stop_line::StopLineRule,
};
use crate::{
    model::Taint,
    policy::{self, NodePolicy, Sourced},
};

#[derive(Default)]
pub(crate) struct DefaultStopLine(StopLineRule);

impl Rule for DefaultStopLine {
    type Settings = policy::StopLine;
    const TITLE: &str = "Default stop line";
    const TAINT: Taint = StopLineRule::TAINT;
    const IS_DEFAULT: bool = true;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.default_stop_line
    }

    fn judge(&mut self, facts: &Facts, settings: &Self::Settings) -> Option<Alarm> {
        self.0.judge(facts, settings)
    }
}

#[derive(Default)]
pub(crate) struct DefaultMemoryTaint(pub MemoryPressureRule);

impl Rule for DefaultMemoryTaint {
    type Settings = policy::MemoryPressure;
    const TITLE: &str = "Default memory pressure taint, with no eviction";
    const TAINT: Taint = MemoryPressureRule::TAINT;
    const IS_DEFAULT: bool = true;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.default_memory_taint
    }

    fn judge(&mut self, facts: &Facts, settings: &Self::Settings) -> Option<Alarm> {
        let alarm = self.0.judge(facts, settings)?;
        Some(Alarm {
            relief: None,
            ..alarm
        })
    }
}
