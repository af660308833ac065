//! Charges each wait of one pod's tasks to what held the CPU. It is loaded only while someone asks.
//!
//! Each CPU counts the pod's tasks that wait for it. At a switch, the waiting since the last one
//! goes to the task that leaves, but for any part in which a CPU limit had stopped the pod.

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

mod atomic;
mod kernel;
mod license;

use core::mem::{replace, take};

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_smp_processor_id,
    macros::{btf_tracepoint, map},
    maps::{Array, HashMap},
    programs::BtfTracePointContext,
};
use plimsoll_common::{CgroupId, Holder, Traced};

use crate::{
    atomic::{add, value},
    kernel::{Class, Object, Place, cgroup_id, config, locate, now_ns},
};

/// How far below its pod a task's cgroup may be, with room for the levels above the pod.
const DEPTH: usize = 10;
const MAX_WAITERS: u32 = 8192;
const TASK_RUNNING: u32 = 0;

#[unsafe(no_mangle)]
// SAFETY: `Traced` is plain integers. The loader overwrites it.
static PLIMSOLL_TRACED: Traced = unsafe { core::mem::zeroed() };

macro_rules! traced {
    ($($field:ident).+) => {{
        let field = &raw const PLIMSOLL_TRACED.$($field).+;
        // SAFETY: it points into a static. Volatile keeps the compiler from assuming zero.
        unsafe { field.read_volatile() }
    }};
}

/// The pod's waits for one CPU, in a cache line. The run queue's lock guards it, except against a
/// task that arrives from another CPU: that can charge one interval twice.
#[repr(C)]
struct Queue {
    waiting: u64,
    since: u64,
    /// What the running task will be charged.
    owed_ns: u64,
    /// The end of the period in which a limit stopped the pod, that task group, and whose limit.
    stopped_until: u64,
    stopped_group: usize,
    stopped_by: u64,
    padding: [u64; 2],
}

/// The loader gives it an entry for each CPU.
#[map]
static plimsoll_queues: Array<Queue> = Array::with_max_entries(1, 0);
/// The CPU that each waiting task waits for.
#[map]
static plimsoll_queued: HashMap<u32, u32> = HashMap::with_max_entries(MAX_WAITERS, 0);
#[map]
static plimsoll_blame: HashMap<Holder, u64> = HashMap::with_max_entries(4096, 0);

#[btf_tracepoint(function = "sched_switch")]
fn plimsoll_switch(context: BtfTracePointContext) -> i32 {
    let was_preempted = context.arg::<u64>(0) != 0;
    switch(
        was_preempted,
        Object(context.arg(1)),
        Object(context.arg(2)),
    );
    0
}

#[btf_tracepoint(function = "sched_wakeup")]
fn plimsoll_wakeup(context: BtfTracePointContext) -> i32 {
    wake(Object(context.arg(0)));
    0
}

#[btf_tracepoint(function = "sched_wakeup_new")]
fn plimsoll_forked(context: BtfTracePointContext) -> i32 {
    wake(Object(context.arg(0)));
    0
}

#[btf_tracepoint(function = "sched_migrate_task")]
fn plimsoll_moved(context: BtfTracePointContext) -> i32 {
    let task = Object(context.arg(0));
    if is_traced(task) && leave(task).is_some() {
        join(task, context.arg(1));
    }
    0
}

#[inline(always)]
fn switch(was_preempted: bool, previous: Object, next: Object) -> Option<()> {
    // SAFETY: the helper takes no arguments.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let queue = value(plimsoll_queues.get_ptr_mut(cpu))?;
    let is_awaited = queue.waiting != 0;
    if is_awaited {
        settle(queue);
    }
    if queue.owed_ns != 0 {
        charge(&holder(previous), take(&mut queue.owed_ns));
    }
    if (is_awaited || is_traced(next)) && leave(next).is_some() {
        queue.stopped_until = 0;
    }
    if is_traced(previous) {
        // A task that is preempted while it prepares to sleep stays on the run queue.
        if was_preempted || previous.read::<u32>(traced!(offsets.task_state)) == TASK_RUNNING {
            join(previous, cpu);
        } else if queue.waiting != 0 {
            note_limit(queue, previous);
        }
    }
    None
}

#[inline(always)]
fn wake(task: Object) {
    // A task can be woken before it has left its CPU.
    if is_traced(task) && task.read::<u8>(traced!(offsets.task_on_cpu)) == 0 {
        join(task, task.read(traced!(offsets.task_cpu)));
    }
}

