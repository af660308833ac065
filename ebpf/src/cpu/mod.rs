//! The program that measures the CPU runtime and run queue delay of pods.
//!
//! Its one hook is `sched_stat_runtime`, which carries the same amounts that the kernel charges to
//! cgroups, on ticks as well as on context switches. That is the scheduler's hot path, so runtime
//! passes through three stages, each of which is costlier and rarer than the last:
//!
//! 1. This module rounds runtime to whole *grains* of about 0.26 ms. A short event seldom completes
//!    a grain, and then touches no map at all.
//! 2. [`batch`] adds each grain to this CPU's shard of the [`node_runtime`], and collects the grains
//!    of each cgroup in memory that belongs to this CPU alone. With each grain, [`waits`] reads how
//!    long the task has waited for a CPU, and [`long_slice`] checks a best-effort task's scheduling
//!    policy.
//! 3. Every few milliseconds of runtime, what all CPUs share is touched: the node's runtime is
//!    checked for a change in demand, and a cgroup's grains go to its [`pod_totals`].
//!
//! `agent/core/src/decide/cpu/mod.rs` follows a reading on from there to `cpu.max`.

mod batch;
mod long_slice;
mod node_runtime;
mod pod_totals;
mod waits;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use crate::{
    globals::{config, read_global},
    kernel::KernelPtr,
};

/// The unit in which runtime is counted. The error in a task's count is always less than this.
const GRAIN_NS: u32 = 1 << 18;

/// The multiplier of Fibonacci hashing: 2^32 divided by the golden ratio.
const HASH_MULTIPLIER: u32 = 0x9e37_79b9;
/// The divisor that scales a 32-bit hash down to the range `0..GRAIN_NS`.
const HASH_TO_GRAIN_DIVISOR: u32 = u32::MAX / GRAIN_NS + 1;

/// The offset of `task_struct.se.sum_exec_runtime`, a task's total runtime. The loader sets it.
#[unsafe(no_mangle)]
static PLIMSOLL_TASK_RUNTIME: u32 = 0;

/// Handles `sched_stat_runtime(struct task_struct *tsk, u64 runtime, ...)`.
#[btf_tracepoint(function = "sched_stat_runtime")]
fn plimsoll_run(context: BtfTracePointContext) -> i32 {
    // The task is not always the current one: a wake-up also updates another CPU's run queue.
    let task = KernelPtr(context.arg(0));
    let runtime_ns: u64 = context.arg(1);

    let completed_ns = completed_grains_ns(task, runtime_ns);
    if completed_ns != 0 {
        batch::charge(task, completed_ns);
    }
    0
}

/// Returns the total length of the grains that the task completed by running for `runtime_ns`.
///
/// The remainder need not be stored, since it follows from the task's own total runtime. That total
/// is in a cache line that the kernel has just written, whereas a map would be cold.
#[inline(always)]
fn completed_grains_ns(task: KernelPtr, runtime_ns: u64) -> u64 {
    let total_offset = read_global(&PLIMSOLL_TASK_RUNTIME);
    let pid_offset = config!(offsets.task_pid);

    // SAFETY: `task` is the tracepoint's argument, and the offset comes from BTF.
    let total_ns: u64 = unsafe { task.load(total_offset) };
    // SAFETY: likewise.
    let pid: u32 = unsafe { task.load(pid_offset) };

    // Each task starts at a different point within its first grain. If all started at zero, every
    // short-lived task would be rounded down.
    let phase_ns = pid.wrapping_mul(HASH_MULTIPLIER) / HASH_TO_GRAIN_DIVISOR;

    // The kernel has already added this event's runtime to the total.
    let previous_total_ns = total_ns.wrapping_sub(runtime_ns);
    let remainder_ns = (previous_total_ns as u32).wrapping_add(phase_ns) % GRAIN_NS;

    // Round down to whole grains.
    let uncounted_ns = u64::from(remainder_ns) + runtime_ns;
    uncounted_ns & !u64::from(GRAIN_NS - 1)
}
