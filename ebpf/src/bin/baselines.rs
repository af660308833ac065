//! Two minimal eBPF programs, with which the benchmark compares the cost of `plimsoll_run`.
//!
//! Both attach to the same scheduler tracepoint as that program. The agent contains neither.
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

const MAX_CGROUPS: u32 = 4096;

/// The total runtime of each cgroup, by its ID.
#[map]
static bench_runtime: PerCpuHashMap<u64, u64> = PerCpuHashMap::with_max_entries(MAX_CGROUPS, 0);

/// Counts runtime by cgroup in the obvious way, with one hash lookup for each event.
#[btf_tracepoint(function = "sched_stat_runtime")]
fn bench_plain(context: BtfTracePointContext) -> i32 {
    let runtime_ns: u64 = context.arg(1);

    // SAFETY: the helper takes no arguments, and any tracing program may call it.
    let cgroup_id = unsafe { bpf_get_current_cgroup_id() };

    match bench_runtime.get_ptr_mut(cgroup_id) {
        // SAFETY: the value belongs to this CPU alone, and interrupts are off.
        Some(total_ns) => unsafe { *total_ns += runtime_ns },
        None => {
            let _ = bench_runtime.insert(cgroup_id, runtime_ns, 0);
        }
    }
    0
}

/// Does nothing, which shows how much of a measured cost comes from the measuring itself.
#[btf_tracepoint(function = "sched_stat_runtime")]
fn bench_empty(_context: BtfTracePointContext) -> i32 {
    0
}
