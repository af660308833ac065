//! What the trace of one pod's waits is told, and what it counts.

use bytemuck::{Pod, Zeroable};

use crate::CgroupId;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Traced {
    pub pod: CgroupId,
    pub offsets: TraceOffsets,
}

/// Byte offsets of the kernel fields that only a trace reads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TraceOffsets {
    pub task_state: u32,
    pub task_cpu: u32,
    pub task_on_cpu: u32,
    pub task_leader: u32,
    pub task_name: u32,
    /// A task group's list of the CPUs on which its limit has stopped it.
    pub group_throttled: u32,
    pub group_period_end: u32,
    pub padding: u32,
}

/// What a wait is charged to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Holder {
    pub kind: u64,
    pub pod: CgroupId,
    /// Of a process outside the pods, up to the first zero.
    pub name: [u8; 16],
}

impl Holder {
    pub const POD: u64 = 0;
    pub const HOST: u64 = 1;
    /// The CPU had to wake up first.
    pub const IDLE: u64 = 2;
    pub const OWN_LIMIT: u64 = 3;
    /// The limit of a cgroup above the pod's.
    pub const CLASS_LIMIT: u64 = 4;

    #[inline(always)]
    pub fn of(kind: u64) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }
}
