//! The offsets of the kernel's fields that the eBPF programs read.

use anyhow::{Result, ensure};
use plimsoll_common::{KernelOffsets, TraceOffsets};

use super::{format::kind, index::BtfIndex};

const POINTER_BYTES: u32 = 8;

/// The way from a task in reclaim to the cgroup that it reclaims for.
#[derive(Default)]
struct ReclaimOffsets {
    task_reclaim_state: u32,
    scan_reclaim_state: u32,
    scan_target_memcg: u32,
}

/// Returns the offsets that both eBPF objects need.
pub(crate) fn kernel_offsets(btf: &BtfIndex) -> Result<KernelOffsets> {
    let in_task = |path| btf.offset("task_struct", path);
    let in_css = |path| btf.offset("cgroup_subsys_state", path);

    // The programs treat a pointer to either as a pointer to its `cgroup_subsys_state`.
    ensure!(
        btf.offset("task_group", "css")? == 0 && btf.offset("cgroup", "self")? == 0,
        "task groups and cgroups do not begin with their subsystem state"
    );

    let memory_controller = btf.enum_value("cgroup_subsys_id", "memory_cgrp_id")?;
    let subsystems = btf.offset("css_set", "subsys")?;
    let css_set_memory = subsystems.saturating_add(memory_controller.saturating_mul(POINTER_BYTES));

    // Without these, only the stalls at the limit of kubepods go uncounted.
    let reclaim = reclaim_offsets(btf).unwrap_or_default();

    // Older kernels give this tracepoint only a PID.
    let victim_is_task = btf.first_argument_kind("mark_victim")? == kind::PTR;

    Ok(KernelOffsets {
        task_group: in_task("sched_task_group")?,
        task_pid: in_task("pid")?,
        task_css_set: in_task("cgroups")?,
        // A kernel with no `sched_info` works too, with no run-queue delay.
        task_run_delay: in_task("sched_info.run_delay").unwrap_or(0),
        task_pcount: in_task("sched_info.pcount").unwrap_or(0),
        task_policy: in_task("policy")?,
        css_set_memory,
        css_id: in_css("id")?,
        css_serial_nr: in_css("serial_nr")?,
        css_parent: in_css("parent")?,
        css_cgroup: in_css("cgroup")?,
        cgroup_kn: btf.offset("cgroup", "kn")?,
        cgroup_root: btf.offset("cgroup", "root")?,
        root_hierarchy_id: btf.offset("cgroup_root", "hierarchy_id")?,
        kernfs_node_id: btf.offset("kernfs_node", "id")?,
        victim_is_task: victim_is_task.into(),
        task_reclaim_state: reclaim.task_reclaim_state,
        scan_reclaim_state: reclaim.scan_reclaim_state,
        scan_target_memcg: reclaim.scan_target_memcg,
        padding: 0,
    })
}

fn reclaim_offsets(btf: &BtfIndex) -> Result<ReclaimOffsets> {
    ensure!(btf.offset("mem_cgroup", "css")? == 0);
    Ok(ReclaimOffsets {
        task_reclaim_state: btf.offset("task_struct", "reclaim_state")?,
        scan_reclaim_state: btf.offset("scan_control", "reclaim_state")?,
        scan_target_memcg: btf.offset("scan_control", "target_mem_cgroup")?,
    })
}

/// Returns the offset of a task's total runtime.
pub(crate) fn task_runtime_offset(btf: &BtfIndex) -> Result<u32> {
    btf.offset("task_struct", "se.sum_exec_runtime")
}

/// Returns the further offsets that the trace of `plimsoll why` needs.
pub(crate) fn trace_offsets(btf: &BtfIndex) -> Result<TraceOffsets> {
    let in_task = |path| btf.offset("task_struct", path);
    let in_task_group = |path| btf.offset("task_group", path);

    Ok(TraceOffsets {
        task_state: in_task("__state")?,
        // Kernels differ in where they keep a task's CPU.
        task_cpu: in_task("thread_info.cpu").or_else(|_| in_task("cpu"))?,
        task_on_cpu: in_task("on_cpu")?,
        task_group_leader: in_task("group_leader")?,
        task_comm: in_task("comm")?,
        group_throttled_cfs_rq: in_task_group("cfs_bandwidth.throttled_cfs_rq")?,
        group_period_end: in_task_group("cfs_bandwidth.period_timer._softexpires")?,
        padding: 0,
    })
}
