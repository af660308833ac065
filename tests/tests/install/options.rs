//! Tests of the chart's options: the node selector, no evictions, Prometheus, overlays and other
//! caps.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, PodHistory, PrometheusServer, Workload, backfill};
use serde_json::json;
use tempfile::tempdir;
use xtask::lab::{GATEWAY, NODE};

use crate::{installed, lower_cpu_pressure_threshold, plimsoll_json};

#[test]
#[ignore = "needs the lab"]
fn agents_go_only_where_selected_and_without_the_right_to_evict_only_taint() -> Result<()> {
    const LABEL: &str = "vke.node.katalyst.deploy";

    let cluster = installed(&[])?;
    cluster.run(&format!("label node {NODE} {LABEL}-"))?;

    // Helm needs the dots in a key escaped.
    let node_selector = format!("nodeSelector.{}=true", LABEL.replace('.', r"\."));
    cluster.upgrade(&[&node_selector, "eviction.enabled=false"])?;
    cluster.until("no agent", || {
        Ok(cluster.plimsoll(&["status"])?.contains("no agent"))
    })?;
    cluster.run(&format!("label node {NODE} {LABEL}=true"))?;

    // Under pressure, the agent taints the node and reports its victim, and tries no eviction.
    cluster.apply_example("pressure-eviction.yaml")?;
    lower_cpu_pressure_threshold(&cluster)?;
    let busy = Workload::spinning("busy", 1).limit("cpu", "200m");
    cluster.start(&[busy.evictable()])?;
    cluster.until("the taint, and a report", || {
        let is_tainted = !cluster.node()?.taints.is_empty();
        Ok(is_tainted && cluster.has_event("Evict", "observed only: evict default/busy")?)
    })?;
    ensure!(cluster.is_running("busy")?);
    ensure!(cluster.events("EvictionFailed")?.is_empty());

    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(findings.contains("may not create pods/eviction"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn prometheus_supplies_history_and_overlays_get_their_status() -> Result<()> {
    let address = format!("{GATEWAY}:9090");
    let cluster = installed(&[&format!("prometheus.url=http://{address}"), "caps.cpu=4"])?;

    // Prometheus has two days of an earlier pod of the Deployment `web`.
    let folder = tempdir()?;
    let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
    let earlier_pod = PodHistory {
        name: "web-5d9c7b-x2k4m",
        age_hours: 48,
        cores: 0.9,
        memory_mib: 64,
    };
    backfill(folder.path(), now, &[earlier_pod])?;
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        &address,
        folder.path(),
        &json!({}),
        &json!({}),
    )?;

    cluster.amplify(json!({
        "resourceOvercommitRatio": {"cpu": 4},
        "overcommitStrategyType": "dynamic",
        "targetLoadThreshold": {"cpu": 80},
    }))?;
    let web = Workload::idle("web").request("cpu", "1");
    cluster.start(&[web.owned_by("Deployment")])?;

    check_conflicting_overlays(&cluster)?;
    check_history_limits_the_ratio(&cluster)
}

/// Applies two NodeOverlays that promise the same resource, and checks their status and that they
/// affect only `plan`, and not the Node.
fn check_conflicting_overlays(cluster: &Cluster) -> Result<()> {
    for name in ["a", "b"] {
        let overlay = json!({
            "apiVersion": "karpenter.sh/v1alpha1",
            "kind": "NodeOverlay",
            "metadata": {"name": name},
            "spec": {"requirements": [], "capacity": {"example.com/fuse": 1}},
        });
        cluster.apply(&overlay.to_string())?;
    }
    cluster.run("wait --for=condition=Ready --timeout=2m nodeoverlay/b")?;
    cluster.run("wait --for=condition=Ready=false --timeout=2m nodeoverlay/a")?;

    // Everything is read before the first assertion, so that the overlays are deleted either way.
    let status = cluster.get("nodeoverlay a")?["status"].to_string();
    let catalog = xtask::workspace().join("deploy/examples/plan/catalog.csv");
    let catalog = catalog.to_string_lossy();
    let plan = plimsoll_json(
        cluster,
        &["plan", "types", "--cluster", "--catalog", &catalog],
    );
    let capacity = cluster.get(&format!("node {NODE}"))?["status"]["capacity"].take();
    cluster.run("delete nodeoverlays --all")?;

    ensure!(status.contains("conflict with overlay b"), "{status}");
    ensure!(capacity["example.com/fuse"].is_null(), "{capacity}");

    let plan = plan?;
    let warnings = plan["warnings"].to_string();
    ensure!(
        warnings.contains("b promises example.com/fuse=1, and 1 of the nodes"),
        "{plan}"
    );
    ensure!(
        plan["offerings"][0]["hosting"]["real"]["nodes"] == 1,
        "{plan}"
    );
    Ok(())
}

fn check_history_limits_the_ratio(cluster: &Cluster) -> Result<()> {
    // The idle pod's workload has used 0.9 cores elsewhere, and the agent counts as 300m / 4.
    const EXPECTED_PEAK_CORES: f64 = 0.975;

    cluster.until("the predicted peak", || {
        let peak = cluster.metric("plimsoll_predicted_peak_cores", &[])?;
        Ok((peak - EXPECTED_PEAK_CORES).abs() < 0.01)
    })?;

    let predicted_ratio = cluster.metric("noc_predict_cpu_overcommit_ratio", &[])?;
    ensure!(predicted_ratio < 1.1);
    ensure!(cluster.metric("noc_realtime_cpu_overcommit_ratio", &[])? > predicted_ratio);

    cluster.until("it to bind", || {
        let explanation = cluster.plimsoll(&["explain", NODE])?;
        Ok(explanation.contains("limited by the predicted peak"))
    })
}
