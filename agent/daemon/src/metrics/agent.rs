//! Metrics about the agent itself: its health, its control loop, and its evictions and taints.

use std::collections::BTreeSet;

use plimsoll_core::{
    decide::{EvictionCause, GovernorStatus},
    model::Taint,
    report::AgentReport,
};
use plimsoll_runtime::serve::MetricsPage;
use prometheus::Result;

/// Adds the flags that show whether anything keeps the agent from doing its job.
pub(super) fn add_health(page: &mut MetricsPage, report: &AgentReport) -> Result<()> {
    let status = &report.status;

    page.flag(
        "plimsoll_sensor_ebpf",
        "Whether readings come from eBPF, not from cgroup files.",
        report.kernel.is_some(),
    )?;
    page.flag(
        "plimsoll_paused",
        "Whether the node is paused.",
        status.paused,
    )?;
    page.flag(
        "plimsoll_rival_active",
        "Whether another amplifier or throttler runs here.",
        status.other_agent.is_some(),
    )?;
    page.flag(
        "plimsoll_admission_working",
        "Whether the amplified size reaches the Node.",
        status.size_is_in_sync,
    )?;
    page.flag(
        "plimsoll_besteffort_leftover",
        "Whether the best-effort cgroup holds a quota or idle class that the agent did not set.",
        status.leftover.is_some(),
    )?;
    page.flag(
        "plimsoll_besteffort_quota_ineffective",
        "Whether the kernel does not hold best-effort pods to their quota.",
        status.quota_failure.is_some(),
    )
}

/// Adds, for each pressure rule, whether its evictions are being held up.
pub(super) fn add_evictions(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    let halted = EvictionCause::PRESSURES.map(|cause| {
        let is_halted = status.halted.contains_key(&cause);
        (cause.name(), Some(f64::from(is_halted)))
    });
    page.gauge_by(
        "plimsoll_evictions_halted",
        "Whether a rule has stopped evicting because it did not help.",
        "reason",
        &halted,
    )?;

    let waiting_cause = status.waiting.as_ref().map(|waiting| waiting.cause);
    let waiting = EvictionCause::PRESSURES.map(|cause| {
        let is_waiting = waiting_cause == Some(cause);
        (cause.name(), Some(f64::from(is_waiting)))
    });
    page.gauge_by(
        "plimsoll_eviction_waiting",
        "Whether an eviction waits for the cluster's budget.",
        "reason",
        &waiting,
    )
}

pub(super) fn add_control_loop(page: &mut MetricsPage, report: &AgentReport) -> Result<()> {
    page.gauge(
        "plimsoll_policy_errors",
        "Errors in policies.",
        report.status.policy_errors.len() as f64,
    )?;
    page.counter(
        "plimsoll_wakeups_total",
        "Wake-ups of the control loop.",
        report.wakeups as f64,
    )?;
    page.counter(
        "plimsoll_quota_writes_total",
        "Writes of the best-effort quota.",
        report.quota_writes as f64,
    )?;
    page.counter(
        "plimsoll_cgroup_write_failures_total",
        "Failed cgroup writes.",
        report.cgroup_write_failures as f64,
    )
}

pub(super) fn add_taints(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    // Every taint has a series, which is 1 if the taint is in the set and 0 otherwise.
    let membership = |taints: &BTreeSet<Taint>| {
        Taint::ALL.map(|taint| (taint.key(), Some(f64::from(taints.contains(&taint)))))
    };

    page.gauge_by(
        "plimsoll_tainted",
        "Whether the agent wants this taint on the node.",
        "taint",
        &membership(&status.taints),
    )?;
    page.gauge_by(
        "plimsoll_observed_tainted",
        "Whether a policy in observe mode would set this taint.",
        "taint",
        &membership(&status.observed_taints),
    )
}
