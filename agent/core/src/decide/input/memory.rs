//! Readings of memory.
//!
//! Memory is *held* if the kernel cannot drop it, as it can drop page cache. *Kubepods* is the
//! cgroup that holds every pod.

use std::{collections::BTreeMap, time::Duration};

use super::{
    numa::{CpusetMems, NumaNode},
    view::ClusterView,
};
use crate::model::{Bytes, Moment, PodUid};

/// A sample of the node's memory. The sensors read it, and the Governor adds the last three
/// fields.
#[derive(Clone, Debug, Default)]
pub struct MemorySample {
    pub now: Moment,
    /// The memory that the kernel could still give out, by dropping cache too.
    pub available: Bytes,
    /// The memory that all pods hold.
    pub pods: Bytes,
    /// The memory limit of kubepods.
    pub pods_limit: Option<Bytes>,
    /// The time spent in reclaim, which only eBPF can tell.
    pub stalled: Option<ReclaimStalls>,
    /// The NUMA nodes, which are read only while the node stalls in reclaim.
    pub numa: Vec<NumaNode>,
    pub cpuset_mems: CpusetMems,

    /// The nodes in `numa` whose shortage no other node can make up for.
    pub numa_under_pressure: Vec<NumaNode>,
    pub node: NodeMemory,
    /// What each pod holds. This is costly to read, so it is there only when a rule asks for it.
    pub by_pod: Option<MemoryByPod>,
}

/// The cumulative time that tasks have spent reclaiming memory. Reclaim at a pod's own limit is
/// not counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReclaimStalls {
    /// The time in direct reclaim, because the whole node was short.
    pub node: Duration,
    /// The time in reclaim at the limit of kubepods.
    pub kubepods: Duration,
}

/// The node's memory according to its Node object and the operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeMemory {
    /// The real allocatable, before any amplification.
    pub allocatable: Bytes,
    /// The real capacity, or zero if it is not known.
    pub capacity: Bytes,
    pub huge_pages: Bytes,
    /// Kubelet's eviction threshold. It is used only where the limit of kubepods does not show it.
    pub eviction_threshold: Option<Bytes>,
}

impl NodeMemory {
    pub(crate) fn of(view: &ClusterView) -> Self {
        let node = &view.node;
        Self {
            allocatable: node.real.allocatable.memory,
            capacity: node.real.capacity.memory,
            huge_pages: node.huge_pages,
            eviction_threshold: view.kubelet_eviction_threshold,
        }
    }
}

/// The memory that one pod holds, and what it may hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodMemory {
    pub held: Bytes,
    pub request: Bytes,
    pub limit: Option<Bytes>,
}

/// Each pod's memory, by the UID that names its cgroup.
pub type MemoryByPod = BTreeMap<PodUid, PodMemory>;

/// A sample of how near the kernel is to reclaiming page cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageCacheSample {
    /// The memory that nothing uses, not even cache. It is the lesser of that on the node and that
    /// under the limit of kubepods.
    pub free: Bytes,
    /// The best-effort pods' page cache.
    pub best_effort: Bytes,
    /// The kernel can be asked to reclaim that cache.
    pub reclaimable: bool,
}
