//! NUMA nodes, and which of them are short of memory.

use std::collections::BTreeSet;

use crate::model::{Amount, Bytes, NumaId};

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

    pub fn describe(&self) -> String {
        let Self {
            id: NumaId(id),
            free,
            min,
            low,
            cache,
            ..
        } = self;
        format!(
            "NUMA node {id} has {free} free and {cache} of cache, with watermarks of {low} and {min}"
        )
    }
}

/// Each set of NUMA nodes to which some container is confined.
pub type Confinements = BTreeSet<BTreeSet<NumaId>>;

/// The nodes whose shortage is pressure. A full node is ordinary while its tasks can spill over to
/// one that has room.
pub fn pressed(nodes: &[NumaNode], confinements: &Confinements) -> Vec<NumaNode> {
    let has_room = |id: &NumaId| nodes.iter().any(|node| node.id == *id && !node.is_short());
    let traps = |node: &&NumaNode| {
        nodes.iter().all(NumaNode::is_short)
            || confinements
                .iter()
                .any(|set| set.contains(&node.id) && !set.iter().any(has_room))
    };
    nodes.iter().filter(traps).copied().collect()
}
