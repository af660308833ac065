//! The interface through which the Governor reads a node.
//!
//! The Governor asks only for what a decision needs, since some readings cost a file for each pod.
//! A reading that fails is absent, and never zero.

use std::{sync::Arc, time::Duration};

use crate::{
    decide::input::{
        CpuReading, MemoryByPod, MemorySample, NodeReading, PageCacheSample, PodCpuTimes, PodUsage,
    },
    model::Pod,
};

/// The readings of a node. The Governor calls these methods in the order in which they are listed.
pub trait Sensors {
    /// Reads the CPU totals and the kernel's alerts. The quota waits for this in every turn.
    fn cpu(&mut self, query: CpuQuery) -> CpuReading;

    /// Reads the memory of the node, and of all its pods together.
    fn node_memory(&mut self) -> Option<MemorySample>;

    /// Reads the memory that each pod holds. The requests are left at zero, since a cgroup does not
    /// show them.
    fn memory_by_pod(&mut self) -> Option<MemoryByPod>;

    /// Reads how near the kernel is to reclaiming page cache.
    fn page_cache(&mut self) -> Option<PageCacheSample>;

    /// Reads what a review needs of the node as a whole.
    fn node(&mut self, query: NodeQuery) -> NodeReading;

    /// Reads what each pod of the query uses.
    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>>;

    /// Reads how long each of these pods has run, waited and been throttled. A pod that cannot be
    /// read is left out.
    fn pod_cpu_times(&mut self, pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)>;
}

/// How much [`Sensors::cpu`] should read.
#[derive(Clone, Copy)]
pub enum CpuQuery {
    /// Read only the kernel programs' totals and alerts, which is quick.
    BetweenTicks,
    /// Also read the host and the pods' records, as is done once a second.
    Tick {
        /// A wait for a CPU counts as long above this length.
        long_wait: Duration,
    },
}

/// Which parts of a [`NodeReading`] to fill in.
pub struct NodeQuery {
    /// Work out each pod's CPU use since the last cycle, and read the memory of each class of pods.
    pub ends_cycle: bool,
    /// Read the busy time of all CPUs, and the load average.
    pub cpu: bool,
    pub swap: bool,
    pub numa: bool,
    /// The pods whose cpusets to check for exclusive cores.
    pub check_pinning: Vec<Arc<Pod>>,
    pub list_pods: PodListing,
}

/// Whether to list the node's pods by their cgroups, as an agent without a cluster must.
#[derive(Clone, Copy, PartialEq)]
pub enum PodListing {
    Skip,
    /// List the pods, and leave their requests as they were last read.
    List,
    /// List the pods, with the requests that their CPU weights imply.
    ListWithRequests,
}

/// The pods whose use to read.
pub struct PodUsageQuery {
    pub pods: Vec<PodQuery>,
    /// Also read each pod's memory by NUMA node.
    pub by_numa_node: bool,
}

/// A pod in a [`PodUsageQuery`]. Its CPU use is always read.
pub struct PodQuery {
    pub pod: Arc<Pod>,
    pub with_memory: bool,
}

/// The sensors of a node that cannot be read at all.
pub struct NoSensors;

impl Sensors for NoSensors {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        CpuReading::default()
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        None
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        None
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        None
    }

    fn node(&mut self, _query: NodeQuery) -> NodeReading {
        NodeReading::default()
    }

    fn pod_usage(&mut self, _query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        None
    }

    fn pod_cpu_times(&mut self, _pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        Vec::new()
    }
}
