//! The values that the agent writes into the eBPF programs' global variables before loading them.
//!
//! The variables are read-only from then on, so the verifier treats their values as constants.

use bytemuck::{Pod, Zeroable};

use crate::CgroupId;

/// The main configuration of the eBPF programs: the global variable `PLIMSOLL_CONFIG`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProgramConfig {
    pub offsets: KernelOffsets,
    /// The kubepods tree in the hierarchy of the `cpu` controller.
    pub cpu: KubepodsIds,
    /// The kubepods tree in the hierarchy of the `memory` controller.
    pub memory: KubepodsIds,
    /// A copy of a pod's totals is put on the ring buffer once the pod has run for this long on all
    /// CPUs together since the last copy. That bounds the rate of such records.
    pub send_quantum_ns: u64,
}

/// The byte offsets of fields in kernel structures, which the agent finds in the kernel's BTF.
///
/// This takes the place of CO-RE relocations, which rustc does not emit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelOffsets {
    /// `task_struct.sched_task_group`
    pub task_group: u32,
    /// `task_struct.pid`, which is the thread ID.
    pub task_pid: u32,
    /// `task_struct.cgroups`, which points to a `css_set`.
    pub task_css_set: u32,
    /// `task_struct.sched_info.run_delay`, or zero on a kernel without `CONFIG_SCHED_INFO`.
    pub task_run_delay: u32,
    /// `task_struct.sched_info.pcount`, the number of times that the task has been given a CPU.
    /// It is zero on the same kernels.
    pub task_pcount: u32,
    /// `task_struct.policy`, the scheduling policy.
    pub task_policy: u32,
    /// `css_set.subsys[memory_cgrp_id]`
    pub css_set_memory: u32,
    /// `cgroup_subsys_state.id`
    pub css_id: u32,
    /// `cgroup_subsys_state.serial_nr`
    pub css_serial_nr: u32,
    /// `cgroup_subsys_state.parent`
    pub css_parent: u32,
    /// `cgroup_subsys_state.cgroup`
    pub css_cgroup: u32,
    /// `cgroup.kn`, which points to the `kernfs_node` of the cgroup's directory.
    pub cgroup_kn: u32,
    /// `cgroup.root`
    pub cgroup_root: u32,
    /// `cgroup_root.hierarchy_id`
    pub root_hierarchy_id: u32,
    /// `kernfs_node.id`
    pub kernfs_node_id: u32,
    /// A flag rather than an offset: nonzero if the tracepoint `mark_victim` passes a task. Older
    /// kernels pass a pid.
    pub victim_is_task: u32,
    /// `task_struct.reclaim_state`, which points to a member of the `scan_control` of the task's
    /// current reclaim, so `container_of` finds that. This offset is zero on a kernel that lacks
    /// this field or either of the next two.
    pub task_reclaim_state: u32,
    /// `scan_control.reclaim_state`
    pub scan_reclaim_state: u32,
    /// `scan_control.target_mem_cgroup`
    pub scan_target_memcg: u32,
    pub padding: u32,
}

/// The IDs of kubelet's `kubepods` cgroup and of its QoS classes' cgroups, in one hierarchy.
///
/// A cgroup ID of zero matches nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct KubepodsIds {
    /// The hierarchy's own ID. Cgroup IDs repeat between v1 hierarchies, so a cgroup is identified
    /// only by the two together.
    pub hierarchy: u64,
    pub kubepods: CgroupId,
    pub burstable: CgroupId,
    pub best_effort: CgroupId,
}

/// The identity of the agent's own process: the global variable `PLIMSOLL_AGENT`.
///
/// The agent reclaims page cache on purpose, and the programs must not count that as pressure.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AgentProcess {
    /// The device number of `/proc/self/ns/pid`, which with the inode identifies a PID namespace.
    pub namespace_device: u64,
    pub namespace_inode: u64,
    /// The process ID within that namespace.
    pub pid: u64,
}
