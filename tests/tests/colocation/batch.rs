//! Batch resources, and Volcano's eviction.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

const CPU: &str = "kubernetes.io/batch-cpu";
const MEMORY: &str = "kubernetes.io/batch-memory";
const EVICTING: &str = "volcano.sh/offline-job-evicting";

fn until_offered(cluster: &Cluster) -> Result<()> {
    cluster.until_node("batch resources", |node| {
        node.batch
            .is_some_and(|batch| batch.cpu > Some(500) && batch.memory > Some(1 << 30))
    })
}

fn volcano(cluster: &Cluster, global: &str) -> Result<()> {
    cluster.run(&format!(
        "label node {NODE} volcano.sh/oversubscription=true"
    ))?;
    let metadata = json!({"name": "volcano-agent-configuration", "namespace": "volcano-system"});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "volcano-system"}})
            .to_string(),
    )?;
    let data = json!({"colocation-config": format!("{{\"globalConfig\": {global}}}")});
    cluster
        .apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
                .to_string(),
        )
        .map(drop)
}

/// The cores that a cgroup uses over a few seconds, by the guest's clock.
fn cores(cluster: &Cluster, dir: &str) -> Result<f64> {
    let sample = || -> Result<Vec<f64>> {
        let text = cluster.exec(&format!(
            "awk '/^usage_usec/ {{print $2}}' {dir}/cpu.stat; cat /proc/uptime"
        ))?;
        Ok(text
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    };
    let before = sample()?;
    sleep(Duration::from_secs(5));
    let after = sample()?;
    Ok((after[0] - before[0]) / 1e6 / (after[1] - before[1]))
}

#[test]
#[ignore = "needs the lab"]
fn an_online_deployment_throttles_a_batch_one() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.run(&format!(
        "label node {NODE} volcano.sh/oversubscription=true"
    ))?;
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    until_offered(&cluster)?;
    let offline = Workload::spinning("cputhrottle", 2)
        .request(CPU, "0.5")
        .limit(CPU, "4");
    cluster.start(&[offline
        .request(MEMORY, "512Mi")
        .limit(MEMORY, "512Mi")
        .owned_by("Deployment")])?;
    let dir = cluster.pod_dir(&cluster.pod("cputhrottle")?)?;
    ensure!(
        cluster.read(&dir, "cpu.max")? == "400000 100000"
            && cluster.read(&dir, "memory.max")? == "536870912"
    );
    ensure!(
        cluster.pod("cputhrottle")?["spec"]["containers"][0]["resources"]["requests"][CPU] == "500"
    );
    // Volcano's schema cannot turn the guard off, and every wait is long in an emulated guest.
    cluster.colocate(
        &json!({"cpu": {"fixedBudget": true, "latencyGuard": {"enabled": false}}, "batch": {}}),
    )?;
    cluster.until("the batch pod to fill the budget", || {
        Ok((1.2..1.7).contains(&cores(&cluster, &dir)?))
    })?;

    let online = Workload::spinning("press", 1)
        .request("cpu", "250m")
        .limit("cpu", "2");
    cluster.start(&[online
        .request("memory", "512Mi")
        .limit("memory", "512Mi")
        .owned_by("Deployment")])?;
    cluster.until("a lower quota", || {
        Ok(cluster.quota()?.is_some_and(|quota| quota < 750))
    })?;
    cluster.until("the batch pod to be throttled", || {
        Ok((0.3..0.75).contains(&cores(&cluster, &dir)?))
    })
}

#[test]
#[ignore = "needs the lab"]
fn limits_hold_before_a_pod_is_ready_and_absent_ones_stay_unlimited() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {}}))?;
    until_offered(&cluster)?;
    // The first thing that the container does is to read its pod's limits.
    let script = "cat $(find /host -maxdepth 3 -type d -name \"*pod$(echo $UID | tr - '?')*\" | sed 's|.*|&/cpu.max &/memory.max|'); exec sleep 1000000";
    let early = (Workload::new("early", script)
        .limit(CPU, "300")
        .limit(MEMORY, "64Mi"))
    .with(
        "spec containers 0 env",
        json!([{"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]),
    )
    .with(
        "spec volumes",
        json!([{"name": "cgroup", "hostPath": {"path": cluster.best_effort_dir()}}]),
    )
    .with(
        "spec containers 0 volumeMounts",
        json!([{"name": "cgroup", "mountPath": "/host", "readOnly": true}]),
    )
    .with(
        "spec readinessGates",
        json!([{"conditionType": "example.com/never"}]),
    );
    cluster.start(&[
        early,
        Workload::idle("open").request(CPU, "200"),
        Workload::idle("plain"),
    ])?;
    cluster.until("its first sight of its limits", || {
        Ok(cluster
            .run("logs early -n default")?
            .split_whitespace()
            .eq(["30000", "100000", "67108864"]))
    })?;

    let settings = |app| -> Result<String> {
        let dir = cluster.pod_dir(&cluster.pod(app)?)?;
        cluster.exec(&format!(
            "for d in {dir}/*/; do echo $(cat $d/cpu.max $d/cpu.weight $d/memory.max); done"
        ))
    };
    let limited = || {
        Ok(settings("early")?.contains("30000 100000 12 67108864")
            && settings("open")?.contains("max 100000 8 max"))
    };
    cluster.until("the containers' own settings", limited)?;
    let killed_whole = |app| {
        let dir = cluster.pod_dir(&cluster.pod(app)?)?;
        anyhow::Ok(cluster.read(&dir, "*/memory.oom.group")?.contains('1'))
    };
    cluster.throughout(8, "memory.oom.group", || {
        Ok(killed_whole("early")? && killed_whole("open")?)
    })?;
    cluster.exec("systemctl daemon-reload")?;
    ensure!(
        limited()?
            && settings("plain")?
                .lines()
                .all(|line| line == "max 100000 1 max")
    );

    cluster.run("delete colocationpolicy test")?;
    cluster.until_node("only what pods hold", |node| {
        node.batch.is_some_and(|batch| batch.cpu == Some(500))
    })?;
    cluster.restart_kubelet()?;
    ensure!(cluster.is_running("early")? && cluster.is_running("open")?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn page_cache_trips_no_watermark_and_real_use_takes_only_the_annotated_pod() -> Result<()> {
    let cluster = Cluster::clean()?;
    let marks = r#"{"evictingConfig": {"evictingMemoryHighWatermark": 12, "evictingMemoryLowWatermark": 10,
        "evictingCPUHighWatermark": 200, "evictingCPULowWatermark": 200}}"#;
    let script = "dd if=/dev/zero of=/cache bs=1M count=500 conv=fsync; echo written; dd if=/dev/zero bs=50M count=1 | sleep 1000000";
    let offline =
        Workload::new("offline", script).with("metadata annotations volcano.sh/qos-level", "BE");
    // A pod with no controller goes only if it consents.
    cluster.start(&[offline.evictable()])?;
    cluster.until("a full cache", || {
        Ok(cluster.run("logs offline -n default")?.contains("written"))
    })?;
    volcano(&cluster, marks)?;
    cluster.throughout(45, "no taint", || Ok(!cluster.is_tainted(EVICTING)?))?;

    cluster.start(&[Workload::holding("unmarked", 300)])?;
    cluster.until("the eviction", || {
        Ok(cluster.pod("offline")?.is_null() && cluster.is_tainted(EVICTING)?)
    })?;
    ensure!(cluster.is_running("unmarked")?);
    cluster.run("delete pod unmarked -n default")?;
    cluster.until("the taint to clear", || Ok(!cluster.is_tainted(EVICTING)?))
}
