//! The trait that every pressure rule implements.
//!
//! A rule only evaluates its own signal. The taint, the cooldown, the choice of a victim and the
//! Events all follow from the [`Alarm`] that it returns.

use super::request::EvictionRequest;
use crate::{
    decide::{input::Snapshot, reason::PressureReason},
    model::Taint,
    policy::{NodePolicy, RuleOrigin, Sourced},
};

/// A rule's finding that the node should have the rule's taint.
pub(crate) struct Alarm {
    pub(crate) reason: PressureReason,
    /// The eviction that the rule asks for, if the pressure calls for more than the taint.
    pub(crate) eviction: Option<EvictionRequest>,
}

/// A reading that is costly, and so is taken only while a rule needs it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OptionalReading {
    /// The whole node's busy time and load average.
    NodeCpu,
    NumaNodes,
    /// Each pod's working set.
    PodMemory,
    /// Each pod's unreclaimable memory in every cycle, so that a leak can be named.
    PodGrowth,
}

/// One pressure rule. Its state goes back to the default when its policy goes.
pub(crate) trait Rule: Default {
    /// The rule's part of a [`NodePolicy`].
    type Settings;
    /// The rule's heading in `plimsoll explain`.
    const TITLE: &str;
    const TAINT: Taint;
    /// Whether the rule applies only to an amplified node that no policy guards.
    const IS_DEFAULT: bool = false;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<Self::Settings>>;

    /// Takes one cycle's readings, and returns an alarm for as long as the taint should stay.
    fn evaluate(&mut self, snapshot: &Snapshot, settings: &Self::Settings) -> Option<Alarm>;

    /// Whether the next snapshot should have this reading.
    fn needs(&self, _reading: OptionalReading) -> bool {
        false
    }
}

/// A [`Rule`] as a trait object, so that rules with different settings can be in one list.
pub(crate) trait DynRule {
    fn title(&self) -> &'static str;
    fn taint(&self) -> Taint;
    fn is_default(&self) -> bool;
    fn needs_reading(&self, reading: OptionalReading) -> bool;

    /// Where the rule's settings come from, or `None` if the rule is off.
    fn origin<'a>(&self, policy: &'a NodePolicy) -> Option<RuleOrigin<'a>>;

    /// Evaluates the rule with its settings from `policy`, or resets it if it is off.
    fn evaluate_policy<'a>(
        &mut self,
        snapshot: &Snapshot,
        policy: &'a NodePolicy,
    ) -> Option<(Alarm, RuleOrigin<'a>)>;
}

impl<R: Rule<Settings: 'static>> DynRule for R {
    fn title(&self) -> &'static str {
        R::TITLE
    }

    fn taint(&self) -> Taint {
        R::TAINT
    }

    fn is_default(&self) -> bool {
        R::IS_DEFAULT
    }

    fn needs_reading(&self, reading: OptionalReading) -> bool {
        self.needs(reading)
    }

    fn origin<'a>(&self, policy: &'a NodePolicy) -> Option<RuleOrigin<'a>> {
        R::settings(policy).map(Sourced::origin)
    }

    fn evaluate_policy<'a>(
        &mut self,
        snapshot: &Snapshot,
        policy: &'a NodePolicy,
    ) -> Option<(Alarm, RuleOrigin<'a>)> {
        let Some(settings) = R::settings(policy) else {
            *self = R::default();
            return None;
        };

        let alarm = self.evaluate(snapshot, &settings.rule)?;
        Some((alarm, settings.origin()))
    }
}
