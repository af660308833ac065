//! The facts about a node from which every decision is made.
//!
//! They have two sources. The API server gives a [`ClusterView`], and the kernel gives readings of
//! CPU and memory. For each review the Governor merges the two into a [`Snapshot`]. What could not
//! be read is `None`, and never zero.

mod cgroups;
mod cpu;
mod memory;
mod node;
mod numa;
mod permissions;
mod snapshot;
mod usage;
mod view;
mod waits;

pub(crate) use self::waits::ACCEPTED_LONG_SHARE;
pub use self::{
    cgroups::{BurstOutcome, LeftoverThrottling},
    cpu::{
        CpuLimit, CpuReading, CpuTimes, HostReading, KernelEvents, PodCpuTimes, RunQueueWaits,
        Runtimes,
    },
    memory::{MemoryByPod, MemorySample, NodeMemory, PageCacheSample, PodMemory, ReclaimStalls},
    node::{NodeReading, PodPinning},
    numa::{CpusetMems, NumaNode},
    permissions::Permissions,
    snapshot::{CYCLE, Snapshot, WARM_UP},
    usage::{HeldMemory, Load, PodUsage, Usage},
    view::{ClusterView, PodList, ResolvedRules},
    waits::{OnlineWaits, PodWaits},
};
pub(crate) use numa::{low_memory_threshold, nodes_under_pressure};
