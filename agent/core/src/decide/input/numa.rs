//! NUMA nodes, and which of them are under memory pressure.

use std::collections::BTreeSet;

use crate::model::{Amount, Bytes, NumaId};

/// An amount of memory is next to nothing if it is under both this share and this size.
const LOW_MEMORY_SHARE: f64 = 0.05;
const LOW_MEMORY_CAP: Bytes = Bytes(1 << 30);

/// The memory of one NUMA node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NumaNode {
    pub id: NumaId,
    pub total: Bytes,
    pub free: Bytes,
    /// The kernel's min watermark, under which a task must reclaim before it can allocate.
    pub min: Bytes,
    /// The kernel's low watermark, under which kswapd reclaims in the background.
    pub low: Bytes,
    /// Page cache, which the kernel can drop.
    pub cache: Bytes,
}

impl NumaNode {
    /// Whether the node has neither free memory nor cache to drop. Free memory alone says little:
    /// it is under the low watermark whenever the cache is full.
    pub fn is_short(&self) -> bool {
        let cache_threshold = low_memory_threshold(self.total).max(self.low);
        self.free < self.low && self.cache < cache_threshold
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

/// Returns the amount that counts as next to nothing, out of `total`.
pub(crate) fn low_memory_threshold(total: Bytes) -> Bytes {
    total.scale(LOW_MEMORY_SHARE).min(LOW_MEMORY_CAP)
}

/// Each set of NUMA nodes to which some container's `cpuset.mems` confines it.
pub type CpusetMems = BTreeSet<BTreeSet<NumaId>>;

/// Returns the NUMA nodes whose shortage is pressure.
///
/// A full node is ordinary while its tasks can spill over to one that has memory left. They cannot
/// if every node is short, or if a container is confined to nodes that all are.
pub(crate) fn nodes_under_pressure(nodes: &[NumaNode], cpuset_mems: &CpusetMems) -> Vec<NumaNode> {
    let all_are_short = nodes.iter().all(NumaNode::is_short);
    let has_memory_left = |id: &NumaId| nodes.iter().any(|node| node.id == *id && !node.is_short());
    let traps_a_container = |node: &NumaNode| {
        cpuset_mems
            .iter()
            .any(|allowed| allowed.contains(&node.id) && !allowed.iter().any(has_memory_left))
    };

    nodes
        .iter()
        .filter(|node| all_are_short || traps_a_container(node))
        .copied()
        .collect()
}
