//! `assess` before anything is installed, as a reader, over a Prometheus that scrapes kubelet.

use std::{
    fs,
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, PodHistory, PrometheusServer, Workload, backfill};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{ask, installed, refusal};

const URL: &str = "http://127.0.0.1:9090";
const STEP: u64 = 300;

fn promql(cluster: &Cluster, at: u64, query: &str) -> Result<f64> {
    let output = cluster
        .command("promtool")
        .args([
            "query",
            "instant",
            "--format=json",
            &format!("--time={at}"),
            URL,
            query,
        ])
        .output()?;
    let found: Value = serde_json::from_slice(&output.stdout)?;
    Ok(found[0]["value"][1].as_str().context("no value")?.parse()?)
}

#[test]
#[ignore = "needs the lab"]
fn a_reader_gets_kubectls_requests_and_promqls_use_and_policies_that_apply() -> Result<()> {
    let (cluster, folder) = (installed(&[])?, tempfile::tempdir()?);
    cluster.helm(&["uninstall", "plimsoll", "--wait"])?;
    cluster.run("delete --ignore-not-found -f deploy/crds")?;
    let web = Workload::spinning("web", 1)
        .request("cpu", "400m")
        .limit("cpu", "450m")
        .request("memory", "100Mi");
    cluster.start(&[
        web.owned_by("Deployment"),
        Workload::holding("cache", 50).request("cpu", "300m"),
    ])?;

    let account = "assess-reader";
    cluster.run(&format!("delete clusterrole,clusterrolebinding,serviceaccount {account} -n default --ignore-not-found"))?;
    cluster.run(&format!("create serviceaccount {account} -n default"))?;
    cluster.run(&format!(
        "create clusterrole {account} --verb=list --resource=nodes,pods"
    ))?;
    cluster.run(&format!("create clusterrolebinding {account} --clusterrole={account} --serviceaccount=default:{account}"))?;
    let (token, pki) = (
        cluster.run(&format!("create token {account} -n default"))?,
        |name| cluster.kubeconfig().with_file_name(name),
    );
    let [kubeconfig, policies] =
        ["kubeconfig", "policies.yaml"].map(|name| folder.path().join(name).display().to_string());
    let config = json!({
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1", "certificate-authority": pki("ca.crt")}}],
        "users": [{"name": "a", "user": {"token": token.trim()}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}], "current-context": "a",
    });
    fs::write(&kubeconfig, config.to_string())?;
    let reader = ["assess", "--kubeconfig", &kubeconfig];
    ensure!(refusal(&cluster, &reader)?.contains("give --prometheus URL"));

    // Two days of an earlier pod of the Deployment, and then what kubelet reports.
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    backfill(
        folder.path(),
        (now - 2 * STEP) as i64,
        &[PodHistory {
            name: "web-5d9c7b-x2k4m",
            age_hours: 48,
            cores: 0.1,
            memory_mib: 64,
        }],
    )?;
    let job = json!({
        "job_name": "cadvisor", "scheme": "https", "metrics_path": format!("/api/v1/nodes/{NODE}/proxy/metrics/cadvisor"),
        "tls_config": {"ca_file": pki("ca.crt"), "cert_file": pki("admin.crt"), "key_file": pki("admin.key")},
        "static_configs": [{"targets": ["127.0.0.1:443"]}],
    });
    let config = json!({"global": {"scrape_interval": "10s"}, "scrape_configs": [job]});
    let _server = PrometheusServer::start(
        cluster.command("prometheus"),
        "127.0.0.1:9090",
        folder.path(),
        &config,
        &json!({}),
    )?;
    let end = (UNIX_EPOCH.elapsed()?.as_secs() + 60).next_multiple_of(STEP);
    sleep(Duration::from_secs(end + 15).saturating_sub(UNIX_EPOCH.elapsed()?));

    let found = ask(
        &cluster,
        &[&reader[..], &["--prometheus", URL, "--policies", &policies]].concat(),
    )?;
    let pool = &found["pools"][0];
    let containers = r#"{container!="",pod!=""}"#;
    let millis = promql(
        &cluster,
        end,
        &format!("1000 * sum(rate(container_cpu_usage_seconds_total{containers}[5m]))"),
    )?;
    let bytes = promql(
        &cluster,
        end,
        &format!("sum(max_over_time(container_memory_working_set_bytes{containers}[5m]))"),
    )?;
    println!("PromQL has {millis:.1} millicores and {bytes} bytes; assess has {found:#}");
    let [cpu, memory] =
        ["cpuMillis", "memoryBytes"].map(|key| pool["usage"][key].as_f64().unwrap_or_default());
    ensure!(millis > 20.0 && (cpu - millis).abs() <= 2.0 && (memory / bytes - 1.0).abs() < 0.001);
    let described = cluster.run(&format!("describe node {NODE}"))?;
    let requested = |name: &str| {
        described
            .lines()
            .rev()
            .find_map(|line| line.trim().strip_prefix(name)?.split_whitespace().next())
    };
    let mib = pool["requests"]["memoryBytes"].as_u64().unwrap_or_default() >> 20;
    let own = [
        format!("{}m", pool["requests"]["cpuMillis"]),
        format!("{mib}Mi"),
    ];
    ensure!(
        [requested("cpu "), requested("memory ")] == own.each_ref().map(|it| Some(it.as_str())),
        "{described}"
    );
    ensure!(
        pool["name"] == "test-pool"
            && pool["confident"] == false
            && pool["days"].as_f64() > Some(1.9)
    );

    cluster.upgrade(&[])?;
    cluster.run(&format!("apply -f {policies}"))?;
    cluster.until("an agent that observes", || {
        Ok(cluster.plimsoll(&["status"])?.contains("observing"))
    })?;
    cluster.plimsoll(&["validate", "-f", &policies])?;
    ensure!(cluster.node()?.amplified.is_none());
    Ok(())
}
