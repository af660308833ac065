//! Pressure: the rules that close a node, and evict from it.

mod blame;
mod cpu;
mod defaults;
pub mod drain;
pub(crate) mod eviction;
mod futility;
pub(crate) mod growth;
pub(crate) mod memory;
pub(crate) mod memory_room;
mod numa;
pub(crate) mod relief;
pub(crate) mod rule;
mod stop_line;
pub(crate) mod victim;
mod watermarks;

use self::{
    eviction::{EvictionOrder, Evictions},
    rule::{AnyRule, Facts, Need},
};
use super::{reason::Note, taints::Call};
use crate::{
    model::Taint,
    policy::{self, EvictionCause, NodePolicy, RuleOrigin},
};

macro_rules! rules {
    ($($name:ident: $rule:ty,)*) => {
        #[derive(Default)]
        pub struct PressureRules {
            $(pub(super) $name: $rule,)*
        }

        impl PressureRules {
            fn all(&self) -> impl Iterator<Item = &dyn AnyRule> {
                [$(&self.$name as &dyn AnyRule,)*].into_iter()
            }

            fn all_mut(&mut self) -> impl Iterator<Item = &mut dyn AnyRule> {
                [$(&mut self.$name as &mut dyn AnyRule,)*].into_iter()
            }
        }
    };
}

// Only one pod is evicted at a time, so the most urgent comes first.
rules! {
    memory: memory::MemoryPressureRule,
    numa: numa::NumaPressureRule,
    stop_line: stop_line::StopLineRule,
    cpu: cpu::CpuPressureRule,
    watermarks: watermarks::WatermarksRule,
    default_stop_line: defaults::DefaultStopLine,
    default_memory_taint: defaults::DefaultMemoryTaint,
}

impl PressureRules {
    /// Each rule's title, and where its policy comes from. A default is listed only where it applies.
    pub fn origins<'a>(
        &self,
        policy: &'a NodePolicy,
    ) -> Vec<(&'static str, Option<RuleOrigin<'a>>)> {
        let listed = self
            .all()
            .filter(|rule| !rule.is_default() || rule.origin(policy).is_some());
        listed
            .map(|rule| (rule.about().0, rule.origin(policy)))
            .collect()
    }

    /// The rules that look at the whole node's memory each second, with their settings.
    pub(super) fn memory_watchers<'a>(
        &'a mut self,
        policy: &'a NodePolicy,
    ) -> impl Iterator<
        Item = (
            &'a mut memory::MemoryPressureRule,
            &'a policy::MemoryPressure,
        ),
    > {
        let watchers = [
            (&mut self.memory, &policy.memory_pressure),
            (
                &mut self.default_memory_taint.0,
                &policy.default_memory_taint,
            ),
        ];
        watchers
            .into_iter()
            .filter_map(|(rule, settings)| Some((rule, &settings.as_ref()?.rule)))
    }

    /// The taints of the rules that are live.
    pub(super) fn taints(&self, policy: &NodePolicy) -> impl Iterator<Item = Taint> {
        let is_live =
            |rule: &&dyn AnyRule| rule.origin(policy).is_some_and(|origin| !origin.observe);
        self.all().filter(is_live).map(|rule| rule.about().1)
    }

    /// Whether a rule that is on needs this reading.
    pub(super) fn need(&self, need: Need, policy: &NodePolicy) -> bool {
        self.all()
            .any(|rule| rule.wants(need) && rule.origin(policy).is_some())
    }

    /// Has the rules judge, or `only` those with one taint. Returns their calls, and one order at most.
    pub(super) fn judge(
        &mut self,
        (facts, policy): (&Facts, &NodePolicy),
        only: Option<Taint>,
        evictions: &mut Evictions,
        notes: &mut Vec<Note>,
    ) -> (Vec<Call>, Option<EvictionOrder>) {
        let (mut calls, mut order, snapshot) = (Vec::new(), None, facts.snapshot);
        for rule in self
            .all_mut()
            .filter(|rule| only.is_none_or(|taint| taint == rule.about().1))
        {
            let raised = rule
                .step(facts, policy)
                .filter(|_| !snapshot.node.is_paused());
            let Some((alarm, origin @ RuleOrigin { source, observe })) = raised else {
                continue;
            };
            order = order.or_else(|| evictions.order(snapshot, &alarm, origin, notes));
            let (taint, source) = (rule.about().1, Some(source.clone()));
            calls.push(Call {
                taint,
                reason: alarm.figures,
                source,
                observe,
            });
        }
        if let Some(order) = order
            .as_ref()
            .filter(|order| order.cause == EvictionCause::MemoryPressure)
        {
            self.memory.ordered(&order.candidates, snapshot.now);
        }
        (calls, order)
    }
}
