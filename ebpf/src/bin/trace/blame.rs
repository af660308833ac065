//! The result of a trace: how long the traced pod's tasks have waited for a CPU, by cause.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use plimsoll_common::WaitCause;

use crate::{
    globals::config,
    kernel::{KernelPtr, task_pid},
    kubepods::{Class, locate},
    map_value::{atomic_add, borrow_value},
    traced_pod::trace_config,
};

const MAX_CAUSES: u32 = 4096;

/// The pid of every CPU's idle task.
const IDLE_PID: u32 = 0;

/// The nanoseconds of waiting for each cause. The agent reads this map when the trace ends.
#[map]
static plimsoll_blame: HashMap<WaitCause, u64> = HashMap::with_max_entries(MAX_CAUSES, 0);

/// Returns the cause to blame for waiting that took place while `task` was on the CPU.
#[inline(always)]
pub(crate) fn cause_for(task: KernelPtr) -> WaitCause {
    if task_pid(task) == IDLE_PID {
        return WaitCause::of(WaitCause::IDLE);
    }

    let task_group = task.follow(config!(offsets.task_group));
    let position = locate(task_group, &config!(cpu));

    if position.class == Class::Outside {
        // Use the name of the main thread, which stands for the whole process.
        let group_leader = task.follow(trace_config!(offsets.task_group_leader));
        WaitCause {
            name: group_leader.probe_read(trace_config!(offsets.task_comm)),
            ..WaitCause::of(WaitCause::HOST)
        }
    } else {
        WaitCause {
            pod: position.pod,
            ..WaitCause::of(WaitCause::POD)
        }
    }
}

/// Adds waiting time to the total of its cause.
#[inline(never)]
pub(crate) fn add(cause: &WaitCause, wait_ns: u64) {
    if plimsoll_blame.get_ptr(cause).is_none() {
        // The insertion fails harmlessly if another CPU gets there first.
        let _ = plimsoll_blame.insert(cause, 0, BPF_NOEXIST.into());
    }

    if let Some(total_ns) = borrow_value(plimsoll_blame.get_ptr_mut(cause)) {
        atomic_add(total_ns, wait_ns);
    }
}
