//! The input and output of the trace behind `plimsoll why`, which finds out what a pod waits for.
//!
//! The programs are in `ebpf/src/bin/trace`. They add up the run queue delay of one pod's tasks by
//! its cause.

use bytemuck::{Pod, Zeroable};

use crate::CgroupId;

/// The configuration of a trace: the global variable `PLIMSOLL_TRACED`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TraceConfig {
    /// The cgroup of the pod to trace, in the hierarchy of the `cpu` controller.
    pub pod: CgroupId,
    pub offsets: TraceOffsets,
}

/// The byte offsets of the kernel fields that only a trace reads, found in the kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TraceOffsets {
    /// `task_struct.__state`
    pub task_state: u32,
    /// `task_struct.thread_info.cpu`, or `task_struct.cpu` on a kernel that has it there.
    pub task_cpu: u32,
    /// `task_struct.on_cpu`
    pub task_on_cpu: u32,
    /// `task_struct.group_leader`
    pub task_group_leader: u32,
    /// `task_struct.comm`
    pub task_comm: u32,
    /// `task_group.cfs_bandwidth.throttled_cfs_rq`, which lists the run queues on which the group's
    /// CPU limit has throttled it.
    pub group_throttled_cfs_rq: u32,
    /// `task_group.cfs_bandwidth.period_timer._softexpires`, the end of the current CFS period.
    pub group_period_end: u32,
    /// Pads the structure to a multiple of 8 bytes, since `Pod` allows no implicit padding.
    pub padding: u32,
}

/// The reason why the traced pod waited for a CPU: the key of the map `plimsoll_blame`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WaitCause {
    /// The kind of cause: a constant from below, and not an enum, since any bytes must be valid.
    pub kind: u64,
    /// The pod that was running if the kind is [`Self::POD`], and otherwise zero.
    pub pod: CgroupId,
    /// The process's name (`comm`), up to the first zero byte, if the kind is [`Self::HOST`].
    pub name: [u8; 16],
}

impl WaitCause {
    /// A pod's task was on the CPU. The pod may be the traced one itself.
    pub const POD: u64 = 0;
    /// A process outside all pods was on the CPU.
    pub const HOST: u64 = 1;
    /// The CPU was idle, and had to wake up first.
    pub const IDLE: u64 = 2;
    /// The pod was throttled by its own CPU limit, or by one of its containers'.
    pub const OWN_LIMIT: u64 = 3;
    /// The pod was throttled by the CPU limit of a cgroup above it, such as its QoS class's.
    pub const CLASS_LIMIT: u64 = 4;

    /// Returns a cause of this kind, with no pod and no name.
    #[inline(always)]
    pub fn of(kind: u64) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }
}
