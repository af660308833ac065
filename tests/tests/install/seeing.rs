//! A test of an install that only observes, seen through `status`, `top`, `doctor`, and the
//! dashboard's queries on a real Prometheus.

use std::{env, fs, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::sibling_binary;
use plimsoll_tests::{Cluster, NAMESPACE, PrometheusServer, Workload, items};
use serde_json::{Value, json};
use tempfile::tempdir;
use xtask::lab::NODE;

use crate::{apply_examples, installed, lower_cpu_pressure_threshold, plimsoll_json};

const PROMETHEUS_ADDRESS: &str = "127.0.0.1:9090";

#[test]
#[ignore = "needs the lab"]
fn observing_changes_nothing_and_every_view_shows_it() -> Result<()> {
    let cluster = installed(&[])?;
    cluster.upgrade(&["observeOnly=true"])?;
    apply_examples(&cluster)?;
    lower_cpu_pressure_threshold(&cluster)?;

    // The policy would evict this pod. Its volume has no size limit, which `doctor` must point out.
    let volumes = json!([{"name": "scratch", "emptyDir": {"medium": "Memory"}}]);
    let busy = Workload::spinning("busy", 1)
        .limit("cpu", "200m")
        .evictable()
        .with("spec volumes", volumes);
    cluster.start(&[busy])?;

    let folder = tempdir()?;
    let config = prometheus_config(&cluster)?;
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        PROMETHEUS_ADDRESS,
        folder.path(),
        &config,
        &json!({}),
    )?;

    check_actions_are_only_counted(&cluster)?;
    check_commands_show_the_trial(&cluster)?;
    check_runs_as_kubectl_plugin(&cluster)?;
    check_top_redraws_in_a_terminal(&cluster)?;
    check_dashboard_has_data(&cluster)
}

/// Returns a configuration with which Prometheus scrapes the agent and the controller.
fn prometheus_config(cluster: &Cluster) -> Result<Value> {
    let pods = cluster.get(&format!("pods -n {NAMESPACE}"))?;
    let jobs = [
        scrape_job(items(&pods), "agent", 9780),
        scrape_job(items(&pods), "controller", 9781),
    ];
    Ok(json!({"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}))
}

fn scrape_job(pods: &[Value], component: &str, port: u16) -> Value {
    let targets: Vec<String> = pods
        .iter()
        .filter(|pod| pod["metadata"]["labels"]["app.kubernetes.io/component"] == component)
        .filter_map(|pod| pod["status"]["podIP"].as_str())
        .map(|address| format!("{address}:{port}"))
        .collect();

    json!({
        "job_name": format!("plimsoll-{component}"),
        "honor_labels": true,
        "static_configs": [{"targets": targets, "labels": {"node": NODE}}],
    })
}

/// Checks that the *trial*, the account of what the policies would have done, has an eviction, a
/// gain and a taint, and that none of those has happened.
fn check_actions_are_only_counted(cluster: &Cluster) -> Result<()> {
    cluster.until("a would-be eviction", || {
        Ok(plimsoll_json(cluster, &["status"])?["trial"]["evictions"] == 1)
    })?;
    let trial = plimsoll_json(cluster, &["status"])?["trial"].take();
    let node = cluster.node()?;

    ensure!(trial["meanGain"]["cpuMillis"].as_u64() > Some(0), "{trial}");
    ensure!(trial["taintedSeconds"].as_f64() > Some(0.0), "{trial}");

    ensure!(node.status == node.real);
    ensure!(node.taints.is_empty());
    ensure!(cluster.quota()?.is_none());
    ensure!(cluster.is_running("busy")?);
    Ok(())
}

fn check_commands_show_the_trial(cluster: &Cluster) -> Result<()> {
    let in_status = ["observing", "(CpuPressure)", "evicted 1 pod,"];
    ensure_output_contains(cluster, &["status"], &in_status)?;

    let in_top = ["default/busy", "observed only: evict"];
    ensure_output_contains(cluster, &["top", NODE], &in_top)?;

    let in_doctor = [
        "set its sizeLimit",
        "may not create pods/eviction",
        "BTF is there",
        "every field is stored",
    ];
    ensure_output_contains(cluster, &["doctor"], &in_doctor)
}

fn ensure_output_contains(cluster: &Cluster, command: &[&str], expected: &[&str]) -> Result<()> {
    let text = cluster.plimsoll(command)?;
    println!("{text}");

    let has_all = expected.iter().all(|part| text.contains(part));
    ensure!(has_all, "expected {expected:?}");
    Ok(())
}

fn check_runs_as_kubectl_plugin(cluster: &Cluster) -> Result<()> {
    let folder = tempdir()?;
    let plugin = folder.path().join("kubectl-plimsoll");
    symlink(sibling_binary("plimsoll")?, plugin)?;
    let path = format!("{}:{}", folder.path().display(), env::var("PATH")?);

    let output = cluster
        .command("kubectl")
        .args(["plimsoll", "status"])
        .env("PATH", path)
        .output()?;

    let status = String::from_utf8_lossy(&output.stdout);
    ensure!(status.contains(NODE), "{output:?}");
    Ok(())
}

fn check_top_redraws_in_a_terminal(cluster: &Cluster) -> Result<()> {
    const ROWS: usize = 20;
    const COLUMNS: usize = 60;
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

    // `script` gives the command a terminal.
    let top = format!(
        "stty rows {ROWS} cols {COLUMNS}; timeout 20 {} top {NODE}",
        sibling_binary("plimsoll")?.display()
    );
    let output = cluster
        .command("script")
        .args(["--quiet", "--command", &top, "/dev/null"])
        .output()?;
    let screen = String::from_utf8(output.stdout)?;

    let frames: Vec<&str> = screen.split(CLEAR_SCREEN).skip(1).collect();
    ensure!(frames.len() > 1, "{screen:?}");
    for frame in &frames {
        let fits_width = frame.lines().all(|line| line.chars().count() <= COLUMNS);
        ensure!(frame.lines().count() < ROWS && fits_width, "{screen:?}");
    }
    ensure!(screen.contains("━━"), "{screen:?}");

    println!("{}", frames[frames.len() - 1]);
    Ok(())
}

fn check_dashboard_has_data(cluster: &Cluster) -> Result<()> {
    // The panel on balance is empty without such a policy.
    let balance = json!({"line": {"cpuPercent": 70, "memoryPercent": 85}});
    cluster.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &balance)?;

    let path = xtask::workspace().join("deploy/monitoring/dashboard.json");
    let dashboard: Value = serde_json::from_slice(&fs::read(path)?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;

    let mut empty_queries: Vec<&str> = panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten()
        .filter_map(|target| target["expr"].as_str())
        .collect();
    ensure!(empty_queries.len() > 20);

    // An error means "not yet" here, and at the timeout it names the queries that are left.
    cluster.until("every query to have data", || {
        empty_queries.retain(|query| !query_has_data(cluster, query));
        ensure!(empty_queries.is_empty(), "{empty_queries:?}");
        Ok(true)
    })
}

/// Fills in Grafana's variables, and returns whether Prometheus has a result for the query.
fn query_has_data(cluster: &Cluster, query: &str) -> bool {
    let query = query
        .replace("$node", ".*")
        .replace("$__rate_interval", "1m");
    let url = format!("http://{PROMETHEUS_ADDRESS}");

    let output = cluster
        .command("promtool")
        .args(["query", "instant", &url, &query])
        .output();
    output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("=>"))
}
