//! The CPU pressure rule, which acts when enough of the latest samples reach a bound.
//!
//! The lower bounds only taint the node, and the upper bounds also evict. A sample reaches a bound by
//! the pods' use, by the whole node's use or by the load average.

use std::collections::VecDeque;

use super::{
    request::{EvictionRequest, SparedPods, StarvedResource},
    rule::{Alarm, OptionalReading, Rule},
};
use crate::{
    decide::{
        input::Snapshot,
        reason::{CpuLoad, NodeUse, PressureReason},
    },
    model::{Amount, Millicores, Resource, Resources, Share, Taint},
    policy::{CpuPressure, EvictionCause, NodePolicy, Sourced},
};

/// The values at which a sample counts as high.
#[derive(Clone, Copy)]
struct Bounds {
    usage: Share,
    load_average: Option<Share>,
}

/// One cycle's CPU readings. Each is a share of the CPUs that it was measured on.
#[derive(Clone, Copy)]
struct CpuSample {
    pods: f64,
    /// Daemons with no reservation can keep the pods under the bound on a node that is full.
    whole_node: Option<f64>,
    load_average: Option<f64>,
}

impl CpuSample {
    /// Returns `None` if the pods' use is unknown.
    fn take(snapshot: &Snapshot, settings: &CpuPressure) -> Option<Self> {
        let mut exclusive_cores = Millicores(0);
        let mut exclusive_use = Millicores(0);
        for usage in &snapshot.pods {
            if settings.shared_cores_only && snapshot.is_exclusive(&usage.pod) {
                let cores = usage.pod.requests.cpu;
                exclusive_cores = exclusive_cores + cores;
                exclusive_use = exclusive_use + usage.cpu.unwrap_or(cores);
            }
        }
        let share_of = |used: f64, cpus: Millicores| {
            (used - exclusive_use.as_f64()) / (cpus - exclusive_cores).as_f64().max(1.0)
        };

        let mut node_use = snapshot.node_cpu;
        let mut load_average = snapshot.load_average;
        if snapshot.best_effort_is_held_back {
            node_use = match (node_use, snapshot.usage.best_effort_cpu) {
                (Some(all), Some(best_effort)) => Some(all - best_effort),
                _ => None,
            };
            // Nothing tells the best-effort pods' part of the load average from the rest.
            load_average = None;
        }

        let real = snapshot.node.real;
        Some(Self {
            pods: share_of(snapshot.load().cpu?, real.allocatable.cpu),
            whole_node: node_use.map(|used| share_of(used.as_f64(), real.capacity.cpu)),
            load_average: load_average.map(|cores| share_of(1000.0 * cores, real.capacity.cpu)),
        })
    }

    /// How far the worst reading is past its bound. It is negative if none reaches it.
    fn excess(self, bounds: Bounds) -> f64 {
        let mut excess = self.pods - bounds.usage.0;
        if let Some(whole_node) = self.whole_node {
            excess = excess.max(whole_node - bounds.usage.0);
        }
        if let (Some(load), Some(bound)) = (self.load_average, bounds.load_average) {
            excess = excess.max(load - bound.0);
        }
        excess
    }

    fn describe(self, snapshot: &Snapshot) -> Option<CpuLoad> {
        Some(CpuLoad {
            pods: NodeUse::of(snapshot, Resource::Cpu)?,
            whole_node: self.whole_node,
            load_average_per_cpu: self.load_average,
        })
    }
}

#[derive(Default)]
pub(crate) struct CpuPressureRule {
    /// The window of samples, the oldest first. A cycle with no reading has `None`.
    samples: VecDeque<Option<CpuSample>>,
    is_tainted: bool,
}

impl Rule for CpuPressureRule {
    type Settings = CpuPressure;
    const TITLE: &str = "CPU pressure";
    const TAINT: Taint = Taint::CpuPressure;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<CpuPressure>> {
        policy.cpu_pressure.as_ref()
    }

