//! What every pressure rule is. It judges its own signal, and all that follows is shared.

use super::relief::Relief;
use crate::{
    decide::input::{Load, Snapshot},
    model::Taint,
    policy::{NodePolicy, RuleOrigin, Sourced},
};

/// What a rule goes by.
pub(crate) struct Facts<'a> {
    pub snapshot: &'a Snapshot,

    /// Best-effort pods are held back, so their CPU use is no load.
    pub throttled: bool,
    pub load: Load,
}

/// A rule's call for its taint, and perhaps for an eviction.
pub struct Alarm {
    pub figures: String,
    pub relief: Option<Relief>,
}

/// A reading that is taken only for a rule that needs it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    NodeCpu,
    NumaNodes,
    PodMemory,
    /// What each pod holds, read in every cycle, so that a leak can be named.
    PodGrowth,
}

/// Its state goes back to the default when its policy goes.
pub(crate) trait Rule: Default {
    type Settings;
    /// Its heading in `explain`.
    const TITLE: &str;
    const TAINT: Taint;
    /// Whether the rule applies only where a policy has left an amplified node without a guard.
    const IS_DEFAULT: bool = false;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>>;

    /// Called once a cycle.
    fn judge(&mut self, facts: &Facts, settings: &Self::Settings) -> Option<Alarm>;

    /// Whether the next review should have this reading.
    fn needs(&self, _: Need) -> bool {
        false
    }
}

/// A [`Rule`], whatever its settings.
pub(crate) trait AnyRule {
    fn about(&self) -> (&'static str, Taint);
    fn is_default(&self) -> bool;
    fn origin<'a>(&self, policy: &'a NodePolicy) -> Option<RuleOrigin<'a>>;
    fn step<'a>(
        &mut self,
        facts: &Facts,
        policy: &'a NodePolicy,
    ) -> Option<(Alarm, RuleOrigin<'a>)>;
    fn wants(&self, need: Need) -> bool;
}

impl<R: Rule<Settings: 'static>> AnyRule for R {
    fn about(&self) -> (&'static str, Taint) {
        (R::TITLE, R::TAINT)
    }

    fn is_default(&self) -> bool {
        R::IS_DEFAULT
    }

    fn origin<'a>(&self, policy: &'a NodePolicy) -> Option<RuleOrigin<'a>> {
        R::settings(policy).as_ref().map(Sourced::origin)
    }

    fn step<'a>(
        &mut self,
        facts: &Facts,
        policy: &'a NodePolicy,
    ) -> Option<(Alarm, RuleOrigin<'a>)> {
        let Some(settings) = R::settings(policy) else {
            *self = R::default();
            return None;
        };
        Some((self.judge(facts, &settings.rule)?, settings.origin()))
    }

    fn wants(&self, need: Need) -> bool {
        self.needs(need)
    }
}
