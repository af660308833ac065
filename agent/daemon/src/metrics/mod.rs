//! The agent's Prometheus metrics, which `docs/metrics.md` describes for users.
//!
//! Nearly all are derived, at each scrape, from the latest [`AgentReport`] of the control thread.
//! The few that other tasks update as they go are kept in a registry.

mod agent;
mod allocatable;
mod pods;
mod usage;

use anyhow::Result;
use plimsoll_core::report::AgentReport;
use plimsoll_runtime::serve::{MetricsPage, http::Response};
use prometheus::{IntCounter, Registry};

/// The metrics that last from one scrape to the next. Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) node_write_failures: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let node_write_failures = IntCounter::new(
            "plimsoll_node_write_failures_total",
            "Failed updates of the Node.",
        )?;

        let registry = Registry::new();
        registry.register(Box::new(node_write_failures.clone()))?;

        Ok(Self {
            registry,
            node_write_failures,
        })
    }

    /// Renders the response to `GET /metrics`.
    pub fn page(&self, report: &AgentReport, traces_started: u64) -> Response {
        MetricsPage::render(&self.registry, |page| {
            page.counter(
                "plimsoll_traces_total",
                "Traces of a pod's waits.",
                traces_started as f64,
            )?;

            agent::add_health(page, report)?;
            agent::add_evictions(page, &report.status)?;
            agent::add_control_loop(page, report)?;
            agent::add_taints(page, &report.status)?;

            usage::add_cpu_and_memory(page, report)?;
            usage::add_throttling(page, &report.status)?;
            usage::add_balance(page, &report.status)?;

            allocatable::add_sizes(page, &report.status)?;
            allocatable::add_amplification(page, &report.status)?;

            pods::add_protection(page, report)?;
            if let Some(kernel) = &report.kernel {
                usage::add_kernel_counters(page, kernel)?;
            }
            pods::add_per_pod_counters(page, report)
        })
    }
}
