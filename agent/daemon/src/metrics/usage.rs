//! Metrics about the load on the node as a whole, and the throttling that answers it.
//!
//! Pods fall into two classes: *best-effort* pods, which may be throttled, and *online* pods, which
//! are all the others.

use plimsoll_core::{
    decide::{GovernorStatus, RequestTotals},
    model::{Amount, Millicores, Resource, Resources},
    report::{AgentReport, KernelReport},
};
use plimsoll_runtime::serve::MetricsPage;
use prometheus::Result;

pub(super) fn add_cpu_and_memory(page: &mut MetricsPage, report: &AgentReport) -> Result<()> {
    let usage = &report.status.usage;

    page.gauge_by(
        "plimsoll_cpu_usage_cores",
        "CPU used in the last second.",
        "class",
        &[
            ("online", usage.online_cpu.map(Millicores::cores)),
            ("besteffort", usage.best_effort_cpu.map(Millicores::cores)),
        ],
    )?;
    page.gauge(
        "plimsoll_cpu_steal_cores",
        "CPU that the hypervisor took in the last 10 seconds.",
        report.status.steal_millis.map(Millicores::cores),
    )?;

    let requests = report.status.requests.map(RequestTotals::all);
    page.gauge(
        "plimsoll_requested_cores",
        "The CPU that the node's pods request.",
        requests.map(|requests| requests.cpu.cores()),
    )?;
    page.gauge(
        "plimsoll_requested_bytes",
        "The memory that the node's pods request.",
        requests.map(|requests| requests.memory.as_f64()),
    )?;

    page.gauge(
        "plimsoll_memory_held_bytes",
        "Pods' memory that the kernel cannot drop.",
        report.held_bytes.map(Amount::as_f64),
    )?;
    page.gauge_by(
        "plimsoll_memory_working_set_bytes",
        "Memory in use, without cache that can be dropped.",
        "class",
        &[
            ("online", usage.online_memory.map(Amount::as_f64)),
            ("besteffort", usage.best_effort_memory.map(Amount::as_f64)),
        ],
    )
}

/// Adds the best-effort quota, and the run-queue delay on which the latency guard tightens it.
pub(super) fn add_throttling(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    page.gauge(
        "plimsoll_online_delay_seconds",
        "The online pods' mean wait for a CPU.",
        status.online_delay_seconds,
    )?;
    page.gauge(
        "plimsoll_besteffort_quota_cores",
        "The best-effort quota, also if only observed.",
        status.best_effort_quota_millis.map(Millicores::cores),
    )?;
    page.gauge(
        "plimsoll_latency_guard_cores",
        "The latency guard's cap, while it is tightened.",
        status.latency_guard_millis.map(Millicores::cores),
    )
}

/// Adds the load and the threshold of the node's `BalancePolicy`, if it has one.
pub(super) fn add_balance(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    let Some(load) = &status.load else {
        return Ok(());
    };

    let no_extra_load = Resources::default();
    page.gauge_by(
        "plimsoll_balance_load_ratio",
        "The smoothed load, over real allocatable.",
        "resource",
        &Resource::ALL.map(|resource| (resource.name(), Some(load.share(resource, no_extra_load)))),
    )?;
    page.gauge_by(
        "plimsoll_balance_line_ratio",
        "The load above which the node is busy.",
        "resource",
        &Resource::ALL.map(|resource| (resource.name(), Some(load.threshold[resource].0))),
    )
}

/// Adds the node-wide counters of the eBPF programs.
pub(super) fn add_kernel_counters(page: &mut MetricsPage, kernel: &KernelReport) -> Result<()> {
    page.counter_by(
        "plimsoll_reclaim_stall_seconds_total",
        "Time that tasks spent in reclaim.",
        "cause",
        &[
            ("node", kernel.direct_stall_seconds),
            ("limit", kernel.limit_stall_seconds),
        ],
    )?;
    page.counter(
        "plimsoll_kubepods_limit_stall_seconds_total",
        "Time in reclaim at the limit that all pods share.",
        kernel.kubepods_stall_seconds,
    )?;
    page.counter(
        "plimsoll_kswapd_wakeups_total",
        "Wake-ups of kswapd.",
        kernel.kswapd_wakeups as f64,
    )?;
    page.counter(
        "plimsoll_oom_kills_total",
        "OOM kills on the node.",
        kernel.oom_kills as f64,
    )?;

    page.counter(
        "plimsoll_ebpf_dropped_records_total",
        "Records lost to a full ring buffer.",
        kernel.dropped_records as f64,
    )?;
    page.counter(
        "plimsoll_ebpf_dropped_updates_total",
        "Updates lost to a full map.",
        kernel.dropped_updates as f64,
    )?;
    page.gauge(
        "plimsoll_ebpf_map_entries",
        "Cgroups in the CPU map at its last sweep.",
        kernel.map_entries as f64,
    )
}
