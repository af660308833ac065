//! Metrics about what the node offers to the scheduler.
//!
//! The *real* allocatable is kubelet's own. The *published* one is what the Node's status shows,
//! which amplification raises by a ratio.

use plimsoll_core::{
    decide::GovernorStatus,
    model::{Millicores, NodeSize, Resource},
};
use plimsoll_runtime::serve::MetricsPage;
use prometheus::Result;

const MILLICORES_PER_CORE: f64 = 1000.0;

/// Adds the real and the published allocatable, and the batch resources.
pub(super) fn add_sizes(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    let cores = |size: NodeSize| size.allocatable.get(Resource::Cpu) / MILLICORES_PER_CORE;
    page.gauge_by(
        "plimsoll_allocatable_cores",
        "Allocatable CPU.",
        "kind",
        &[
            ("real", status.real.map(cores)),
            ("published", status.published.map(cores)),
        ],
    )?;

    let bytes = |size: NodeSize| size.allocatable.get(Resource::Memory);
    page.gauge_by(
        "plimsoll_allocatable_bytes",
        "Allocatable memory.",
        "kind",
        &[
            ("real", status.real.map(bytes)),
            ("published", status.published.map(bytes)),
        ],
    )?;

    page.gauge(
        "plimsoll_batch_cores",
        "Advertised batch CPU.",
        status.batch.cpu.map(|millis| Millicores(millis).cores()),
    )?;
    page.gauge(
        "plimsoll_batch_bytes",
        "Advertised batch memory.",
        status.batch.memory.map(|bytes| bytes as f64),
    )
}

/// Adds the amplification ratios and the prediction behind them, if the node has any.
pub(super) fn add_amplification(page: &mut MetricsPage, status: &GovernorStatus) -> Result<()> {
    let Some(amplification) = &status.amplification else {
        return Ok(());
    };

    page.gauge_by(
        "plimsoll_amplification_ratio",
        "The ratio in force, also if only observed.",
        "resource",
        &Resource::ALL.map(|resource| (resource.name(), Some(amplification.ratio[resource].0))),
    )?;

    let predicted_peak = |resource: Resource| {
        amplification.predicted[resource].map(|prediction| prediction.formula.usage)
    };
    page.gauge(
        "plimsoll_predicted_peak_cores",
        "The pods' predicted peak in the next day.",
        predicted_peak(Resource::Cpu).map(|millis| millis / MILLICORES_PER_CORE),
    )?;
    page.gauge(
        "plimsoll_predicted_peak_bytes",
        "The pods' predicted peak in the next day.",
        predicted_peak(Resource::Memory),
    )?;
    page.gauge(
        "plimsoll_workloads_without_history",
        "Workloads that lack a day of history.",
        status.unknown_workloads.len() as f64,
    )?;

    for resource in Resource::ALL {
        let realtime_ratio = amplification.realtime_ratio(resource);
        page.gauge_by(
            &format!("noc_realtime_{resource}_overcommit_ratio"),
            "The ratio that present use allows.",
            "node",
            &[(&status.node, realtime_ratio.map(|ratio| ratio.0))],
        )?;

        let predicted_ratio = amplification.predicted_ratio(resource);
        page.gauge_by(
            &format!("noc_predict_{resource}_overcommit_ratio"),
            "The ratio that the predicted peak allows.",
            "node",
            &[(&status.node, predicted_ratio.map(|ratio| ratio.0))],
        )?;
    }
    Ok(())
}
