//! The chart's options: the node selector, no evictions, Prometheus, overlays and other caps.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use plimsoll_tests::{PodHistory, PrometheusServer, Workload, backfill};
use serde_json::json;
use xtask::lab::{GATEWAY, NODE};

use crate::{ask, installed, make_pressure_easy};

#[test]
#[ignore = "needs the lab"]
fn agents_go_only_where_selected_and_without_the_right_to_evict_only_taint() -> Result<()> {
    const LABEL: &str = "vke.node.katalyst.deploy";
    let cluster = installed(&[])?;
    cluster.run(&format!("label node {NODE} {LABEL}-"))?;
    let selector = format!("nodeSelector.{}=true", LABEL.replace('.', r"\."));
    cluster.upgrade(&[&selector, "eviction.enabled=false"])?;
    cluster.until("no agent", || {
        Ok(cluster.plimsoll(&["status"])?.contains("no agent"))
    })?;
    cluster.run(&format!("label node {NODE} {LABEL}=true"))?;

    cluster.apply_example("pressure-eviction.yaml")?;
    make_pressure_easy(&cluster)?;
    cluster.start(&[Workload::spinning("busy", 1)
        .limit("cpu", "200m")
        .evictable()])?;
    cluster.until("the taint, and a report", || {
        let reported = |event: &String| event.contains("observed only: evict default/busy");
        Ok(!cluster.node()?.taints.is_empty() && cluster.events("Evict")?.iter().any(reported))
    })?;
    ensure!(cluster.is_running("busy")? && cluster.events("EvictionFailed")?.is_empty());
    ensure!(
        cluster
            .plimsoll(&["doctor"])?
            .contains("may not create pods/eviction")
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn prometheus_supplies_history_and_overlays_get_their_status() -> Result<()> {
    let address = format!("{GATEWAY}:9090");
    let cluster = installed(&[&format!("prometheus.url=http://{address}"), "caps.cpu=4"])?;
    let folder = tempfile::tempdir()?;
    backfill(
        folder.path(),
        UNIX_EPOCH.elapsed()?.as_secs() as i64,
        &[PodHistory {
            name: "web-5d9c7b-x2k4m",
            age_hours: 48,
            cores: 0.9,
            memory_mib: 64,
        }],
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
    cluster.start(&[Workload::idle("web")
        .request("cpu", "1")
        .owned_by("Deployment")])?;

    let overlay = |name, spec| json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec});
    for name in ["a", "b"] {
        cluster.apply(
            &overlay(
                name,
                json!({"requirements": [], "capacity": {"example.com/fuse": 1}}),
            )
            .to_string(),
        )?;
    }
    cluster.run("wait --for=condition=Ready --timeout=2m nodeoverlay/b")?;
    cluster.run("wait --for=condition=Ready=false --timeout=2m nodeoverlay/a")?;
    let status = cluster.get("nodeoverlay a")?["status"].to_string();
    let catalog = xtask::workspace().join("deploy/examples/plan/catalog.csv");
    let plan = ask(
        &cluster,
        &[
            "plan",
            "types",
            "--cluster",
            "--catalog",
            &catalog.to_string_lossy(),
        ],
    );
    let capacity = cluster.get(&format!("node {NODE}"))?["status"]["capacity"].take();
    cluster.run("delete nodeoverlays --all")?;
    ensure!(
        status.contains("conflict with overlay b") && capacity["example.com/fuse"].is_null(),
        "{status}"
    );
    let plan = plan?;
    ensure!(
        plan["warnings"]
            .to_string()
            .contains("b promises example.com/fuse=1, and 1 of the nodes"),
        "{plan}"
    );
    ensure!(
        plan["offerings"][0]["hosting"]["real"]["nodes"] == 1,
        "{plan}"
    );

    // The idle pod's workload has used 0.9 cores elsewhere, and the agent counts as 300m / 4.
    cluster.until("the predicted peak", || {
        Ok((cluster.metric("plimsoll_predicted_peak_cores", &[])? - 0.975).abs() < 0.01)
    })?;
    let predicted = cluster.metric("noc_predict_cpu_overcommit_ratio", &[])?;
    ensure!(
        predicted < 1.1 && cluster.metric("noc_realtime_cpu_overcommit_ratio", &[])? > predicted
    );
    cluster.until("it to bind", || {
        Ok(cluster
            .plimsoll(&["explain", NODE])?
            .contains("held down by the predicted peak"))
    })
}
