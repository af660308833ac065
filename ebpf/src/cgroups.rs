//! The programs that follow the creation and removal of cgroups.
//!
//! They count the changes under `kubepods`, so that the agent lists the pods' cgroups only when
//! something has changed. They also wake the agent for a new best-effort cgroup, and delete a pod's
//! totals together with its cgroup.
//!
//! On cgroup v1 the tracepoints fire once for each hierarchy, and IDs repeat between hierarchies.
//! Both programs therefore check a cgroup's hierarchy before they use its ID.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use plimsoll_common::{Alert, AlertKind, KubepodsIds};

use crate::{
    globals::config,
    kernel::{KernelPtr, cgroup_id},
    kubepods::{Class, locate},
    map_value::atomic_add,
    maps::{self, plimsoll_cpu, plimsoll_mem},
};

/// Handles `cgroup_mkdir(struct cgroup *cgrp, const char *path)`.
#[btf_tracepoint(function = "cgroup_mkdir")]
fn plimsoll_mkdir(context: BtfTracePointContext) -> i32 {
    let cgroup = KernelPtr(context.arg(0));

    let cpu_roots = config!(cpu);
    let memory_roots = config!(memory);
    let roots = if is_in_hierarchy(cgroup, &cpu_roots) {
        cpu_roots
    } else {
        memory_roots
    };
    if !is_in_hierarchy(cgroup, &roots) {
        return 0;
    }

    let class = locate(cgroup, &roots).class;
    count_tree_change(class);

    if class == Class::BestEffort {
        debug!(
            &context,
            "best-effort cgroup {} is new",
            cgroup_id(cgroup).0
        );
        maps::send_alert(Alert::new(AlertKind::NewBestEffortCgroup));
    }
    0
}

/// Handles `cgroup_rmdir(struct cgroup *cgrp, const char *path)`.
#[btf_tracepoint(function = "cgroup_rmdir")]
fn plimsoll_rmdir(context: BtfTracePointContext) -> i32 {
    let cgroup = KernelPtr(context.arg(0));

    // Only pods have entries in the two maps, so removal fails for most cgroups.
    if is_in_hierarchy(cgroup, &config!(cpu)) {
        let was_pod = plimsoll_cpu.remove(cgroup_id(cgroup)).is_ok();
        if was_pod {
            debug!(
                &context,
                "pod cgroup {} has gone, and its totals with it",
                cgroup_id(cgroup).0
            );
        }

        let class = locate(cgroup, &config!(cpu)).class;
        count_tree_change(class);
    }

    if is_in_hierarchy(cgroup, &config!(memory)) {
        let _ = plimsoll_mem.remove(cgroup_id(cgroup));
    }
    0
}

/// Whether `cgroup->root->hierarchy_id` is the hierarchy that `roots` describes.
#[inline(always)]
fn is_in_hierarchy(cgroup: KernelPtr, roots: &KubepodsIds) -> bool {
    let cgroup_root = cgroup.follow(config!(offsets.cgroup_root));
    let hierarchy_id: u32 = cgroup_root.probe_read(config!(offsets.root_hierarchy_id));
    u64::from(hierarchy_id) == roots.hierarchy
}

/// Counts the creation or removal of a cgroup, unless the cgroup is outside `kubepods`.
#[inline(always)]
fn count_tree_change(class: Class) {
    if class != Class::Outside
        && let Some(node) = maps::node_totals()
    {
        atomic_add(&mut node.tree_changes, 1);
    }
}
