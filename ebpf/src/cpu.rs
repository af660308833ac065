//! CPU runtime and run-queue delay.
//!
//! `sched_stat_runtime` carries the very amounts that the kernel charges to cgroups, on ticks as
//! well as on switches. A short event seldom touches a map, most others only add to this CPU's own
//! counters, and shared maps are touched once every few milliseconds of runtime.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::generated::{bpf_get_smp_processor_id, bpf_jiffies64},
    macros::{btf_tracepoint, map},
    maps::{Array, LruHashMap, PerCpuArray},
    programs::BtfTracePointContext,
};
use plimsoll_common::{CgroupId, CpuRecord, Reading, Runtimes, Shard};

use crate::{
    kernel::{Class, Object, Place, config, locate, now_ns},
    maps::{self, add, plimsoll_band, plimsoll_cpu, plimsoll_cpu_rb, value},
};

/// Runtime is counted in whole grains, so a task's count is never a grain from the truth.
const GRAIN_NS: u32 = 1 << 18;
/// Runtime that a CPU holds back from the node's totals, for each task group.
const NODE_BATCH_NS: u64 = 1_500_000;
/// Runtime that a CPU holds back from a pod's totals: under one tick at 250 Hz.
const POD_BATCH_NS: u32 = 3_000_000;
/// A group whose last flush on a CPU is this many ticks old is flushed at its next event, whatever
/// it holds. Otherwise many quiet groups on many CPUs would hold back core-seconds between them.
const STALE_TICKS: u32 = 4;
/// A single report longer than this is late. It is four ticks at 100 Hz.
const LATE_REPORT_NS: u64 = 40_000_000;
/// A pod with a batch of unsent runtime is reported this often, and one with less each second.
const SEND_INTERVAL_NS: u64 = 100_000_000;
const QUIET_SEND_INTERVAL_NS: u64 = 1_000_000_000;
const SLOTS: u32 = 512;

/// What one CPU has seen of one task group and not yet passed on. It is found by the group's
/// small recycled id, verified by its serial number, and lies within one cache line.
#[repr(C)]
struct Slot {
    serial: u64,
    pod: CgroupId,
    for_node_ns: u32,
    for_pod_ns: u32,
    /// The low half of `jiffies` at the last flush.
    flushed_at: u32,
    class: Class,
}

/// A task's own cumulative wait when it was last looked at.
#[derive(Clone, Copy)]
#[repr(C)]
struct Waited {
    /// The map can give an evicted entry to another task while a CPU still writes to it.
    pid: u32,
    count: u32,
    delay_ns: u64,
}

#[unsafe(no_mangle)]
static PLIMSOLL_CPUS: u32 = 0;
/// The offset of a task's own total runtime.
#[unsafe(no_mangle)]
static PLIMSOLL_TASK_RUNTIME: u32 = 0;

#[map]
static plimsoll_percpu: PerCpuArray<[Slot; SLOTS as usize]> = PerCpuArray::with_max_entries(1, 0);
#[map]
static plimsoll_totals: Array<Runtimes> = Array::with_max_entries(1, 0);
/// By thread id, so that a task's run queue lock guards its entry. The loader sets the size.
#[map]
static plimsoll_waits: LruHashMap<u32, Waited> = LruHashMap::with_max_entries(1, 0);

#[btf_tracepoint(function = "sched_stat_runtime")]
fn plimsoll_run(context: BtfTracePointContext) -> i32 {
    // The task is not always the current one: a wake-up updates the other CPU's run queue.
    let task = Object(context.arg(0));
    let whole_ns = whole_grains(task, context.arg(1));
    if whole_ns != 0 {
        charge(task, whole_ns);
    }
    0
}

