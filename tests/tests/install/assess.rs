//! A test of `plimsoll assess` before anything is installed.
//!
//! The command runs under an account that can only list nodes and pods, against a Prometheus that
//! scrapes kubelet. Its numbers must agree with those of PromQL and `kubectl describe`.

use std::{
    fs,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, MIB, PodHistory, PrometheusServer, Workload, backfill};
use serde_json::{Value, json};
use tempfile::tempdir;
use xtask::lab::NODE;

use crate::{installed, plimsoll_error, plimsoll_json};

const PROMETHEUS_ADDRESS: &str = "127.0.0.1:9090";
const PROMETHEUS_URL: &str = "http://127.0.0.1:9090";

/// The interval at which `assess` samples history.
const STEP_SECONDS: u64 = 300;

#[test]
#[ignore = "needs the lab"]
fn a_reader_gets_kubectls_requests_and_promqls_use_and_policies_that_apply() -> Result<()> {
    let cluster = installed(&[])?;
    let folder = tempdir()?;
    let kubeconfig = folder.path().join("kubeconfig").display().to_string();
    let policies = folder.path().join("policies.yaml").display().to_string();

    cluster.helm(&["uninstall", "plimsoll", "--wait"])?;
    cluster.run("delete --ignore-not-found -f deploy/crds")?;
    start_workloads(&cluster)?;
    write_reader_kubeconfig(&cluster, &kubeconfig)?;

    // The command has no source of history yet, and must ask for one.
    let error = plimsoll_error(&cluster, &["assess", "--kubeconfig", &kubeconfig])?;
    ensure!(error.contains("give --prometheus URL"));

    backfill_earlier_pod(folder.path())?;
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        PROMETHEUS_ADDRESS,
        folder.path(),
        &prometheus_config(&cluster),
        &json!({}),
    )?;
    let step_end = sleep_past_next_step()?;

    let arguments = [
        "assess",
        "--kubeconfig",
        &kubeconfig,
        "--prometheus",
        PROMETHEUS_URL,
        "--policies",
        &policies,
    ];
    let assessment = plimsoll_json(&cluster, &arguments)?;
    println!("assess has {assessment:#}");

    let pool = &assessment["pools"][0];
    check_usage_matches_promql(&cluster, pool, step_end)?;
    check_requests_match_kubectl(&cluster, pool)?;
    ensure!(pool["name"] == "test-pool");
    ensure!(pool["confident"] == false);
    ensure!(pool["days"].as_f64() > Some(1.9));

    // The policies that it wrote are valid, and only observe.
    cluster.upgrade(&[])?;
    cluster.run(&format!("apply -f {policies}"))?;
    cluster.until("an agent that observes", || {
        Ok(cluster.plimsoll(&["status"])?.contains("observing"))
    })?;
    cluster.plimsoll(&["validate", "-f", &policies])?;
    ensure!(cluster.node()?.amplified.is_none());
    Ok(())
}

fn start_workloads(cluster: &Cluster) -> Result<()> {
    let web = Workload::spinning("web", 1)
        .request("cpu", "400m")
        .limit("cpu", "450m")
        .request("memory", "100Mi")
        .owned_by("Deployment");
    let cache = Workload::holding("cache", 50).request("cpu", "300m");

    cluster.start(&[web, cache])
}

/// Returns the path of one of the lab's certificates or keys.
fn pki_file(cluster: &Cluster, name: &str) -> PathBuf {
    cluster.kubeconfig().with_file_name(name)
}

/// Creates a service account that can only list nodes and pods, and writes its kubeconfig.
fn write_reader_kubeconfig(cluster: &Cluster, path: &str) -> Result<()> {
    let account = "assess-reader";
    cluster.run(&format!(
        "delete clusterrole,clusterrolebinding,serviceaccount {account} \
         -n default --ignore-not-found"
    ))?;

    cluster.run(&format!("create serviceaccount {account} -n default"))?;
    cluster.run(&format!(
        "create clusterrole {account} --verb=list --resource=nodes,pods"
    ))?;
    cluster.run(&format!(
        "create clusterrolebinding {account} \
         --clusterrole={account} --serviceaccount=default:{account}"
    ))?;
    let token = cluster.run(&format!("create token {account} -n default"))?;

    let server = json!({
        "server": "https://127.0.0.1",
        "certificate-authority": pki_file(cluster, "ca.crt"),
    });
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": server}],
        "users": [{"name": "a", "user": {"token": token.trim()}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    });
    Ok(fs::write(path, kubeconfig.to_string())?)
}

