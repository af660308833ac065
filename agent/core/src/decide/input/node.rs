//! The readings that a review takes of the node as a whole.

use std::{sync::Arc, time::Duration};

use super::{
    numa::{CpusetMems, NumaNode},
    usage::Usage,
};
use crate::model::{Bytes, Pod};

/// The answer to a `NodeQuery`. A part that was not asked for keeps its default.
#[derive(Default)]
pub struct NodeReading {
    /// The working set of each class of pods. The CPU fields are unused.
    pub memory: Usage,
    /// The time since boot in which CPUs were busy, or stolen by the hypervisor.
    pub busy: Option<Duration>,
    /// The load average over the last minute.
    pub load_average: Option<f64>,
    /// The memory that pods hold in swap.
    pub swapped: Bytes,
    /// Kubepods has a `memory.min` or a `memory.low`.
    pub memory_is_protected: bool,
    pub numa: Vec<NumaNode>,
    pub cpuset_mems: CpusetMems,
    /// The pods that were checked for exclusive cores, and could be read.
    pub pinning: Vec<PodPinning>,
    /// The node's pods, as far as their cgroups tell. They are listed only without a cluster.
    pub pods: Vec<Arc<Pod>>,
}

/// Whether a pod's cpuset gives it CPUs of its own.
pub struct PodPinning {
    pub pod: Arc<Pod>,
    pub is_pinned: bool,
}