/// The grains that this runtime completed. The task's own total holds the remainder, in a cache
/// line that the kernel has just written, where any map of ours would be cold.
#[inline(always)]
fn whole_grains(task: Object, runtime_ns: u64) -> u64 {
    let (to_total, to_pid) = (constant(&PLIMSOLL_TASK_RUNTIME), config!(offsets.task_pid));
    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let (total_ns, pid) = unsafe { (task.load::<u64>(to_total), task.load::<u32>(to_pid)) };
    // Each task starts at another point of a grain, or short-lived ones would all count too little.
    let start = pid.wrapping_mul(0x9e37_79b9) / (u32::MAX / GRAIN_NS + 1);
    let before = (total_ns.wrapping_sub(runtime_ns) as u32).wrapping_add(start) % GRAIN_NS;
    (u64::from(before) + runtime_ns) & !u64::from(GRAIN_NS - 1)
}

#[inline(never)]
fn charge(task: Object, runtime_ns: u64) -> bool {
    let (to_group, to_id) = (config!(offsets.task_group), config!(offsets.css_id));
    let to_serial = config!(offsets.css_serial);
    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let (group, id, serial) = unsafe {
        let group: Object = task.load(to_group);
        (
            group,
            group.load::<u32>(to_id),
            group.load::<u64>(to_serial),
        )
    };
    // The run queue's lock is held with interrupts off, so nothing else touches this.
    let Some(slots) = value(plimsoll_percpu.get_ptr_mut(0)) else {
        return false;
    };
    let slot = &mut slots[(id % SLOTS) as usize];
    if slot.serial != serial {
        reassign(slot, group, serial);
    }
    if runtime_ns > LATE_REPORT_NS && slot.class == Class::Online {
        return charge_late(slot, task, runtime_ns);
    }

    // SAFETY: the helper takes no arguments. The verifier turns it into one load.
    let jiffies = unsafe { bpf_jiffies64() } as u32;
    let is_stale = jiffies.wrapping_sub(slot.flushed_at) >= STALE_TICKS;
    let held_ns = u64::from(slot.for_node_ns) + runtime_ns;
    if held_ns >= NODE_BATCH_NS || is_stale {
        slot.for_node_ns = 0;
        slot.flushed_at = jiffies;
        flush(slot, task, held_ns, is_stale);
    } else {
        slot.for_node_ns = held_ns as u32;
    }
    true
}

// The rare paths are functions of their own, which keeps the common one to a few cache lines.
#[inline(never)]
fn reassign(slot: &mut Slot, group: Object, serial: u64) {
    if slot.class != Class::Outside {
        let held_ns = u64::from(slot.for_node_ns);
        flush_node(slot.class, held_ns, now_ns());
        if let Some(previous) = value(plimsoll_cpu.get_ptr_mut(slot.pod)) {
            add(
                &mut previous.record.runtime_ns,
                held_ns + u64::from(slot.for_pod_ns),
            );
        }
    }
    let Place { class, pod } = locate(group, &config!(cpu));
    if class != Class::Outside {
        maps::track(&plimsoll_cpu, pod);
    }
    *slot = Slot {
        serial,
        pod,
        for_node_ns: 0,
        for_pod_ns: 0,
        flushed_at: 0,
        class,
    };
}

/// Counts a late report for the node and the pod, and keeps it from the band.
#[inline(never)]
fn charge_late(slot: &mut Slot, task: Object, runtime_ns: u64) -> bool {
    let Some(totals) = value(plimsoll_totals.get_ptr_mut(0)) else {
        return false;
    };
    add(&mut own_shard(totals).online_late_ns, runtime_ns);
    flush_pod(slot, runtime_ns, task, now_ns());
    true
}

#[inline(never)]
fn flush(slot: &mut Slot, task: Object, runtime_ns: u64, is_stale: bool) {
    if slot.class == Class::Outside {
        return;
    }
    let now = now_ns();
    flush_node(slot.class, runtime_ns, now);
    let for_pod_ns = runtime_ns + u64::from(core::mem::take(&mut slot.for_pod_ns));
    if for_pod_ns >= POD_BATCH_NS.into() || is_stale {
        flush_pod(slot, for_pod_ns, task, now);
    } else {
        slot.for_pod_ns = for_pod_ns as u32;
    }
}

