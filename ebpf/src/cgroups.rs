//! Cgroups that come and go.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use plimsoll_common::{Alert, AlertKind, Roots};

use crate::{
    kernel::{Class, Object, cgroup_id, config, locate},
    maps::{self, add, plimsoll_cpu, plimsoll_mem},
};

#[btf_tracepoint(function = "cgroup_mkdir")]
fn plimsoll_mkdir(context: BtfTracePointContext) -> i32 {
    let cgroup = Object(context.arg(0));
    let (cpu, memory) = (config!(cpu), config!(memory));
    let roots = if belongs(cgroup, &cpu) { cpu } else { memory };
    if belongs(cgroup, &roots) && note_change(cgroup, &roots) == Class::BestEffort {
        debug!(
            &context,
            "best-effort cgroup {} is new",
            cgroup_id(cgroup).0
        );
        maps::alert(Alert::new(AlertKind::NewBestEffortCgroup));
    }
    0
}

#[btf_tracepoint(function = "cgroup_rmdir")]
fn plimsoll_rmdir(context: BtfTracePointContext) -> i32 {
    let cgroup = Object(context.arg(0));
    // Removal fails for the many cgroups that are no pod's.
    if belongs(cgroup, &config!(cpu)) {
        if plimsoll_cpu.remove(cgroup_id(cgroup)).is_ok() {
            debug!(
                &context,
                "pod cgroup {} has gone, and its totals with it",
                cgroup_id(cgroup).0
            );
        }
        note_change(cgroup, &config!(cpu));
    }
    if belongs(cgroup, &config!(memory)) {
        let _ = plimsoll_mem.remove(cgroup_id(cgroup));
    }
    0
}

#[inline(always)]
fn belongs(cgroup: Object, roots: &Roots) -> bool {
    let root = cgroup.follow(config!(offsets.cgroup_root));
    u64::from(root.read::<u32>(config!(offsets.root_hierarchy))) == roots.hierarchy
}

#[inline(always)]
fn note_change(cgroup: Object, roots: &Roots) -> Class {
    let class = locate(cgroup, roots).class;
    if class != Class::Outside
        && let Some(node) = maps::node()
    {
        add(&mut node.tree_changes, 1);
    }
    class
}
