//! `status`, `top`, `doctor`, and the dashboard over a real Prometheus.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, PrometheusServer, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{apply_examples, ask, installed, make_pressure_easy};

#[test]
#[ignore = "needs the lab"]
fn observing_changes_nothing_and_every_view_shows_it() -> Result<()> {
    let cluster = installed(&[])?;
    cluster.upgrade(&["observeOnly=true"])?;
    apply_examples(&cluster)?;
    make_pressure_easy(&cluster)?;
    let scratch = json!([{"name": "scratch", "emptyDir": {"medium": "Memory"}}]);
    cluster.start(&[Workload::spinning("busy", 1)
        .limit("cpu", "200m")
        .evictable()
        .with("spec volumes", scratch)])?;

    let (folder, pods) = (
        tempfile::tempdir()?,
        cluster.get("pods -n plimsoll-system")?,
    );
    let job = |component: &str, port| {
        let pods = pods["items"].as_array().into_iter().flatten();
        let pods = pods
            .filter(|pod| pod["metadata"]["labels"]["app.kubernetes.io/component"] == component);
        let targets: Vec<_> = pods
            .filter_map(|pod| Some(format!("{}:{port}", pod["status"]["podIP"].as_str()?)))
            .collect();
        let statics = json!([{"targets": targets, "labels": {"node": NODE}}]);
        json!({"job_name": format!("plimsoll-{component}"), "honor_labels": true, "static_configs": statics})
    };
    let config = json!({"global": {"scrape_interval": "5s"}, "scrape_configs": [job("agent", 9780), job("controller", 9781)]});
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        "127.0.0.1:9090",
        folder.path(),
        &config,
        &json!({}),
    )?;

    cluster.until("a would-be eviction", || {
        Ok(ask(&cluster, &["status"])?["trial"]["evictions"] == 1)
    })?;
    let (trial, node) = (ask(&cluster, &["status"])?["trial"].take(), cluster.node()?);
    ensure!(
        trial["meanGain"]["cpuMillis"].as_u64() > Some(0)
            && trial["taintedSeconds"].as_f64() > Some(0.0),
        "{trial}"
    );
    ensure!(
        node.status == node.real
            && node.taints.is_empty()
            && cluster.quota()?.is_none()
            && cluster.is_running("busy")?
    );
    for (command, expected) in [
        (
            &["status"][..],
            &["observing", "(CpuPressure)", "evicted 1 pod,"][..],
        ),
        (&["top", NODE], &["default/busy", "observed only: evict"]),
        (
            &["doctor"],
            &[
                "set its sizeLimit",
                "may not create pods/eviction",
                "BTF is there",
                "every field is stored",
            ],
        ),
    ] {
        let text = cluster.plimsoll(command)?;
        println!("{text}");
        ensure!(
            expected.iter().all(|part| text.contains(part)),
            "expected {expected:?}"
        );
    }

    runs_as_a_plugin_and_live(&cluster)?;

    let dashboard: Value = serde_json::from_slice(&fs::read(
        xtask::workspace().join("deploy/monitoring/dashboard.json"),
    )?)?;
    let targets = dashboard["panels"]
        .as_array()
        .context("no panels")?
        .iter()
        .filter_map(|panel| panel["targets"].as_array());
    let mut queries: Vec<_> = targets
        .flatten()
        .filter_map(|target| target["expr"].as_str())
        .collect();
    ensure!(queries.len() > 20);
    let has_data = |query: &str| {
        let query = query
            .replace("$node", ".*")
            .replace("$__rate_interval", "1m");
        let output = cluster
            .command("promtool")
            .args(["query", "instant", "http://127.0.0.1:9090", &query])
            .output();
        output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("=>"))
    };
    cluster.until("every query to have data", || {
        queries.retain(|query| !has_data(query));
        ensure!(queries.is_empty(), "{queries:?}");
        Ok(true)
    })
}

fn runs_as_a_plugin_and_live(cluster: &Cluster) -> Result<()> {
    let (folder, program) = (
        tempfile::tempdir()?,
        plimsoll_rig::sibling_binary("plimsoll")?,
    );
    symlink(&program, folder.path().join("kubectl-plimsoll"))?;
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH")?);
    let plugin = cluster
        .command("kubectl")
        .args(["plimsoll", "status"])
        .env("PATH", path)
        .output()?;
    ensure!(
        String::from_utf8_lossy(&plugin.stdout).contains(NODE),
        "{plugin:?}"
    );

    // `script` gives it a terminal.
    let top = format!(
        "stty rows 20 cols 60; timeout 20 {} top {NODE}",
        program.display()
    );
    let screen = cluster
        .command("script")
        .args(["--quiet", "--command", &top, "/dev/null"])
        .output()?;
    let screen = String::from_utf8(screen.stdout)?;
    let frames: Vec<_> = screen.split("\x1b[H\x1b[J").skip(1).collect();
    let fits = |frame: &&str| {
        frame.lines().count() < 20 && frame.lines().all(|line| line.chars().count() <= 60)
    };
    ensure!(
        frames.len() > 1 && frames.iter().all(fits) && screen.contains("━━"),
        "{screen:?}"
    );
    println!("{}", frames[frames.len() - 1]);
    Ok(())
}