    fn needs(&self, reading: OptionalReading) -> bool {
        reading == OptionalReading::NodeCpu
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &CpuPressure) -> Option<Alarm> {
        let sample = CpuSample::take(snapshot, settings);
        self.samples.push_back(sample);
        while self.samples.len() > settings.window {
            self.samples.pop_front();
        }

        let upper = Bounds {
            usage: settings.upper_bound,
            load_average: settings.load_upper_bound,
        };
        let lower = Bounds {
            usage: settings.lower_bound.unwrap_or(upper.usage),
            load_average: settings.load_lower_bound.or(upper.load_average),
        };
        let needed = samples_needed(settings);
        let should_evict = self.count_reaching(upper) >= needed;
        let bounds = if should_evict { upper } else { lower };

        // The taint outlasts the pressure until fewer than half as many samples are high.
        let high_samples = self.count_reaching(bounds);
        self.is_tainted = high_samples >= needed || (self.is_tainted && 2 * high_samples >= needed);
        if !self.is_tainted {
            return None;
        }

        let reason = PressureReason::Cpu {
            high_samples,
            window: settings.window,
            usage_bound: bounds.usage,
            load_bound: bounds.load_average,
            latest: sample.and_then(|sample| sample.describe(snapshot)),
        };

        let is_overcommitted = snapshot.requests().cpu > snapshot.node.real.allocatable.cpu;
        let may_evict = is_overcommitted || !settings.needs_overcommit;

        // No pod is evicted in a cycle that has no reading.
        let mut eviction = None;
        if should_evict
            && may_evict
            && let Some(sample) = sample
        {
            eviction = Some(eviction_request(snapshot, settings, sample.excess(upper)));
        }
        Some(Alarm { reason, eviction })
    }
}

impl CpuPressureRule {
    fn count_reaching(&self, bounds: Bounds) -> usize {
        let samples = self.samples.iter().flatten();
        samples
            .filter(|sample| sample.excess(bounds) >= 0.0)
            .count()
    }
}

/// How many samples of the window must reach a bound.
fn samples_needed(settings: &CpuPressure) -> usize {
    // Without the allowance, an error in the product's last digit could round up a whole sample.
    let exact = settings.window as f64 * settings.min_breaching_share.0 - 1e-9;
    (exact.ceil() as usize).max(1)
}

fn eviction_request(snapshot: &Snapshot, settings: &CpuPressure, excess: f64) -> EvictionRequest {
    let cause = EvictionCause::CpuPressure;
    EvictionRequest {
        spared: SparedPods {
            best_effort: snapshot.best_effort_is_held_back,
            exclusive: settings.shared_cores_only,
            all_but_reclaimed: false,
            larger_than: largest_destination(snapshot, settings),
            hotter_than: largest_bearable_use(snapshot, settings),
            younger_than: settings.min_pod_age,
        },
        counts_as_move: settings.counts_as_move,
        cooldown: settings.cooldown,
        ..EvictionRequest::new(cause, StarvedResource::Cpu, excess, &settings.victims)
    }
}

/// The most CPU that a victim may use, and not take even the pool's idlest node to the bound.
fn largest_bearable_use(snapshot: &Snapshot, settings: &CpuPressure) -> Option<Millicores> {
    if !settings.needs_destination {
        return None;
    }

    let idle = snapshot.pool.as_ref()?.most_idle_cpu?;
    let above_bound = snapshot
        .node
        .real
        .allocatable
        .cpu
        .scale(1.0 - settings.upper_bound.0);
    Some(idle - above_bound)
}

/// The most that a victim may request and still fit on another node. Returns `None` if the rule
/// needs no destination, or an autoscaler can add one.
fn largest_destination(snapshot: &Snapshot, settings: &CpuPressure) -> Option<Resources> {
    if !settings.needs_destination {
        return None;
    }
    match &snapshot.pool {
        Some(pool) => pool.largest_free,
        None => Some(Resources::default()),
    }
}
