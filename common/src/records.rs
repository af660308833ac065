//! The totals that the eBPF programs keep in maps, for each pod and for the whole node.
//!
//! The agent reads the node's totals from their maps. A pod's totals reach it as *records*: copies
//! that the programs put in a ring buffer from time to time.
//!
//! "Online" means the pods of the Guaranteed and Burstable QoS classes.

use bytemuck::{Pod, Zeroable};

use crate::{BandDetector, RuntimeSample};

const SHARD_COUNT: usize = 64;

/// The most CPUs that a machine may have with no minimum time between checks of the band.
const MAX_CPUS_FOR_UNLIMITED_CHECKS: u32 = 8;
const BAND_CHECK_INTERVAL_NS: u64 = 1_000_000;

/// A cgroup's ID: the inode number of its directory, which is unique in its hierarchy until reboot.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct CgroupId(pub u64);

/// The scheduler totals of a pod's cgroup and everything below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CpuRecord {
    pub cgroup: CgroupId,
    pub runtime_ns: u64,
    /// The run queue delay: time that tasks spent runnable but not running.
    pub delay_ns: u64,
    /// The number of waits for a CPU that make up `delay_ns`.
    pub waits: u64,
    /// How many of those were longer than the bound that the agent has set.
    pub long_waits: u64,
}

/// The memory totals of a pod's cgroup and everything below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct MemoryRecord {
    pub cgroup: CgroupId,
    /// The time stalled in direct reclaim, because the node was short of memory.
    pub direct_stall_ns: u64,
    /// The time stalled in memcg reclaim, because a cgroup reached its limit.
    pub limit_stall_ns: u64,
    pub oom_kills: u64,
}

/// A pod's entry in a map: its totals, and what is needed to limit how often they are sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracked<R> {
    pub record: R,
    /// When the record was last sent to the agent, and for a [`CpuRecord`], with what runtime.
    pub last_sent: RuntimeSample,
}

/// The totals of the whole node: the value of the map `plimsoll_node`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct NodeTotals {
    /// The runtime of online pods. This field and the next two are zero in the map: the agent fills
    /// them in from the [`ShardedRuntime`].
    pub online_ns: u64,
    /// The part of `online_ns` that came in late reports. See [`RuntimeShard::online_late_ns`].
    pub online_late_ns: u64,
    /// The runtime of best-effort pods.
    pub best_effort_ns: u64,
    pub band_detector: BandDetector,
    /// The number of cgroups that were created or removed in the kubepods tree.
    pub tree_changes: u64,
    /// The number of times that a best-effort thread was reported to lack the long slice.
    pub unsliced_reports: u64,
    /// The time that any task stalled in direct reclaim, because the node was short of memory.
    pub direct_stall_ns: u64,
    /// The time that pods' tasks stalled in memcg reclaim, because a cgroup reached its limit.
    pub limit_stall_ns: u64,
    /// The part of `limit_stall_ns` at the limit of `kubepods` itself, which all pods share.
    pub kubepods_stall_ns: u64,
    pub kswapd_wakeups: u64,
    pub oom_kills: u64,
    /// When the agent was last alerted to reclaim.
    pub reclaim_alert_at_ns: u64,
    /// The number of records that were dropped because their ring buffer was full.
    pub dropped_records: u64,
    /// The number of updates that were dropped because their map was full.
    pub dropped_updates: u64,
}

/// The node's CPU runtime: the value of the map `plimsoll_totals`.
///
/// The runtime is split into shards, so that no cache line is written by every CPU. A CPU adds to
/// the shard with its own number, modulo the number of shards.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ShardedRuntime {
    pub shards: [RuntimeShard; SHARD_COUNT],
    /// When any CPU last added up the shards, to check them against the [`Band`](crate::Band).
    pub band_checked_at_ns: u64,
}

impl ShardedRuntime {
    /// Returns the minimum time between two checks of the band. A small machine has none.
    #[inline(always)]
    pub fn band_check_interval_ns(cpus: u32) -> u64 {
        if cpus > MAX_CPUS_FOR_UNLIMITED_CHECKS {
            BAND_CHECK_INTERVAL_NS
        } else {
            0
        }
    }
}

/// The runtime that one CPU has reported, or a few CPUs on a very large machine.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RuntimeShard {
    /// Online runtime that was reported promptly. Only this is checked against the band.
    pub online_prompt_ns: u64,
    /// Online runtime that was reported long after it began, as a `nohz_full` CPU does once a
    /// second. The band detector would mistake such a report for a step to the whole machine.
    pub online_late_ns: u64,
    pub best_effort_ns: u64,
    /// Pads a shard to 64 bytes, which keeps its counters out of other shards' cache lines.
    padding: [u64; 5],
}
