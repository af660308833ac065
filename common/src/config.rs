//! Constants that the agent fixes before the programs load. The verifier sees their values.

use bytemuck::{Pod, Zeroable};

use crate::CgroupId;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Config {
    pub offsets: Offsets,
    pub cpu: Roots,
    pub memory: Roots,
    /// A pod's record is sent when this much runtime is unreported, which bounds the record rate.
    pub send_quantum_ns: u64,
}

/// Byte offsets of kernel fields, from the running kernel's BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    pub task_group: u32,
    pub task_pid: u32,
    pub task_css_set: u32,
    /// Zero on a kernel without `CONFIG_SCHED_INFO`.
    pub task_run_delay: u32,
    pub task_run_count: u32,
    pub css_set_memory: u32,
    pub css_id: u32,
    pub css_serial: u32,
    pub css_parent: u32,
    pub css_cgroup: u32,
    pub cgroup_node: u32,
    pub cgroup_root: u32,
    pub root_hierarchy: u32,
    pub node_id: u32,
    /// Whether `mark_victim` passes a task. Older kernels pass a pid.
    pub victim_is_task: u32,
    /// A task's pointer into the `scan_control` of its reclaim. Zero on a kernel that lacks one of
    /// these three fields.
    pub task_reclaim_state: u32,
    pub scan_reclaim_state: u32,
    pub scan_target_memcg: u32,
}

/// Where the kubepods tree stands in one hierarchy. An id of zero matches nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Roots {
    /// Ids repeat between cgroup v1 hierarchies, so the hierarchy is part of a cgroup's name.
    pub hierarchy: u64,
    pub kubepods: CgroupId,
    pub burstable: CgroupId,
    pub best_effort: CgroupId,
}

/// A process, as its own PID namespace knows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Process {
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub pid: u64,
}
