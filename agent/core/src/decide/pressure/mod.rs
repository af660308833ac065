//! The pressure rules, which taint an overloaded node and evict pods from it.
//!
//! Each rule implements [`rule::Rule`]: it watches one signal, and raises an alarm. What follows from
//! an alarm is shared. `eviction` applies the cooldowns and the circuit breaker, and `victim` chooses
//! the pod.

mod blame;
mod circuit_breaker;
mod cpu;
mod defaults;
pub mod drain;
pub(crate) mod eviction;
pub(crate) mod exemption;
pub(crate) mod growth;
pub(crate) mod memory;
mod numa;
pub(crate) mod request;
pub(crate) mod rule;
mod stop_line;
pub(crate) mod victim;
mod watermarks;

use self::{
    cpu::CpuPressureRule,
    defaults::{DefaultMemoryTaintRule, DefaultStopLineRule},
    eviction::{EvictionOrder, EvictionTracker},
    memory::MemoryPressureRule,
    numa::NumaPressureRule,
    rule::{DynRule, OptionalReading},
    stop_line::StopLineRule,
    watermarks::WatermarksRule,
};
use super::{
    input::Snapshot,
    reason::Event,
    taints::{TaintReason, TaintRequest},
};
use crate::{
    model::Taint,
    policy::{EvictionCause, MemoryPressure, NodePolicy, RuleOrigin},
};

/// What the rules ask for in one evaluation.
#[derive(Default)]
pub(super) struct PressureOutcome {
    pub(super) taint_requests: Vec<TaintRequest>,
    /// Only one pod is evicted at a time, so this is the most urgent rule's order.
    pub(super) order: Option<EvictionOrder>,
}

/// The state of every pressure rule on one node.
#[derive(Default)]
pub struct PressureRules {
    pub(super) memory: MemoryPressureRule,
    numa: NumaPressureRule,
    stop_line: StopLineRule,
    cpu: CpuPressureRule,
    watermarks: WatermarksRule,
    default_stop_line: DefaultStopLineRule,
    default_memory_taint: DefaultMemoryTaintRule,
}

const RULE_COUNT: usize = 7;

impl PressureRules {
    /// Every rule, the most urgent first.
    fn all(&self) -> [&dyn DynRule; RULE_COUNT] {
        [
            &self.memory,
            &self.numa,
            &self.stop_line,
            &self.cpu,
            &self.watermarks,
            &self.default_stop_line,
            &self.default_memory_taint,
        ]
    }

    /// Every rule, in the order of [`Self::all`].
    fn all_mut(&mut self) -> [&mut dyn DynRule; RULE_COUNT] {
        [
            &mut self.memory,
            &mut self.numa,
            &mut self.stop_line,
            &mut self.cpu,
            &mut self.watermarks,
            &mut self.default_stop_line,
            &mut self.default_memory_taint,
        ]
    }

    /// Lists each rule's title and where its settings come from, for `plimsoll explain`. A default
    /// rule is listed only where it applies.
    pub fn origins<'a>(
        &self,
        policy: &'a NodePolicy,
    ) -> Vec<(&'static str, Option<RuleOrigin<'a>>)> {
        self.all()
            .into_iter()
            .filter(|rule| !rule.is_default() || rule.origin(policy).is_some())
            .map(|rule| (rule.title(), rule.origin(policy)))
            .collect()
    }

    /// The rules in force that sample the whole node's memory each second, with their settings.
    pub(super) fn memory_watchers<'a>(
        &'a mut self,
        policy: &'a NodePolicy,
    ) -> Vec<(&'a mut MemoryPressureRule, &'a MemoryPressure)> {
        let mut watchers = Vec::new();
        if let Some(settings) = &policy.memory_pressure {
            watchers.push((&mut self.memory, &settings.rule));
        }
        if let Some(settings) = &policy.default_memory_taint {
            watchers.push((&mut self.default_memory_taint.0, &settings.rule));
        }
        watchers
    }

    /// The taints of the rules that are enforced.
    pub(super) fn taints(&self, policy: &NodePolicy) -> impl Iterator<Item = Taint> {
        self.all()
            .into_iter()
            .filter(|rule| rule.origin(policy).is_some_and(|origin| !origin.observe))
            .map(DynRule::taint)
    }

    /// Whether a rule that is enforced or observed needs this reading.
    pub(super) fn need(&self, reading: OptionalReading, policy: &NodePolicy) -> bool {
        self.all()
            .into_iter()
            .any(|rule| rule.needs_reading(reading) && rule.origin(policy).is_some())
    }

    /// Evaluates every rule, or with `only` just those that set that taint.
    pub(super) fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        only: Option<Taint>,
        evictions: &mut EvictionTracker,
        events: &mut Vec<Event>,
    ) -> PressureOutcome {
        let mut outcome = PressureOutcome::default();

        for rule in self.all_mut() {
            if only.is_some_and(|taint| taint != rule.taint()) {
                continue;
            }

            // The rules of a paused node still take their samples, but nothing follows from an alarm.
            let Some((alarm, origin)) = rule.evaluate_policy(snapshot, policy) else {
                continue;
            };
            if snapshot.node.is_paused() {
                continue;
            }

            if outcome.order.is_none() {
                outcome.order = evictions.order(snapshot, &alarm, origin, events);
            }
            outcome.taint_requests.push(TaintRequest {
                taint: rule.taint(),
                reason: TaintReason::Pressure(alarm.reason),
                source: Some(origin.source.clone()),
                observe: origin.observe,
            });
        }

        if let Some(order) = &outcome.order
            && order.cause == EvictionCause::MemoryPressure
        {
            self.memory
                .start_timing_eviction(&order.candidates, snapshot.now);
        }
        outcome
    }
}
