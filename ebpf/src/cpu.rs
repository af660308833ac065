//! CPU runtime and run-queue delay.
//!
//! `sched_stat_runtime` carries the very amounts that the kernel charges to cgroups, on ticks as
//! well as on switches. Most events only add to this CPU's own counters; shared maps are touched
//! once every few milliseconds of runtime.

use aya_ebpf::{
    macros::{btf_tracepoint, map},
    maps::{Array, PerCpuArray},
    programs::BtfTracePointContext,
};
use plimsoll_common::{CpuRecord, Reading};

use crate::{
    kernel::{Class, Object, Place, config, locate, now_ns},
    maps::{self, add, plimsoll_band, plimsoll_cpu, plimsoll_cpu_rb, value},
};

/// Runtime that a CPU holds back from the node's totals.
const NODE_BATCH_NS: u64 = 2_000_000;
/// Runtime that a CPU holds back from a pod's totals: under one tick at 250 Hz.
const POD_BATCH_NS: u64 = 3_500_000;
/// A pod that runs little is still reported this often.
const SEND_INTERVAL_NS: u64 = 100_000_000;
const SLOTS: usize = 512;
const TASKS: u32 = 16_384;

/// What one CPU has seen and not yet passed on.
#[repr(C)]
struct Pending {
    runtime_ns: u64,
    online_ns: u64,
    slots: [Slot; SLOTS],
}

/// One task group, found by its small recycled id and verified by its serial number.
#[repr(C)]
struct Slot {
    serial: u64,
    runtime_ns: u64,
    place: Place,
}

/// A task's own cumulative wait when it was last looked at.
#[derive(Clone, Copy)]
#[repr(C)]
struct Waited {
    pid: u32,
    count: u32,
    delay_ns: u64,
}

#[map]
static plimsoll_percpu: PerCpuArray<Pending> = PerCpuArray::with_max_entries(1, 0);
#[map]
static plimsoll_waits: Array<Waited> = Array::with_max_entries(TASKS, 0);

#[btf_tracepoint(function = "sched_stat_runtime")]
fn plimsoll_run(context: BtfTracePointContext) -> i32 {
    // The task is not always the current one: a wake-up updates the other CPU's run queue.
    charge(Object(context.arg(0)), context.arg(1));
    0
}

#[inline(always)]
fn charge(task: Object, runtime_ns: u64) -> Option<()> {
    let (to_group, to_id) = (config!(offsets.task_group), config!(offsets.css_id));
    let to_serial = config!(offsets.css_serial);
    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let (group, id, serial) = unsafe {
        let group: Object = task.load(to_group);
        (group, group.load::<u32>(to_id), group.load::<u64>(to_serial))
    };
    // The run queue's lock is held with interrupts off, so nothing else touches this.
    let pending = value(plimsoll_percpu.get_ptr_mut(0))?;
    let slot = &mut pending.slots[id as usize % SLOTS];
    if slot.serial != serial {
        reassign(slot, group, serial);
    }
    match slot.place.class {
        Class::Outside => return None,
        Class::Online => pending.online_ns += runtime_ns,
        Class::BestEffort => {}
    }
    slot.runtime_ns += runtime_ns;
    pending.runtime_ns += runtime_ns;

    if pending.runtime_ns >= NODE_BATCH_NS {
        let now = now_ns();
        if slot.runtime_ns >= POD_BATCH_NS {
            flush_pod(slot, task, now);
        }
        flush_node(pending, now);
    } else if slot.runtime_ns >= 2 * POD_BATCH_NS {
        // A pod in step with a neighbour could miss every one of the flushes above.
        flush_pod(slot, task, now_ns());
    }
    None
}

#[inline(always)]
fn reassign(slot: &mut Slot, group: Object, serial: u64) {
    if slot.runtime_ns != 0
        && let Some(previous) = value(plimsoll_cpu.get_ptr_mut(slot.place.pod))
    {
        add(&mut previous.record.runtime_ns, slot.runtime_ns);
    }
    let place = locate(group, &config!(cpu));
    if place.class != Class::Outside {
        maps::track(&plimsoll_cpu, place.pod);
    }
    *slot = Slot { serial, runtime_ns: 0, place };
}

#[inline(always)]
fn flush_pod(slot: &mut Slot, task: Object, now: u64) {
    let runtime_ns = core::mem::take(&mut slot.runtime_ns);
    let Some(pod) = value(plimsoll_cpu.get_ptr_mut(slot.place.pod)) else {
        // The map was full. Forgetting the slot makes the next event try again.
        slot.serial = 0;
        return;
    };
    add(&mut pod.record.runtime_ns, runtime_ns);
    add_waits(&mut pod.record, task);

    let record = CpuRecord { cgroup: slot.place.pod, ..pod.record };
    let due = record.runtime_ns.wrapping_sub(pod.sent.runtime_ns) >= config!(send_quantum_ns)
        || now.wrapping_sub(pod.sent.at_ns) >= SEND_INTERVAL_NS;
    if due && maps::send(&plimsoll_cpu_rb, &record) {
        pod.sent = Reading { at_ns: now, runtime_ns: record.runtime_ns };
    }
}

/// The kernel keeps each task's total wait, so an occasional look catches every wait since the
/// last one, with no hook on wake-ups or switches.
#[inline(always)]
fn add_waits(record: &mut CpuRecord, task: Object) -> Option<()> {
    let (to_delay, to_count) = (config!(offsets.task_run_delay), config!(offsets.task_run_count));
    let to_pid = config!(offsets.task_pid);
    if to_delay == 0 {
        return None;
    }
    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let now = unsafe {
        let count = task.load::<u64>(to_count) as u32;
        Waited { pid: task.load(to_pid), count, delay_ns: task.load(to_delay) }
    };
    let before = core::mem::replace(value(plimsoll_waits.get_ptr_mut(now.pid % TASKS))?, now);
    if before.pid == now.pid && before.count < now.count && before.delay_ns <= now.delay_ns {
        add(&mut record.delay_ns, now.delay_ns - before.delay_ns);
        add(&mut record.waits, (now.count - before.count).into());
    }
    None
}

/// Best-effort runtime comes here too: it is what notices that online demand has stopped.
#[inline(always)]
fn flush_node(pending: &mut Pending, now: u64) -> Option<()> {
    let node = maps::node()?;
    add(&mut node.online_ns, pending.online_ns);
    add(&mut node.best_effort_ns, pending.runtime_ns - pending.online_ns);
    (pending.runtime_ns, pending.online_ns) = (0, 0);

    let reading = Reading { at_ns: now, runtime_ns: node.online_ns };
    maps::alert(node.watch.observe(plimsoll_band.get(0)?, reading)?.into());
    None
}
