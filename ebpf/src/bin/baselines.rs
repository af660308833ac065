//! The probes that the benchmark compares Plimsoll's with. The agent holds none of them.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "map values are reached by raw pointers")]
#![allow(non_upper_case_globals, reason = "a map's name is what bpftool shows")]

#[path = "../license.rs"]
mod license;

use aya_ebpf::{
    helpers::generated::bpf_get_current_cgroup_id,
    macros::{btf_tracepoint, map},
    maps::PerCpuHashMap,
    programs::BtfTracePointContext,
};

#[map]
static bench_runtime: PerCpuHashMap<u64, u64> = PerCpuHashMap::with_max_entries(4096, 0);

/// The obvious way to count runtime by cgroup: one hash lookup for each event.
#[btf_tracepoint(function = "sched_stat_runtime")]
fn bench_plain(context: BtfTracePointContext) -> i32 {
    let runtime_ns: u64 = context.arg(1);
    // SAFETY: the helper takes no arguments, and any tracing program may call it.
    let cgroup = unsafe { bpf_get_current_cgroup_id() };
    match bench_runtime.get_ptr_mut(cgroup) {
        // SAFETY: the value is this CPU's own, and interrupts are off.
        Some(total) => unsafe { *total += runtime_ns },
        None => drop(bench_runtime.insert(cgroup, runtime_ns, 0)),
    }
    0
}

/// Shows how much of a measured cost is the measuring.
#[btf_tracepoint(function = "sched_stat_runtime")]
fn bench_empty(_context: BtfTracePointContext) -> i32 {
    0
}
