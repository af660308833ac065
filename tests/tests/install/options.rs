//! The chart's options: history from Prometheus, overlays without Karpenter, and other caps.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use plimsoll_tests::{PrometheusServer, Workload, backfill};
use serde_json::json;
use xtask::lab::{GATEWAY, NODE};

use crate::{ask, installed};

#[test]
#[ignore = "needs the lab"]
fn prometheus_supplies_history_and_overlays_get_their_status() -> Result<()> {
    let address = format!("{GATEWAY}:9090");
    let cluster = installed(&[&format!("prometheus.url=http://{address}"), "caps.cpu=4"])?;
    let folder = tempfile::tempdir()?;
    backfill(
        folder.path(),
        UNIX_EPOCH.elapsed()?.as_secs() as i64,
        &[("web-5d9c7b-x2k4m", 48, 0.9, 64)],
    )?;
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        &address,
        folder.path(),
        &json!({}),
        &json!({}),
    )?;
    let spec = json!({
        "nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"cpu": 4},
        "overcommitStrategyType": "dynamic", "targetLoadThreshold": {"cpu": 80},
    });
    cluster.apply_policy(
        "overcommit.katalyst.kubewharf.io/v1alpha1",
        "NodeOvercommitConfig",
        &spec,
    )?;
    cluster.start(&[Workload::idle("web").request("cpu", "1").owned_by("Deployment")])?;

    let overlay = |name, spec| json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec});
    for name in ["a", "b"] {
        cluster.apply(
            &overlay(name, json!({"requirements": [], "capacity": {"example.com/fuse": 1}}))
                .to_string(),
        )?;
    }
    cluster.run("wait --for=condition=Ready --timeout=2m nodeoverlay/b")?;
    cluster.run("wait --for=condition=Ready=false --timeout=2m nodeoverlay/a")?;
    let status = cluster.get("nodeoverlay a")?["status"].to_string();
    let catalog = xtask::workspace().join("deploy/examples/plan/catalog.csv");
    let plan =
        ask(&cluster, &["plan", "types", "--cluster", "--catalog", &catalog.to_string_lossy()]);
    let capacity = cluster.get(&format!("node {NODE}"))?["status"]["capacity"].take();
    cluster.run("delete nodeoverlays --all")?;
    ensure!(
        status.contains("conflict with overlay b") && capacity["example.com/fuse"].is_null(),
        "{status}"
    );
    let plan = plan?;
    ensure!(
        plan["warnings"].to_string().contains("b promises example.com/fuse=1, and 1 of the nodes"),
        "{plan}"
    );
    ensure!(plan["offerings"][0]["hosting"]["real"]["nodes"] == 1, "{plan}");

    // The idle pod's workload has used 0.9 cores elsewhere, and the agent counts as 300m / 4.
    cluster.until("the predicted peak", || {
        Ok((cluster.metric("plimsoll_predicted_peak_cores", &[])? - 0.975).abs() < 0.01)
    })?;
    let predicted = cluster.metric("noc_predict_cpu_overcommit_ratio", &[])?;
    ensure!(
        predicted < 1.1 && cluster.metric("noc_realtime_cpu_overcommit_ratio", &[])? > predicted
    );
    cluster.until("it to bind", || {
        Ok(cluster.plimsoll(&["explain", NODE])?.contains("held down by the predicted peak"))
    })
}
