//! Map values and ring-buffer records.

use bytemuck::{Pod, Zeroable};

use crate::{Crossing, Direction, Reading, Watch};

/// The inode number of a cgroup's directory, unique in its hierarchy until reboot.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct CgroupId(pub u64);

/// Scheduler totals of a pod's cgroup and everything below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CpuRecord {
    pub cgroup: CgroupId,
    pub runtime_ns: u64,
    /// Time spent runnable but not running.
    pub delay_ns: u64,
    /// How many waits for a CPU make up `delay_ns`.
    pub waits: u64,
}

/// Memory totals of a pod's cgroup and everything below it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct MemoryRecord {
    pub cgroup: CgroupId,
    /// Time stalled in reclaim because the node was short.
    pub direct_stall_ns: u64,
    /// Time stalled in reclaim because a cgroup met its limit.
    pub limit_stall_ns: u64,
    pub oom_kills: u64,
}

/// A record in its map, with what was last sent of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracked<R> {
    pub record: R,
    pub sent: Reading,
}

/// Totals of the whole node.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct NodeTotals {
    /// The agent fills these three in from the shards.
    pub online_ns: u64,
    /// The part of `online_ns` that came in late reports. See [`Shard::online_late_ns`].
    pub online_late_ns: u64,
    pub best_effort_ns: u64,
    pub watch: Watch,
    /// Cgroups made or removed in the kubepods tree.
    pub tree_changes: u64,
    pub direct_stall_ns: u64,
    pub limit_stall_ns: u64,
    /// The part of `limit_stall_ns` at the limit of kubepods itself, which all pods share.
    pub kubepods_stall_ns: u64,
    pub kswapd_wakeups: u64,
    pub oom_kills: u64,
    pub reclaim_alert_at: u64,
    /// Records that found their ring buffer full.
    pub dropped_records: u64,
    /// Updates that found their map full.
    pub dropped_updates: u64,
}

const SHARDS: usize = 64;

/// The runtime of a few CPUs, alone in its cache line wherever the value begins.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Shard {
    /// Online runtime that was reported promptly. The band watches only this.
    pub online_ns: u64,
    /// Online runtime that was reported long after it began, as a `nohz_full` CPU does once a
    /// second. In the band, such a report would read as a step to the whole machine.
    pub online_late_ns: u64,
    pub best_effort_ns: u64,
    padding: [u64; 5],
}

/// The node's runtime in parts, so that no cache line is written by every CPU.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Runtimes {
    pub shards: [Shard; SHARDS],
    /// When any CPU last added them up for the band.
    pub looked_at_ns: u64,
}

impl Runtimes {
    /// A small machine adds them up at each change.
    #[inline(always)]
    pub fn look_interval_ns(cpus: u32) -> u64 {
        if cpus > 8 { 1_000_000 } else { 0 }
    }
}

/// Why the agent is woken.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertKind {
    DemandRose,
    DemandFell,
    Reclaim,
    OomKill,
    NewBestEffortCgroup,
}

/// A record that wakes the agent at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Alert {
    kind: u64,
    from: Reading,
    to: Reading,
}

impl Alert {
    #[inline(always)]
    pub fn new(kind: AlertKind) -> Self {
        Self {
            kind: kind as u64,
            ..Self::default()
        }
    }

    pub fn is(&self, kind: AlertKind) -> bool {
        self.kind == kind as u64
    }

    pub fn crossing(&self) -> Option<Crossing> {
        let rose = self.is(AlertKind::DemandRose).then_some(Direction::Rose);
        let direction = rose.or(self.is(AlertKind::DemandFell).then_some(Direction::Fell))?;
        Some(Crossing {
            direction,
            from: self.from,
            to: self.to,
        })
    }
}

impl From<Crossing> for Alert {
    #[inline(always)]
    fn from(crossing: Crossing) -> Self {
        let kind = match crossing.direction {
            Direction::Rose => AlertKind::DemandRose,
            Direction::Fell => AlertKind::DemandFell,
        };
        Self {
            kind: kind as u64,
            from: crossing.from,
            to: crossing.to,
        }
    }
}
