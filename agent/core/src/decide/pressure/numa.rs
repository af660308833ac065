//! The NUMA pressure rule, which acts when one NUMA node stays under the kernel's low watermark and
//! its tasks cannot spill over to another.

use std::collections::BTreeMap;

use super::{
    blame::describe_worst_leak,
    memory::TAINT_DURATION,
    request::{EvictionRequest, SparedPods, StarvedResource},
    rule::{Alarm, OptionalReading, Rule},
};
use crate::{
    decide::{
        input::{NumaNode, Snapshot, nodes_under_pressure},
        reason::{MemoryShortage, PressureReason},
    },
    model::{Amount, Moment, NumaId, Taint},
    policy::{EvictionCause, NodePolicy, NumaPressure, Sourced},
};

#[derive(Default)]
pub(crate) struct NumaPressureRule {
    /// For how many cycles in a row each NUMA node has been under pressure.
    streaks: BTreeMap<NumaId, u32>,
    /// When the rule last found pressure, and what it found, while the taint lasts.
    tainted_for: Option<(Moment, PressureReason)>,
}

impl Rule for NumaPressureRule {
    type Settings = NumaPressure;
    const TITLE: &str = "NUMA memory pressure";
    const TAINT: Taint = Taint::NumaPressure;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<NumaPressure>> {
        policy.numa_pressure.as_ref()
    }

    fn needs(&self, reading: OptionalReading) -> bool {
        match reading {
            OptionalReading::NumaNodes => true,
            OptionalReading::PodGrowth => !self.streaks.is_empty(),
            OptionalReading::NodeCpu | OptionalReading::PodMemory => false,
        }
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &NumaPressure) -> Option<Alarm> {
        let now = snapshot.now;
        self.update_streaks(snapshot, settings);

        // Katalyst's reclaimed pods may go after a shorter streak than the others.
        let for_any_pod = self.worst_node(snapshot, settings.cycles);
        let worst = for_any_pod.or_else(|| self.worst_node(snapshot, settings.reclaimed_cycles?));

        let mut eviction = None;
        if let Some(node) = worst {
            let reason = PressureReason::Memory {
                shortage: MemoryShortage::Numa(node),
                leak: describe_worst_leak(snapshot, &[]),
            };
            self.tainted_for = Some((now, reason));

            let starved = StarvedResource::Numa(node);
            let excess = (node.low - node.free).as_f64();
            eviction = Some(EvictionRequest {
                spared: SparedPods {
                    all_but_reclaimed: for_any_pod.is_none(),
                    ..SparedPods::default()
                },
                ..EvictionRequest::new(
                    EvictionCause::NumaPressure,
                    starved,
                    excess,
                    &settings.victims,
                )
            });
        }

        let (found_at, reason) = self.tainted_for.clone()?;
        if now.since(found_at) >= TAINT_DURATION {
            self.tainted_for = None;
            return None;
        }
        Some(Alarm { reason, eviction })
    }
}

impl NumaPressureRule {
    fn update_streaks(&mut self, snapshot: &Snapshot, settings: &NumaPressure) {
        let previous = std::mem::take(&mut self.streaks);

        for node in nodes_under_pressure(&snapshot.numa, &snapshot.cpuset_mems) {
            let cycles_before = previous.get(&node.id).copied().unwrap_or(0);
            let mut streak = cycles_before.saturating_add(1);

            // Under the min watermark the rule waits for only one more cycle.
            if node.free < node.min {
                streak = streak.max(settings.cycles.saturating_sub(1));
            }
            self.streaks.insert(node.id, streak);
        }
    }

    /// The NUMA node with the least free memory among those under pressure for `cycles` cycles.
    fn worst_node(&self, snapshot: &Snapshot, cycles: u32) -> Option<NumaNode> {
        let has_lasted = |node: &&NumaNode| {
            let streak = self.streaks.get(&node.id);
            streak.is_some_and(|streak| *streak >= cycles)
        };
        let nodes = snapshot.numa.iter().filter(has_lasted);
        nodes.min_by_key(|node| node.free).copied()
    }
}
