//! One NUMA node's memory, by the kernel's own watermarks.

use std::{collections::BTreeMap, time::Duration};

use super::{
    blame::with_leak_named,
    relief::{Relief, Short, Spared},
    rule::{Alarm, Facts, Need, Rule},
};
use crate::{
    decide::input::{NumaNode, pressed},
    model::{Amount, Moment, NumaId, Taint},
    policy::{self, EvictionCause, NodePolicy, Sourced},
};

/// How long a memory taint outlasts its cause.
pub(crate) const TAINT_HOLD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct NumaPressureRule {
    /// Each node's consecutive cycles of being short.
    streaks: BTreeMap<NumaId, u32>,
    tainted: Option<(Moment, String)>,
}

impl Rule for NumaPressureRule {
    type Settings = policy::NumaPressure;
    const TITLE: &str = "NUMA memory pressure";
    const TAINT: Taint = Taint::NumaPressure;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.numa_pressure
    }

    fn needs(&self, need: Need) -> bool {
        need == Need::NumaNodes || (need == Need::PodGrowth && !self.streaks.is_empty())
    }

    fn judge(&mut self, facts: &Facts, rule: &Self::Settings) -> Option<Alarm> {
        let Facts { snapshot, .. } = *facts;
        let before = std::mem::take(&mut self.streaks);
        for node in pressed(&snapshot.numa, &snapshot.confinements) {
            let streak = before
                .get(&node.id)
                .map_or(1, |streak| streak.saturating_add(1));
            let least = if node.free < node.min {
                rule.cycles.saturating_sub(1)
            } else {
                0
            };
            self.streaks.insert(node.id, streak.max(least));
        }
        let worst_after = |cycles: u32| {
            let fired = snapshot
                .numa
                .iter()
                .filter(|node| self.streaks.get(&node.id) >= Some(&cycles));
            fired.min_by_key(|node| node.free)
        };
        let fired = worst_after(rule.cycles);
        let worst = fired.or_else(|| worst_after(rule.reclaimed_cycles?));
        if let Some(node) = worst {
            self.tainted = Some((
                snapshot.now,
                with_leak_named(node.describe(), snapshot, &[]),
            ));
        }
        self.tainted
            .take_if(|(at, _)| snapshot.now.since(*at) >= TAINT_HOLD);
        let lack = |node: &NumaNode| (node.low - node.free).as_f64();
        let relief = worst.map(|node| Relief {
            spared: Spared {
                all_but_reclaimed: fired.is_none(),
                ..Spared::default()
            },
            ..Relief::new(
                EvictionCause::NumaPressure,
                Short::Numa(*node),
                lack(node),
                &rule.victims,
            )
        });
        Some(Alarm {
            figures: self.tainted.clone()?.1,
            relief,
        })
    }
}
