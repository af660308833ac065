//! A task's waits for a CPU: the time that it spends runnable but not running.
//!
//! The kernel already adds that time up for each task, in `task_struct.sched_info`. A sample of the
//! total therefore catches every wait since the previous sample, with no hook on wake-ups or context
//! switches. Only the waits before a task's first sample are missed.
//!
//! A task is sampled with each grain of its runtime. So few waits lie between two samples that a long
//! one stands out.

use core::mem;

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, LruHashMap},
};

use crate::{globals::config, kernel::KernelPtr, map_value::borrow_value};

/// An ordinary wait is taken to last up to this fraction of a long one. Many of those between two
/// samples then do not add up to a long wait.
const ORDINARY_WAITS_PER_LONG_WAIT: u64 = 32;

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

/// The nanoseconds above which a wait is long, in a single entry. The agent writes this map.
#[map]
static plimsoll_long_wait: Array<u64> = Array::with_max_entries(1, 0);

/// What a task has waited between two samples. There is at least one wait.
#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub(super) delay_ns: u64,
    pub(super) count: u64,
}

impl Waits {
    /// Whether one of the waits was long. However great the delay, it counts as one, since some
    /// kernels can charge a whole sleep as delay.
    #[inline(always)]
    pub(super) fn include_long_wait(self) -> bool {
        let Some(&long_ns) = plimsoll_long_wait.get(0) else {
            return false;
        };
        let other_waits_ns = (self.count - 1) * (long_ns / ORDINARY_WAITS_PER_LONG_WAIT);
        self.delay_ns > long_ns + other_waits_ns
    }
}

/// Samples a task, and returns what it has waited since its previous sample.
#[inline(always)]
pub(super) fn since_last_sample(task: KernelPtr) -> Option<Waits> {
    let run_delay_offset = config!(offsets.task_run_delay);
    let pcount_offset = config!(offsets.task_pcount);
    let pid_offset = config!(offsets.task_pid);

    let kernel_has_sched_info = run_delay_offset != 0;
    if !kernel_has_sched_info {
        return None;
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
        return None;
    };
    let previous = mem::replace(stored, current);

    // Count nothing unless the previous sample is this task's, and the task has waited since then.
    let has_waited = previous.pid == current.pid
        && previous.pcount < current.pcount
        && previous.run_delay_ns <= current.run_delay_ns;
    if !has_waited {
        return None;
    }
    Some(Waits {
        delay_ns: current.run_delay_ns - previous.run_delay_ns,
        count: (current.pcount - previous.pcount).into(),
    })
}
