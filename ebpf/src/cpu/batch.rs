//! Per-CPU batching of pods' runtime, which keeps most scheduler events away from shared maps.
//!
//! Each CPU has a direct-mapped cache with a [`GroupSlot`] for each task group that it has recently
//! run. A task group (`struct task_group`) is the scheduler's side of a CPU cgroup, on cgroup v1
//! and v2 alike. The slot remembers the group's pod, and holds runtime until there is enough
//! to add to the pod's totals. Those therefore lag by a few milliseconds on each CPU, but lose
//! nothing.
//!
//! The rare paths are separate functions that are never inlined, which keeps the common path within
//! a few cache lines.

use core::mem;

use aya_ebpf::{helpers::generated::bpf_jiffies64, macros::map, maps::PerCpuArray};
use plimsoll_common::{CgroupId, CpuRecord};

use super::{
    long_slice, node_runtime,
    pod_totals::{self, POD_BATCH_NS},
    waits::{self, Waits},
};
use crate::{
    globals::config,
    kernel::{KernelPtr, now_ns},
    kubepods::{Class, locate},
    map_value::{atomic_add, borrow_value},
    maps::{self, plimsoll_cpu},
};

const SLOT_COUNT: u32 = 512;

/// A slot that has not been flushed for this many ticks is flushed at its next event, however
/// little it holds. Otherwise many quiet groups on many CPUs would together hold back core-seconds.
const STALE_JIFFIES: u32 = 4;

/// A single report of more runtime than this is *late*: most of it was used long ago, as on a
/// `nohz_full` CPU. The threshold is four ticks at 100 Hz.
const LATE_REPORT_NS: u64 = 40_000_000;

/// The runtime and the waits of one task group that one CPU has not yet passed on. Two slots fill a
/// cache line.
#[repr(C)]
struct GroupSlot {
    pod: CgroupId,
    /// The low half of the `css.serial_nr` of the group that owns the slot, or zero if none does. The
    /// slot is found by `css.id`, which is small but is reused, so this number confirms the match.
    serial_nr: u32,
    /// Runtime that is not yet in the pod's totals.
    pending_runtime_ns: u32,
    /// The low half of `jiffies` at the last flush.
    flushed_at_jiffies: u32,
    /// Run queue delay that is not yet in the pod's totals, and the number of waits that it took.
    pending_delay_ns: u32,
    pending_waits: u16,
    class: Class,
}

impl GroupSlot {
    #[inline(always)]
    fn move_pending_to(&mut self, record: &mut CpuRecord) {
        let runtime_ns = mem::take(&mut self.pending_runtime_ns);
        atomic_add(&mut record.runtime_ns, runtime_ns.into());

        let delay_ns = mem::take(&mut self.pending_delay_ns);
        atomic_add(&mut record.delay_ns, delay_ns.into());

        let waits = mem::take(&mut self.pending_waits);
        atomic_add(&mut record.waits, waits.into());
    }
}

/// Each CPU's slots, in a single entry.
#[map]
static plimsoll_percpu: PerCpuArray<[GroupSlot; SLOT_COUNT as usize]> =
    PerCpuArray::with_max_entries(1, 0);

