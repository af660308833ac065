//! Tests that `plimsoll assess` finds a Prometheus, and asks it through the API server's proxy.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use plimsoll_tests::{ApiLab, PodHistory, PrometheusServer, Workload, backfill};
use serde_json::json;
use tempfile::tempdir;
use xtask::lab::NODE;

use crate::support::{ensure_fails_with, lab_with_node, until_allowed};

/// An address in the lab's network namespace, beyond those that the chart's stand-ins take.
const PROMETHEUS_IP: &str = "10.0.3.250";
const SERVICE: &str = "prometheus-operated";

#[test]
#[ignore = "needs the lab"]
fn assess_finds_prometheus_by_its_service_and_says_so() -> Result<()> {
    let lab = lab_with_node(&[])?;
    lab.run(&format!("delete service {SERVICE} --ignore-not-found"))?;

    let folder = tempdir()?;
    let history = PodHistory {
        name: SERVICE,
        age_hours: 48,
        cores: 0.1,
        memory_mib: 64,
    };
    let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
    backfill(folder.path(), now, &[history])?;
    let _server = PrometheusServer::start(
        lab.command("prometheus"),
        &format!("{PROMETHEUS_IP}:9090"),
        folder.path(),
        &json!({}),
        &json!({}),
    )?;
    add_prometheus_pod(&lab)?;

    ensure_fails_with(lab.plimsoll(&["assess"]), "give --prometheus URL")?;

    // The Service selects the pod by its label `app`, which is its name.
    lab.run(&format!("create service clusterip {SERVICE} --tcp=9090"))?;
    until_allowed(&lab, "assess to find the Service", || {
        lab.plimsoll(&["assess"])
    })?;
    let report = lab.plimsoll(&["assess"])?;
    lab.run(&format!("delete service {SERVICE}"))?;

    let source = format!("The history is from Prometheus at the Service default/{SERVICE}.");
    ensure!(report.contains(&source), "{report}");
    ensure!(report.contains("of 2 days"), "{report}");
    Ok(())
}

/// Adds a running pod that has the address of the test's Prometheus.
fn add_prometheus_pod(lab: &ApiLab) -> Result<()> {
    let pod = Workload::idle(SERVICE)
        .request("cpu", "1")
        .with("spec nodeName", NODE);
    lab.create(&pod)?;

    let status = json!({"podIP": PROMETHEUS_IP, "podIPs": [{"ip": PROMETHEUS_IP}]});
    lab.patch(
        &format!("pod {SERVICE} --subresource=status"),
        &json!({"status": status}),
    )?;
    lab.report_running("default", SERVICE)
}