#[inline(always)]
fn flush_pod(slot: &mut Slot, runtime_ns: u64, task: Object, now: u64) {
    let Some(pod) = value(plimsoll_cpu.get_ptr_mut(slot.pod)) else {
        // The map was full. Forgetting the slot makes the next event try again.
        slot.serial = 0;
        return;
    };
    add(&mut pod.record.runtime_ns, runtime_ns);
    add_waits(&mut pod.record, task);

    let record = CpuRecord {
        cgroup: slot.pod,
        ..pod.record
    };
    let unsent_ns = record.runtime_ns.wrapping_sub(pod.sent.runtime_ns);
    let is_quiet = unsent_ns < POD_BATCH_NS.into();
    let interval_ns = if is_quiet {
        QUIET_SEND_INTERVAL_NS
    } else {
        SEND_INTERVAL_NS
    };
    let due =
        unsent_ns >= config!(send_quantum_ns) || now.wrapping_sub(pod.sent.at_ns) >= interval_ns;
    if due && maps::send(&plimsoll_cpu_rb, &record) {
        pod.sent = Reading {
            at_ns: now,
            runtime_ns: record.runtime_ns,
        };
    }
}

/// The kernel keeps each task's total wait, so an occasional look catches every wait since the
/// last one, with no hook on wake-ups or switches.
#[inline(always)]
fn add_waits(record: &mut CpuRecord, task: Object) -> Option<()> {
    let (to_delay, to_count) = (
        config!(offsets.task_run_delay),
        config!(offsets.task_run_count),
    );
    let to_pid = config!(offsets.task_pid);
    if to_delay == 0 {
        return None;
    }
    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let now = unsafe {
        let count = task.load::<u64>(to_count) as u32;
        Waited {
            pid: task.load(to_pid),
            count,
            delay_ns: task.load(to_delay),
        }
    };
    let Some(entry) = value(plimsoll_waits.get_ptr_mut(now.pid)) else {
        // An LRU map makes room, and a failure costs only the waits until the next look.
        let _ = plimsoll_waits.insert(now.pid, now, BPF_NOEXIST.into());
        return None;
    };
    let before = core::mem::replace(entry, now);
    if before.pid == now.pid && before.count < now.count && before.delay_ns <= now.delay_ns {
        add(&mut record.delay_ns, now.delay_ns - before.delay_ns);
        add(&mut record.waits, (now.count - before.count).into());
    }
    None
}

/// Best-effort runtime comes here too: it is what notices that online demand has stopped.
#[inline(never)]
fn flush_node(class: Class, runtime_ns: u64, now: u64) -> bool {
    let Some(totals) = value(plimsoll_totals.get_ptr_mut(0)) else {
        return false;
    };
    let own = own_shard(totals);
    add(
        if class == Class::Online {
            &mut own.online_ns
        } else {
            &mut own.best_effort_ns
        },
        runtime_ns,
    );
    look(totals, now).is_some()
}

#[inline(always)]
fn own_shard(totals: &mut Runtimes) -> &mut Shard {
    // SAFETY: the helper takes no arguments, and any program may call it.
    let cpu = unsafe { bpf_get_smp_processor_id() } as usize;
    &mut totals.shards[cpu % totals.shards.len()]
}

#[inline(always)]
fn constant(global: &u32) -> u32 {
    // SAFETY: it is a live value. Volatile keeps the compiler from assuming zero.
    unsafe { core::ptr::read_volatile(global) }
}

#[inline(always)]
fn look(totals: &mut Runtimes, now: u64) -> Option<()> {
    let (band, cpus) = (plimsoll_band.get(0)?, constant(&PLIMSOLL_CPUS));
    if band.high_millicores == 0
        || now.saturating_sub(totals.looked_at_ns) < Runtimes::look_interval_ns(cpus)
    {
        return None;
    }
    totals.looked_at_ns = now;
    let shards = totals.shards.iter().take(cpus as usize);
    let runtime_ns = shards.fold(0, |sum: u64, shard| sum.wrapping_add(shard.online_ns));
    maps::alert(
        maps::node()?
            .watch
            .observe(
                band,
                Reading {
                    at_ns: now,
                    runtime_ns,
                },
            )?
            .into(),
    );
    Some(())
}
