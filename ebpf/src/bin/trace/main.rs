//! The eBPF programs behind `plimsoll why`: the object `trace.bpf.o`.
//!
//! They find out what one pod's tasks wait for while they are runnable but not running. That takes
//! hooks on every wake-up and context switch, so the agent loads them only for the length of a
//! trace.
//!
//! The programs in this file see the pod's tasks begin and end their waits, and [`run_queue`] adds
//! up the waiting on each CPU. At a context switch, the waiting since the previous switch is blamed
//! on the task that leaves the CPU, except for any part during which a CPU limit had throttled the
//! pod. [`blame`] keeps the totals, which the agent reads at the end.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "the BPF target offers atomic addition only as an intrinsic"
)]
#![expect(
    unsafe_code,
    reason = "kernel memory and map values are reached by raw pointers"
)]
#![allow(non_upper_case_globals, reason = "a map's name is what bpftool shows")]

mod blame;
mod run_queue;
mod traced_pod;

// The following modules are shared with the agent's main object.
#[path = "../../globals.rs"]
mod globals;
#[path = "../../kernel.rs"]
mod kernel;
#[path = "../../kubepods.rs"]
mod kubepods;
#[path = "../../license.rs"]
mod license;
#[path = "../../map_value.rs"]
mod map_value;

use core::mem;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use crate::{
    kernel::{KernelPtr, current_cpu},
    run_queue::{RunQueue, begin_wait, end_wait},
    traced_pod::{is_traced, trace_config},
};

/// The value of `task_struct.__state` for a runnable task.
const TASK_RUNNING: u32 = 0;

/// Handles `sched_switch(bool preempt, struct task_struct *prev, struct task_struct *next, ...)`.
#[btf_tracepoint(function = "sched_switch")]
fn plimsoll_switch(context: BtfTracePointContext) -> i32 {
    let was_preempted = context.arg::<u64>(0) != 0;
    let prev = KernelPtr(context.arg(1));
    let next = KernelPtr(context.arg(2));

    on_switch(was_preempted, prev, next);
    0
}

/// Handles `sched_wakeup(struct task_struct *p)`.
#[btf_tracepoint(function = "sched_wakeup")]
fn plimsoll_wakeup(context: BtfTracePointContext) -> i32 {
    on_wakeup(KernelPtr(context.arg(0)));
    0
}

/// Handles `sched_wakeup_new(struct task_struct *p)`, the first wake-up after a fork.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn plimsoll_forked(context: BtfTracePointContext) -> i32 {
    on_wakeup(KernelPtr(context.arg(0)));
    0
}

/// Handles `sched_migrate_task(struct task_struct *p, int dest_cpu)`. A task that was waiting goes
/// on waiting, but for another CPU.
#[btf_tracepoint(function = "sched_migrate_task")]
fn plimsoll_moved(context: BtfTracePointContext) -> i32 {
    let task = KernelPtr(context.arg(0));
    if !is_traced(task) {
        return 0;
    }

    let was_waiting = end_wait(task);
    if was_waiting {
        let dest_cpu: u32 = context.arg(1);
        begin_wait(task, dest_cpu);
    }
    0
}

#[inline(always)]
fn on_switch(was_preempted: bool, prev: KernelPtr, next: KernelPtr) {
    let cpu = current_cpu();
    let Some(queue) = RunQueue::of(cpu) else {
        return;
    };

    // Blame `prev` for the waiting that took place while it ran.
    let has_waiters = queue.waiters != 0;
    if has_waiters {
        queue.account_waiting();
    }
    if queue.unblamed_ns != 0 {
        let cause = blame::cause_for(prev);
        blame::add(&cause, mem::take(&mut queue.unblamed_ns));
    }

    // If `next` is one of the waiters, its wait is over, and the pod is evidently not throttled.
    if has_waiters || is_traced(next) {
        let was_waiting = end_wait(next);
        if was_waiting {
            queue.throttled_until_ns = 0;
        }
    }

    if is_traced(prev) {
        // A task that is preempted while it prepares to sleep stays on the run queue, whatever its
        // state says.
        if was_preempted || is_runnable(prev) {
            begin_wait(prev, cpu);
        } else if queue.waiters != 0 {
            queue.detect_throttling(prev);
        }
    }
}

#[inline(always)]
fn on_wakeup(task: KernelPtr) {
    // A task can be woken before it has left its CPU, and then does not wait.
    if is_traced(task) && !is_on_cpu(task) {
        let cpu: u32 = task.probe_read(trace_config!(offsets.task_cpu));
        begin_wait(task, cpu);
    }
}

#[inline(always)]
fn is_runnable(task: KernelPtr) -> bool {
    task.probe_read::<u32>(trace_config!(offsets.task_state)) == TASK_RUNNING
}

#[inline(always)]
fn is_on_cpu(task: KernelPtr) -> bool {
    task.probe_read::<u8>(trace_config!(offsets.task_on_cpu)) != 0
}
