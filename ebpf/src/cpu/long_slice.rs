//! Reports the best-effort threads that run without the long time slice.
//!
//! The agent gives those threads the policy `SCHED_BATCH` together with the slice, and children
//! inherit both. So a thread that still has `SCHED_NORMAL` is one that the agent has not seen.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use plimsoll_common::CgroupId;

use crate::{globals::config, kernel::KernelPtr, map_value::atomic_add, maps};

const SCHED_NORMAL: u32 = 0;
/// A thread that finds the map full is reported when it next runs after the agent has emptied it.
const MAX_REPORTED_THREADS: u32 = 1024;

/// Whether the agent wants reports, in a single entry.
#[map]
static plimsoll_slicing: Array<u32> = Array::with_max_entries(1, 0);

/// The pod of each reported thread, by thread ID. The agent removes the entries that it has read.
/// Unlike a ring buffer, a map holds a busy thread only once.
#[map]
static plimsoll_unsliced: HashMap<u32, CgroupId> =
    HashMap::with_max_entries(MAX_REPORTED_THREADS, 0);

/// Reports a task of a best-effort pod, if it has the default scheduling policy.
#[inline(always)]
pub(super) fn report_if_lacking(task: KernelPtr, pod: CgroupId) {
    // SAFETY: `task` is the tracepoint's argument, and the offset comes from BTF.
    let policy: u32 = unsafe { task.load(config!(offsets.task_policy)) };
    if policy != SCHED_NORMAL {
        return;
    }
    let is_wanted = plimsoll_slicing.get(0).is_some_and(|flag| *flag != 0);
    if !is_wanted {
        return;
    }

    // SAFETY: likewise.
    let thread_id: u32 = unsafe { task.load(config!(offsets.task_pid)) };

    // A lookup takes no lock, and an insertion does.
    if plimsoll_unsliced.get_ptr(thread_id).is_some() {
        return;
    }

    // The count rises after the insertion, so an agent that sees it rise will find the thread.
    let inserted = plimsoll_unsliced.insert(thread_id, pod, BPF_NOEXIST.into());
    if inserted.is_ok()
        && let Some(node) = maps::node_totals()
    {
        atomic_add(&mut node.unsliced_reports, 1);
    }
}