/// Adds runtime to the node's totals and to the slot of the task's group, and flushes the slot if
/// that is due.
#[inline(never)]
pub(super) fn charge(task: KernelPtr, runtime_ns: u64) {
    let group_offset = config!(offsets.task_group);
    let id_offset = config!(offsets.css_id);
    let serial_offset = config!(offsets.css_serial_nr);

    // SAFETY: `task` is the tracepoint's argument, and the offset comes from BTF.
    let group: KernelPtr = unsafe { task.load(group_offset) };
    // SAFETY: `group` was loaded from that argument, and begins with its `cgroup_subsys_state`.
    let css_id: u32 = unsafe { group.load(id_offset) };
    // SAFETY: likewise.
    let serial_nr = unsafe { group.load::<u64>(serial_offset) } as u32;

    // The run queue's lock is held with interrupts off, so nothing else touches this CPU's slots.
    let Some(slots) = borrow_value(plimsoll_percpu.get_ptr_mut(0)) else {
        return;
    };
    let slot = &mut slots[(css_id % SLOT_COUNT) as usize];
    if slot.serial_nr != serial_nr {
        reassign(slot, group, serial_nr);
    }

    if slot.class == Class::Outside {
        return;
    }
    if slot.class == Class::BestEffort {
        long_slice::report_if_lacking(task, slot.pod);
    }
    if let Some(waits) = waits::since_last_sample(task) {
        add_waits(slot, waits);
    }

    if runtime_ns > LATE_REPORT_NS && slot.class == Class::Online {
        node_runtime::add_late_runtime(runtime_ns);
    } else {
        node_runtime::add_runtime(slot.class, runtime_ns);
    }

    // SAFETY: the helper takes no arguments. The verifier turns the call into a single load.
    let jiffies = unsafe { bpf_jiffies64() } as u32;
    let is_stale = jiffies.wrapping_sub(slot.flushed_at_jiffies) >= STALE_JIFFIES;
    let pending_ns = u64::from(slot.pending_runtime_ns) + runtime_ns;

    if pending_ns >= POD_BATCH_NS || is_stale {
        slot.flushed_at_jiffies = jiffies;
        flush(slot, runtime_ns);
    } else {
        slot.pending_runtime_ns = pending_ns as u32;
    }
}

/// Adds waits to the slot. A long wait, and whatever the slot cannot hold, goes straight to the pod.
#[inline(always)]
fn add_waits(slot: &mut GroupSlot, waits: Waits) {
    let delay_ns = u64::from(slot.pending_delay_ns) + waits.delay_ns;
    let count = u64::from(slot.pending_waits) + waits.count;
    let is_long = waits.include_long_wait();

    if !is_long && delay_ns <= u32::MAX.into() && count <= u16::MAX.into() {
        slot.pending_delay_ns = delay_ns as u32;
        slot.pending_waits = count as u16;
    } else if let Some(totals) = borrow_value(plimsoll_cpu.get_ptr_mut(slot.pod)) {
        atomic_add(&mut totals.record.delay_ns, waits.delay_ns);
        atomic_add(&mut totals.record.waits, waits.count);
        atomic_add(&mut totals.record.long_waits, is_long.into());
    }
}

/// Gives a slot to another task group, after passing on what it held for the previous one.
#[inline(never)]
fn reassign(slot: &mut GroupSlot, group: KernelPtr, serial_nr: u32) {
    if slot.class != Class::Outside
        && let Some(previous_pod) = borrow_value(plimsoll_cpu.get_ptr_mut(slot.pod))
    {
        slot.move_pending_to(&mut previous_pod.record);
    }

    let position = locate(group, &config!(cpu));
    if position.class != Class::Outside {
        maps::ensure_entry(&plimsoll_cpu, position.pod);
    }

    *slot = GroupSlot {
        serial_nr,
        pod: position.pod,
        pending_runtime_ns: 0,
        flushed_at_jiffies: 0,
        pending_delay_ns: 0,
        pending_waits: 0,
        class: position.class,
    };
}

/// Adds what the slot holds, and the runtime of the present event, to the pod's totals.
#[inline(never)]
fn flush(slot: &mut GroupSlot, runtime_ns: u64) {
    let Some(totals) = borrow_value(plimsoll_cpu.get_ptr_mut(slot.pod)) else {
        // The map was full when the slot was assigned. Free the slot, so that the group's next
        // event tries again to create the entry.
        slot.serial_nr = 0;
        return;
    };

    atomic_add(&mut totals.record.runtime_ns, runtime_ns);
    slot.move_pending_to(&mut totals.record);
    pod_totals::send_if_due(totals, slot.pod, now_ns());
}
