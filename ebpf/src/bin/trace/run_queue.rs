//! Per-CPU accounting of the time that the traced pod's tasks wait on a run queue.
//!
//! A *waiter* is a task of that pod which is runnable but not running. Whenever the number of a
//! CPU's waiters is about to change, the time since the last change is multiplied by that number.
//! The part of it during which a CPU limit (CFS bandwidth control) had throttled the pod is blamed
//! on the limit at once. The rest is kept until the next context switch shows who had the CPU.

use core::mem;

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};
use plimsoll_common::WaitCause;

use crate::{
    blame,
    globals::config,
    kernel::{KernelPtr, cgroup_id, now_ns, task_pid},
    map_value::{atomic_add, borrow_value},
    traced_pod::{MAX_CGROUP_DEPTH, trace_config},
};

const MAX_WAITERS: u32 = 8192;

/// Adding this to a counter subtracts one, by wrapping around.
const MINUS_ONE: u64 = u64::MAX;

/// The traced pod's waiting on one CPU.
///
/// The lock of the kernel's own run queue guards this structure, except against a task that arrives
/// from another CPU. That race can count one interval twice.
#[repr(C)]
pub(crate) struct RunQueue {
    /// The number of the pod's tasks that are waiting for this CPU.
    pub(crate) waiters: u64,
    /// The time up to which their waiting has been accounted for.
    accounted_until_ns: u64,
    /// The waiting that will be blamed on the running task when it leaves the CPU.
    pub(crate) unblamed_ns: u64,
    /// The end of the CFS period in which a limit throttled the pod, or zero.
    pub(crate) throttled_until_ns: u64,
    /// The address of the `task_group` that has that limit.
    throttled_group: usize,
    /// Whose limit that is: [`WaitCause::OWN_LIMIT`] or [`WaitCause::CLASS_LIMIT`].
    throttled_by: u64,
    /// Pads the structure to the size of a cache line.
    padding: [u64; 2],
}

/// The state of each CPU, by its number. The loader sets the size.
#[map]
static plimsoll_queues: Array<RunQueue> = Array::with_max_entries(1, 0);

/// The CPU for which each waiter is waiting, by thread ID.
#[map]
static plimsoll_queued: HashMap<u32, u32> = HashMap::with_max_entries(MAX_WAITERS, 0);

/// Counts a task as waiting for `cpu`, unless it is a waiter already.
#[inline(always)]
pub(crate) fn begin_wait(task: KernelPtr, cpu: u32) {
    let Some(queue) = RunQueue::of(cpu) else {
        return;
    };

    let inserted = plimsoll_queued.insert(task_pid(task), cpu, BPF_NOEXIST.into());
    if inserted.is_err() {
        return;
    }

    queue.account_waiting();
    atomic_add(&mut queue.waiters, 1);
    queue.detect_throttling(task);
}

/// Stops counting a task as a waiter. Returns `false` if the task was not known to be one.
#[inline(always)]
pub(crate) fn end_wait(task: KernelPtr) -> bool {
    let pid = task_pid(task);
    let Some(cpu) = borrow_value(plimsoll_queued.get_ptr_mut(pid)) else {
        return false;
    };
    let Some(queue) = RunQueue::of(*cpu) else {
        return false;
    };

    if plimsoll_queued.remove(pid).is_err() {
        return false;
    }

    queue.account_waiting();
    atomic_add(&mut queue.waiters, MINUS_ONE);
    true
}

impl RunQueue {
    #[inline(always)]
    pub(crate) fn of<'run>(cpu: u32) -> Option<&'run mut Self> {
        borrow_value(plimsoll_queues.get_ptr_mut(cpu))
    }

    /// Accounts for the waiting since the previous call, with the current number of waiters.
    #[inline(never)]
    pub(crate) fn account_waiting(&mut self) {
        let now_ns = now_ns();
        let waiters = self.waiters;
        let since_ns = mem::replace(&mut self.accounted_until_ns, now_ns);

        // A count above the maximum is one that has wrapped below zero.
        if waiters == 0 || waiters > MAX_WAITERS.into() || now_ns <= since_ns {
            return;
        }

        // If the period ended during this interval, check the group again. A group that overran its
        // limit by much stays throttled for several periods.
        if since_ns < self.throttled_until_ns && self.throttled_until_ns < now_ns {
            let group = KernelPtr(self.throttled_group as *const u8);
            self.throttled_until_ns = self.throttled_until_ns.max(throttled_until_ns(group));
        }

        let throttled_ns = self.throttled_until_ns.min(now_ns).saturating_sub(since_ns);
        if throttled_ns != 0 {
            blame::add(&WaitCause::of(self.throttled_by), throttled_ns * waiters);
        }

        let unthrottled_ns = now_ns - since_ns - throttled_ns;
        self.unblamed_ns += unthrottled_ns * waiters;
    }

    /// Walks up from the task's group, and remembers the CPU limit that throttles it for longest.
    ///
    /// A pod and its container each have a period of their own, and the later end is what counts.
    #[inline(never)]
    pub(crate) fn detect_throttling(&mut self, task: KernelPtr) {
        let mut group = task.follow(config!(offsets.task_group));
        let mut limit_owner = WaitCause::OWN_LIMIT;

        for _ in 0..MAX_CGROUP_DEPTH {
            let until_ns = throttled_until_ns(group);
            if until_ns > self.throttled_until_ns {
                self.throttled_until_ns = until_ns;
                self.throttled_group = group.0 as usize;
                self.throttled_by = limit_owner;
            }

            // Any limit further up than the pod's cgroup is not the pod's own.
            if cgroup_id(group) == trace_config!(pod) {
                limit_owner = WaitCause::CLASS_LIMIT;
            }

            group = group.follow(config!(offsets.css_parent));
            if group.0.is_null() {
                return;
            }
        }
    }
}

/// Returns the end of a task group's CFS period if the group is throttled, and otherwise zero.
#[inline(always)]
fn throttled_until_ns(group: KernelPtr) -> u64 {
    // The kernel lists the group's throttled run queues. An empty `list_head` points to itself.
    let list_offset = trace_config!(offsets.group_throttled_cfs_rq);
    let first_entry = group.follow(list_offset);
    let list_head = group.0.wrapping_add(list_offset as usize);

    if first_entry.0 == list_head {
        0
    } else {
        group.probe_read(trace_config!(offsets.group_period_end))
    }
}
