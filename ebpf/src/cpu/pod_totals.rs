//! A pod's run queue delay, and the sending of its CPU totals to the agent.
//!
//! Both happen whenever a CPU flushes a batch of the pod's runtime. The run queue delay is the time
//! that tasks spend runnable but not running. The kernel already adds it up for each task, in
//! `task_struct.sched_info`. An occasional sample of that total therefore catches every wait since
//! the previous sample, with no hook on wake-ups or context switches. Only the waits before a
//! task's first sample are missed.

use core::mem;

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::LruHashMap};
use plimsoll_common::{CgroupId, CpuRecord, RuntimeSample, Tracked};

use crate::{
    globals::config,
    kernel::KernelPtr,
    map_value::{atomic_add, borrow_value},
    maps::{self, plimsoll_cpu_rb},
};

/// The runtime that a CPU collects before it updates a pod's totals: less than a tick at 250 Hz.
pub(super) const POD_BATCH_NS: u64 = 3_000_000;

/// How often the record of a pod with at least one batch of unsent runtime is sent.
const SEND_INTERVAL_NS: u64 = 100_000_000;
/// How often the record of a pod with less than that is sent.
const QUIET_SEND_INTERVAL_NS: u64 = 1_000_000_000;

/// A sample of one task's cumulative `sched_info`.
#[derive(Clone, Copy)]
#[repr(C)]
struct SchedInfoSample {
    /// The task's thread ID. This repeats the key, because an LRU map can give an evicted entry to
    /// another task while a CPU is still writing to it.
    pid: u32,
    /// The low half of `pcount`: how many times the task has been given a CPU.
    pcount: u32,
    /// The task's `run_delay`: how long it has waited for a CPU.
    run_delay_ns: u64,
}

/// The previous sample of each task. The key is the thread ID, so the lock of a task's run queue
/// also guards its entry. The loader sets the size.
#[map]
static plimsoll_waits: LruHashMap<u32, SchedInfoSample> = LruHashMap::with_max_entries(1, 0);

/// Adds to a pod's totals what one of its tasks has waited since the task's previous sample.
#[inline(always)]
pub(super) fn add_run_delay(record: &mut CpuRecord, task: KernelPtr) {
    let run_delay_offset = config!(offsets.task_run_delay);
    let pcount_offset = config!(offsets.task_pcount);
    let pid_offset = config!(offsets.task_pid);

    let kernel_has_sched_info = run_delay_offset != 0;
    if !kernel_has_sched_info {
        return;
    }

    // SAFETY: `task` is the tracepoint's argument, and the offsets come from BTF.
    let current = unsafe {
        SchedInfoSample {
            pcount: task.load::<u64>(pcount_offset) as u32,
            pid: task.load(pid_offset),
            run_delay_ns: task.load(run_delay_offset),
        }
    };

    let Some(stored) = borrow_value(plimsoll_waits.get_ptr_mut(current.pid)) else {
        // An LRU map evicts an entry when it is full. If the insertion fails nonetheless, only the
        // waits until the next sample are lost.
        let _ = plimsoll_waits.insert(current.pid, current, BPF_NOEXIST.into());
        return;
    };
    let previous = mem::replace(stored, current);

    // Count nothing unless the previous sample is this task's, and the task has waited since then.
    if previous.pid == current.pid
        && previous.pcount < current.pcount
        && previous.run_delay_ns <= current.run_delay_ns
    {
        let delay_ns = current.run_delay_ns - previous.run_delay_ns;
        atomic_add(&mut record.delay_ns, delay_ns);

        let waits = current.pcount - previous.pcount;
        atomic_add(&mut record.waits, waits.into());
    }
}

/// Sends a copy of a pod's totals to the agent, if enough runtime or time has gone unreported.
#[inline(always)]
pub(super) fn send_if_due(totals: &mut Tracked<CpuRecord>, pod: CgroupId, now_ns: u64) {
    let record = CpuRecord {
        cgroup: pod,
        ..totals.record
    };

    let unsent_ns = record.runtime_ns.wrapping_sub(totals.last_sent.runtime_ns);
    let interval_ns = if unsent_ns < POD_BATCH_NS {
        QUIET_SEND_INTERVAL_NS
    } else {
        SEND_INTERVAL_NS
    };
    let is_due = unsent_ns >= config!(send_quantum_ns)
        || now_ns.wrapping_sub(totals.last_sent.at_ns) >= interval_ns;
    if !is_due {
        return;
    }

    // A record that finds the ring buffer full stays due, so the next flush tries again.
    if maps::send_record(&plimsoll_cpu_rb, &record) {
        totals.last_sent = RuntimeSample {
            at_ns: now_ns,
            runtime_ns: record.runtime_ns,
        };
    }
}
