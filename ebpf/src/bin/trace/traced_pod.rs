//! The configuration of a trace, and the test of whether a task belongs to the pod being traced.

use plimsoll_common::{CgroupId, TraceConfig};

use crate::{globals::config, kernel::KernelPtr};

/// The most levels to walk up from a task's cgroup: those inside its pod, and those above the pod.
pub(crate) const MAX_CGROUP_DEPTH: usize = 10;

/// The pod to trace, and the offsets of kernel fields. The loader sets it.
#[unsafe(no_mangle)]
// SAFETY: `TraceConfig` consists only of integers, for which zero is valid.
pub(crate) static PLIMSOLL_TRACED: TraceConfig = unsafe { core::mem::zeroed() };

/// Reads one field of [`PLIMSOLL_TRACED`], as in `trace_config!(offsets.task_cpu)`.
macro_rules! trace_config {
    ($($field:ident).+) => {
        $crate::globals::read_global(&$crate::traced_pod::PLIMSOLL_TRACED.$($field).+)
    };
}
pub(crate) use trace_config;

/// Whether the task's CPU cgroup is the traced pod's, or is below it.
///
/// This runs at every wake-up and context switch on the machine, so it uses only direct loads, and
/// none of the slower calls to `bpf_probe_read_kernel`.
#[inline(always)]
pub(crate) fn is_traced(task: KernelPtr) -> bool {
    let group_offset = config!(offsets.task_group);
    let parent_offset = config!(offsets.css_parent);
    let cgroup_offset = config!(offsets.css_cgroup);
    let kn_offset = config!(offsets.cgroup_kn);
    let id_offset = config!(offsets.kernfs_node_id);
    let traced_pod = trace_config!(pod);

    // SAFETY: `task` is a tracepoint's argument, every other pointer is loaded from it, and the
    // offsets come from BTF.
    unsafe {
        // A `task_group` begins with its `cgroup_subsys_state`.
        let mut css: KernelPtr = task.load(group_offset);

        for _ in 0..MAX_CGROUP_DEPTH {
            let parent: KernelPtr = css.load(parent_offset);
            let is_root_cgroup = parent.0.is_null();
            if is_root_cgroup {
                break;
            }

            let cgroup: KernelPtr = css.load(cgroup_offset);
            let kernfs_node: KernelPtr = cgroup.load(kn_offset);
            let cgroup_id: CgroupId = kernfs_node.load(id_offset);
            if cgroup_id == traced_pod {
                return true;
            }

            css = parent;
        }
    }
    false
}
