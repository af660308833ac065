//! CPU pressure: most of the latest samples at or above a bound.

use std::collections::VecDeque;

use super::{
    Cause, Snapshot,
    eviction::{Alarm, Relief},
};
use crate::{
    policy::{self, Governed},
    units::{Amount, Millicores, Resource, Share},
};

#[derive(Default)]
pub struct CpuPressure {
    /// Oldest first.
    samples: VecDeque<Option<f64>>,
    tainted: bool,
}

impl CpuPressure {
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        throttled: bool,
        policy: Option<&Governed<policy::CpuPressure>>,
    ) -> Option<Alarm> {
        let Some(policy @ Governed { rule, .. }) = policy else {
            *self = Self::default();
            return None;
        };
        let used = snapshot.usage.load(throttled).cpu;
        // Daemons without a reservation can keep pods under the bound on a node that is full.
        let yielding = if throttled { snapshot.usage.best_effort_cpu } else { Some(Millicores(0)) };
        let whole =
            snapshot.node_cpu.zip(yielding).map(|(all, yielding)| (all - yielding).as_f64());
        let whole =
            whole.map_or(0.0, |whole| whole / snapshot.node.real.capacity.cpu.as_f64().max(1.0));
        self.samples.push_back(used.map(|used| snapshot.share(Resource::Cpu, used).max(whole)));
        self.samples.drain(..self.samples.len().saturating_sub(rule.window));

        let needed = ((rule.window as f64 * rule.met.0 - 1e-9).ceil() as usize).max(1);
        let count =
            |bound: Share| self.samples.iter().flatten().filter(|share| **share >= bound.0).count();
        let evicting = count(rule.upper_bound) >= needed;
        let bound = rule.lower_bound.filter(|_| !evicting).unwrap_or(rule.upper_bound);
        // The taint outlasts the pressure until fewer than half as many samples are high.
        self.tainted = count(bound) >= needed || (self.tainted && 2 * count(bound) >= needed);
        if !self.tainted {
            return None;
        }
        let now = used
            .map_or("there is no reading".into(), |used| snapshot.describe(Resource::Cpu, used));
        let figures = format!(
            "{} of the last {} samples reached {bound}; {now}, and the whole node is {:.0}% busy",
            count(bound),
            rule.window,
            100.0 * whole
        );
        let relief = Relief {
            cause: Cause::CpuPressure,
            short: Resource::Cpu,
            scope: rule.scope,
            spare_best_effort: throttled,
            grace: rule.grace,
            cooldown: rule.cooldown,
        };
        Some(
            Alarm::new(policy, figures).relieved_by((evicting && used.is_some()).then_some(relief)),
        )
    }
}
