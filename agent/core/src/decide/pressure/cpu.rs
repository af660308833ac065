//! CPU pressure: most of the latest samples at or above a bound.

use std::collections::VecDeque;

use super::{
    relief::{Relief, Short, Spared},
    rule::{Alarm, Facts, Need, Rule},
};
use crate::{
    decide::input::{PodUse, Snapshot},
    model::{Amount, Millicores, Resource, Share, Taint},
    policy::{self, EvictionCause, NodePolicy, Sourced},
};

/// Each figure is a share of the CPUs that it ran on.
#[derive(Clone, Copy)]
struct Sample {
    pods: f64,
    /// Daemons without a reservation can keep pods under the bound on a node that is full.
    whole_node: Option<f64>,
    load: Option<f64>,
}

impl Sample {
    fn take(snapshot: &Snapshot, throttled: bool, rule: &policy::CpuPressure) -> Option<Self> {
        let is_apart = |each: &&PodUse| rule.shared_cores_only && snapshot.is_exclusive(&each.pod);
        let left_out = snapshot.pods.iter().filter(is_apart);
        let their_cores: Millicores = left_out.clone().map(|each| each.pod.requests.cpu).sum();
        let their_use: Millicores = left_out
            .map(|each| each.cpu.unwrap_or(each.pod.requests.cpu))
            .sum();
        let share = |used: f64, of: Millicores| {
            (used - their_use.as_f64()) / (of - their_cores).as_f64().max(1.0)
        };
        let real = snapshot.node.real;
        let yielding = if throttled {
            snapshot.usage.best_effort_cpu
        } else {
            Some(Millicores(0))
        };
        let busy = snapshot
            .node_cpu
            .zip(yielding)
            .map(|(all, yielding)| all - yielding);
        // Nothing tells the throttled pods' part of the load average from the rest.
        let load = snapshot.load_average.filter(|_| !throttled);
        Some(Self {
            pods: share(snapshot.usage.load(throttled).cpu?, real.allocatable.cpu),
            whole_node: busy.map(|busy| share(busy.as_f64(), real.capacity.cpu)),
            load: load.map(|load| share(1000.0 * load, real.capacity.cpu)),
        })
    }

    /// How far its worst figure is past these bounds; negative if none reaches them.
    fn excess(self, usage: Share, load: Option<Share>) -> f64 {
        let others = [
            self.whole_node.map(|share| share - usage.0),
            self.load.zip(load).map(|(load, bound)| load - bound.0),
        ];
        others
            .into_iter()
            .flatten()
            .fold(self.pods - usage.0, f64::max)
    }
}

#[derive(Default)]
pub(crate) struct CpuPressureRule {
    /// Oldest first.
    samples: VecDeque<Option<Sample>>,
    tainted: bool,
}

impl Rule for CpuPressureRule {
    type Settings = policy::CpuPressure;
    const TITLE: &str = "CPU pressure";
    const TAINT: Taint = Taint::CpuPressure;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.cpu_pressure
    }

    fn needs(&self, need: Need) -> bool {
        need == Need::NodeCpu
    }

    fn judge(&mut self, facts: &Facts, rule: &Self::Settings) -> Option<Alarm> {
        let Facts {
            snapshot,
            throttled,
            ..
        } = *facts;
        let sample = Sample::take(snapshot, throttled, rule);
        self.samples.push_back(sample);
        self.samples
            .drain(..self.samples.len().saturating_sub(rule.window));

        let needed =
            ((rule.window as f64 * rule.min_breaching_share.0 - 1e-9).ceil() as usize).max(1);
        let count = |usage, load| {
            self.samples
                .iter()
                .flatten()
                .filter(|each| each.excess(usage, load) >= 0.0)
                .count()
        };
        let evicting = count(rule.upper_bound, rule.load_upper_bound) >= needed;
        let bound = rule
            .lower_bound
            .filter(|_| !evicting)
            .unwrap_or(rule.upper_bound);
        let load_bound = rule
            .load_lower_bound
            .filter(|_| !evicting)
            .or(rule.load_upper_bound);
        let high = count(bound, load_bound);
        // The taint outlasts the pressure until fewer than half as many samples are high.
        self.tainted = high >= needed || (self.tainted && 2 * high >= needed);
        if !self.tainted {
            return None;
        }
        let or_load = load_bound.map_or(String::new(), |bound| {
            format!(" or a load of {} a CPU", bound.0)
        });
        let (window, now) = (rule.window, describe(snapshot, throttled, sample));
        let figures =
            format!("{high} of the last {window} samples reached {bound}{or_load}; {now}");
        let excess = sample.map(|sample| sample.excess(rule.upper_bound, rule.load_upper_bound));
        let (best_effort, exclusive) = (throttled, rule.shared_cores_only);
        let relief = excess.filter(|_| evicting).map(|excess| Relief {
            spared: Spared {
                best_effort,
                exclusive,
                ..Spared::default()
            },
            cooldown: rule.cooldown,
            ..Relief::new(
                EvictionCause::CpuPressure,
                Short::Cpu,
                excess,
                &rule.victims,
            )
        });
        Some(Alarm { figures, relief })
    }
}

fn describe(snapshot: &Snapshot, throttled: bool, sample: Option<Sample>) -> String {
    let Some((used, sample)) = snapshot.usage.load(throttled).cpu.zip(sample) else {
        return "there is no reading".into();
    };
    let parts = [
        Some(snapshot.describe(Resource::Cpu, used)),
        sample
            .whole_node
            .map(|share| format!("the whole node is {:.0}% busy", 100.0 * share)),
        sample
            .load
            .map(|load| format!("the load is {load:.2} a CPU")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