/// This runs at every event of the machine, so it uses direct loads alone.
#[inline(always)]
fn is_traced(task: Object) -> bool {
    let (to_group, to_parent) = (config!(offsets.task_group), config!(offsets.css_parent));
    let (to_cgroup, to_node) = (config!(offsets.css_cgroup), config!(offsets.cgroup_node));
    let (to_id, pod) = (config!(offsets.node_id), traced!(pod));
    // SAFETY: `task` is a tracepoint's argument, and the offsets come from BTF.
    unsafe {
        let mut css: Object = task.load(to_group);
        for _ in 0..DEPTH {
            let parent: Object = css.load(to_parent);
            if parent.0.is_null() {
                break;
            }
            let node: Object = css.load::<Object>(to_cgroup).load(to_node);
            if node.load::<CgroupId>(to_id) == pod {
                return true;
            }
            css = parent;
        }
    }
    false
}

#[inline(always)]
fn pid_of(task: Object) -> u32 {
    task.read(config!(offsets.task_pid))
}

#[inline(always)]
fn join(task: Object, cpu: u32) -> Option<()> {
    let queue = value(plimsoll_queues.get_ptr_mut(cpu))?;
    plimsoll_queued
        .insert(pid_of(task), cpu, BPF_NOEXIST.into())
        .ok()?;
    settle(queue);
    add(&mut queue.waiting, 1);
    note_limit(queue, task);
    None
}

/// Absent if the task was not known to wait.
#[inline(always)]
fn leave(task: Object) -> Option<()> {
    let pid = pid_of(task);
    let queue = value(plimsoll_queues.get_ptr_mut(*value(plimsoll_queued.get_ptr_mut(pid))?))?;
    plimsoll_queued.remove(pid).ok()?;
    settle(queue);
    add(&mut queue.waiting, u64::MAX);
    Some(())
}

/// Books the waiting up to now.
#[inline(never)]
fn settle(queue: &mut Queue) {
    let (now, waiting) = (now_ns(), queue.waiting);
    let since = replace(&mut queue.since, now);
    if waiting == 0 || waiting > MAX_WAITERS.into() || now <= since {
        return;
    }
    // A group that overran its limit by much is stopped for several periods.
    if since < queue.stopped_until && queue.stopped_until < now {
        queue.stopped_until = queue
            .stopped_until
            .max(stopped_until(Object(queue.stopped_group as _)));
    }
    let stopped = queue.stopped_until.min(now).saturating_sub(since);
    if stopped != 0 {
        charge(&Holder::of(queue.stopped_by), stopped * waiting);
    }
    queue.owed_ns += (now - since - stopped) * waiting;
}

/// The end of the group's period if its limit has stopped it, and else zero.
#[inline(always)]
fn stopped_until(group: Object) -> u64 {
    let list = traced!(offsets.group_throttled);
    let is_empty = group.follow(list).0 == group.0.wrapping_add(list as usize);
    if is_empty {
        0
    } else {
        group.read(traced!(offsets.group_period_end))
    }
}

/// A pod and its container each have a period of their own, and the later end counts.
#[inline(never)]
fn note_limit(queue: &mut Queue, task: Object) {
    let (mut group, mut kind) = (task.follow(config!(offsets.task_group)), Holder::OWN_LIMIT);
    for _ in 0..DEPTH {
        let until = stopped_until(group);
        if until > queue.stopped_until {
            (queue.stopped_until, queue.stopped_group, queue.stopped_by) =
                (until, group.0 as _, kind);
        }
        if cgroup_id(group) == traced!(pod) {
            kind = Holder::CLASS_LIMIT;
        }
        group = group.follow(config!(offsets.css_parent));
        if group.0.is_null() {
            return;
        }
    }
}

#[inline(always)]
fn holder(task: Object) -> Holder {
    if pid_of(task) == 0 {
        return Holder::of(Holder::IDLE);
    }
    match locate(task.follow(config!(offsets.task_group)), &config!(cpu)) {
        Place {
            class: Class::Outside,
            ..
        } => {
            let leader = task.follow(traced!(offsets.task_leader));
            Holder {
                name: leader.read(traced!(offsets.task_name)),
                ..Holder::of(Holder::HOST)
            }
        }
        Place { pod, .. } => Holder {
            pod,
            ..Holder::of(Holder::POD)
        },
    }
}

#[inline(never)]
fn charge(holder: &Holder, nanos: u64) {
    if plimsoll_blame.get_ptr(holder).is_none() {
        // Another CPU may get there first.
        let _ = plimsoll_blame.insert(holder, 0, BPF_NOEXIST.into());
    }
    if let Some(total) = value(plimsoll_blame.get_ptr_mut(holder)) {
        add(total, nanos);
    }
}
