//! One NUMA node's memory, by the kernel's own watermarks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Cause, Snapshot,
    eviction::{Alarm, Relief, Short},
    victim::Spared,
};
use crate::{
    policy::{self, Governed},
    units::{Amount, Bytes, Moment, NumaId},
};

/// How long a memory taint outlasts its cause.
pub const TAINT_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NumaNode {
    pub id: NumaId,
    pub total: Bytes,
    pub free: Bytes,
    pub min: Bytes,
    pub low: Bytes,
    /// Page cache, which the kernel can drop.
    pub cache: Bytes,
}

/// What counts as next to nothing, of this much memory.
pub fn little(total: Bytes) -> Bytes {
    total.scale(0.05).min(Bytes(1 << 30))
}

impl NumaNode {
    /// Free memory is under the low watermark whenever the cache is full, and that is no pressure.
    pub fn is_short(&self) -> bool {
        self.free < self.low && self.cache < little(self.total).max(self.low)
    }

    pub(super) fn describe(&self) -> String {
        let Self { id: NumaId(id), free, min, low, cache, .. } = self;
        format!(
            "NUMA node {id} has {free} free and {cache} of cache, with watermarks of {low} and {min}"
        )
    }
}

/// Each set of NUMA nodes to which some container is confined.
pub(crate) type Confinements = BTreeSet<BTreeSet<NumaId>>;

/// The nodes whose shortage is pressure. A full node is ordinary while its tasks can spill over to
/// one that has room.
pub(crate) fn pressed(nodes: &[NumaNode], confinements: &Confinements) -> Vec<NumaNode> {
    let has_room = |id: &NumaId| nodes.iter().any(|node| node.id == *id && !node.is_short());
    let traps = |node: &&NumaNode| {
        nodes.iter().all(NumaNode::is_short)
            || confinements.iter().any(|set| set.contains(&node.id) && !set.iter().any(has_room))
    };
    nodes.iter().filter(traps).copied().collect()
}

#[derive(Default)]
pub struct NumaPressure {
    /// Each node's consecutive cycles of being short.
    streaks: BTreeMap<NumaId, u32>,
    tainted: Option<(Moment, String)>,
}

impl NumaPressure {
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        confinements: &Confinements,
        policy: Option<&Governed<policy::NumaPressure>>,
    ) -> Option<Alarm> {
        let Some(policy @ Governed { rule, .. }) = policy else {
            *self = Self::default();
            return None;
        };
        let before = std::mem::take(&mut self.streaks);
        for node in pressed(&snapshot.numa, confinements) {
            let streak = before.get(&node.id).map_or(1, |streak| streak.saturating_add(1));
            let least = if node.free < node.min { rule.cycles.saturating_sub(1) } else { 0 };
            self.streaks.insert(node.id, streak.max(least));
        }
        let worst_after = |cycles: u32| {
            let fired =
                snapshot.numa.iter().filter(|node| self.streaks.get(&node.id) >= Some(&cycles));
            fired.min_by_key(|node| node.free)
        };
        let fired = worst_after(rule.cycles);
        let worst = fired.or_else(|| worst_after(rule.reclaimed_cycles?));
        if let Some(node) = worst {
            self.tainted = Some((snapshot.now, node.describe()));
        }
        self.tainted.take_if(|(at, _)| snapshot.now.since(*at) >= TAINT_HOLD);
        let lack = |node: &NumaNode| (node.low - node.free).as_f64();
        let relief = worst.map(|node| Relief {
            spared: Spared { all_but_reclaimed: fired.is_none(), ..Spared::default() },
            ..Relief::new(Cause::NumaPressure, Short::Numa(*node), lack(node), &rule.victims)
        });
        Some(Alarm::new(policy, self.tainted.clone()?.1).relieved_by(relief))
    }
}