/// Stores two days of an earlier pod of the Deployment `web`. They end two steps ago, so that the
/// last step has only what kubelet reports.
fn backfill_earlier_pod(folder: &Path) -> Result<()> {
    let end = UNIX_EPOCH.elapsed()?.as_secs() - 2 * STEP_SECONDS;
    let earlier_pod = PodHistory {
        name: "web-5d9c7b-x2k4m",
        age_hours: 48,
        cores: 0.1,
        memory_mib: 64,
    };

    backfill(folder, end as i64, &[earlier_pod])?;
    Ok(())
}

/// Returns a configuration with which Prometheus scrapes kubelet's cAdvisor through the API server.
fn prometheus_config(cluster: &Cluster) -> Value {
    let job = json!({
        "job_name": "cadvisor",
        "scheme": "https",
        "metrics_path": format!("/api/v1/nodes/{NODE}/proxy/metrics/cadvisor"),
        "tls_config": {
            "ca_file": pki_file(cluster, "ca.crt"),
            "cert_file": pki_file(cluster, "admin.crt"),
            "key_file": pki_file(cluster, "admin.key"),
        },
        "static_configs": [{"targets": ["127.0.0.1:443"], "labels": {"node": NODE}}],
    });

    json!({"global": {"scrape_interval": "10s"}, "scrape_configs": [job]})
}

/// Sleeps until 15 s after the end of the first step that has at least a minute of scrapes.
/// Returns that end as a Unix time.
fn sleep_past_next_step() -> Result<u64> {
    let in_a_minute = UNIX_EPOCH.elapsed()?.as_secs() + 60;
    let step_end = in_a_minute.next_multiple_of(STEP_SECONDS);

    let wake_time = Duration::from_secs(step_end + 15);
    sleep(wake_time.saturating_sub(UNIX_EPOCH.elapsed()?));
    Ok(step_end)
}

/// Evaluates a query at a Unix time, and returns the value of its first series.
fn promql(cluster: &Cluster, time: u64, query: &str) -> Result<f64> {
    let output = cluster
        .command("promtool")
        .args(["query", "instant", "--format=json"])
        .arg(format!("--time={time}"))
        .args([PROMETHEUS_URL, query])
        .output()?;

    let series: Value = serde_json::from_slice(&output.stdout)?;
    let value = series[0]["value"][1].as_str().context("no value")?;
    Ok(value.parse()?)
}

fn check_usage_matches_promql(cluster: &Cluster, pool: &Value, time: u64) -> Result<()> {
    // The cgroup of all pods also holds their pause containers, so the greater of the two counts.
    let mut expected_millicores: f64 = 0.0;
    let mut expected_bytes: f64 = 0.0;
    for cgroups in [r#"{container!="",pod!=""}"#, r#"{id="/kubepods.slice"}"#] {
        let cpu = format!("1000 * sum(rate(container_cpu_usage_seconds_total{cgroups}[5m]))");
        let memory = format!("sum(max_over_time(container_memory_working_set_bytes{cgroups}[5m]))");
        expected_millicores = expected_millicores.max(promql(cluster, time, &cpu)?);
        expected_bytes = expected_bytes.max(promql(cluster, time, &memory)?);
    }
    println!("PromQL has {expected_millicores:.1} millicores and {expected_bytes} bytes");

    let millicores = pool["usage"]["cpuMillis"].as_f64().unwrap_or_default();
    let bytes = pool["usage"]["memoryBytes"].as_f64().unwrap_or_default();
    ensure!(expected_millicores > 20.0);
    ensure!((millicores - expected_millicores).abs() <= 2.0);
    ensure!((bytes / expected_bytes - 1.0).abs() < 0.001);
    Ok(())
}

fn check_requests_match_kubectl(cluster: &Cluster, pool: &Value) -> Result<()> {
    let description = cluster.run(&format!("describe node {NODE}"))?;

    // The last line that starts with a resource's name is in the table "Allocated resources".
    let described_request = |prefix: &str| {
        let mut lines = description.lines().rev();
        lines.find_map(|line| line.trim().strip_prefix(prefix)?.split_whitespace().next())
    };

    let cpu = format!("{}m", pool["requests"]["cpuMillis"]);
    let bytes = pool["requests"]["memoryBytes"].as_u64().unwrap_or_default();
    let memory = format!("{}Mi", bytes / MIB);
    ensure!(
        described_request("cpu ") == Some(cpu.as_str()),
        "{description}"
    );
    ensure!(
        described_request("memory ") == Some(memory.as_str()),
        "{description}"
    );
    Ok(())
}
