//! `plimsoll doctor`: finds what the cluster or this machine lacks, and says how to fix it.
//!
//! Each submodule checks one area, and adds what it finds to one [`Checkup`].

mod admission;
mod agent;
mod autoscaler;
mod checkup;
mod host;
mod installation;
mod kernel;
#[cfg(target_os = "linux")]
mod local;
mod nodes;
mod pods;

use anyhow::Result;
use plimsoll_cluster::Access;
#[cfg(target_os = "linux")]
use plimsoll_daemon::HostPaths;
use plimsoll_policy::InstallOptions;
use serde_json::json;

use self::{
    checkup::{CheckResult, Checkup},
    pods::PodScan,
};
use crate::{
    fleet::{FleetReports, ReportTimeout},
    nodes::NodeSelection,
    output::Output,
};

/// The arguments of `plimsoll doctor`.
#[derive(clap::Args)]
pub(crate) struct DoctorOptions {
    #[command(flatten)]
    selection: NodeSelection,
    #[command(flatten)]
    report_timeout: ReportTimeout,
    /// Check this machine, with no API server; run it as root
    #[arg(long, conflicts_with = "selection")]
    #[cfg(target_os = "linux")]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    #[cfg(target_os = "linux")]
    host: HostPaths,
    #[command(flatten, next_help_heading = None)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// Prints the results of the checks, and returns whether none is worse than a warning.
pub(crate) async fn run(options: DoctorOptions) -> Result<bool> {
    let mut checkup = Checkup::default();
    #[cfg(target_os = "linux")]
    if options.local {
        local::check(&options.host, &mut checkup);
        return report(checkup, &options.output);
    }

    check_cluster(&options, &mut checkup).await?;
    report(checkup, &options.output)
}

fn report(checkup: Checkup, output: &Output) -> Result<bool> {
    let is_healthy = !checkup.has_errors();
    let results = checkup.into_sorted_results();
    let lines: Vec<_> = results.iter().flat_map(CheckResult::lines).collect();

    let result = json!({"healthy": is_healthy, "findings": results});
    output.print(&result, &lines)?;
    Ok(is_healthy)
}

async fn check_cluster(options: &DoctorOptions, checkup: &mut Checkup) -> Result<()> {
    let deadline = options.report_timeout.deadline();
    let client = options.access.connect().await?;

    let (fleet, pod_scan, ()) = tokio::try_join!(
        FleetReports::collect(&client, &options.selection, &options.access, deadline),
        PodScan::run(&client, deadline),
        installation::check(&client, &options.access.namespace, checkup),
    )?;

    let install_options = InstallOptions::of(fleet.agents.values());
    installation::check_autoscaler(&client, &install_options, checkup).await;
    autoscaler::check(&client, &fleet, &pod_scan, checkup).await;
    nodes::check(&fleet.nodes, &fleet.reports, checkup);
    pod_scan.check(&install_options, &fleet.nodes, checkup);
    Ok(())
}
