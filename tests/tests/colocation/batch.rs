//! Tests of batch resources, and of eviction at Volcano's watermarks.
//!
//! *Batch resources* are extended resources through which a Node offers its unused CPU and memory.
//! Kubelet takes a pod that requests only those for best-effort, so the agent sets its limits.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
const BATCH_MEMORY: &str = "kubernetes.io/batch-memory";
const EVICTING_TAINT: &str = "volcano.sh/offline-job-evicting";
const GIB: u64 = 1 << 30;

fn until_batch_resources_are_offered(cluster: &Cluster) -> Result<()> {
    cluster.until_node("batch resources", |node| {
        node.batch
            .is_some_and(|batch| batch.cpu > Some(500) && batch.memory > Some(GIB))
    })
}

/// Gives the node the label with which it opts in to Volcano's oversubscription.
fn label_node_for_volcano(cluster: &Cluster) -> Result<()> {
    cluster.run(&format!(
        "label node {NODE} volcano.sh/oversubscription=true"
    ))?;
    Ok(())
}

/// Applies Volcano's ConfigMap, with this JSON text as its `globalConfig`.
fn apply_volcano_policy(cluster: &Cluster, global_config: &str) -> Result<()> {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "volcano-system"}});
    cluster.apply(&namespace.to_string())?;

    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "volcano-agent-configuration", "namespace": "volcano-system"},
        "data": {"colocation-config": format!(r#"{{"globalConfig": {global_config}}}"#)},
    });
    cluster.apply(&config_map.to_string())?;
    Ok(())
}

/// The CPU time that a cgroup has used, at one moment of the guest's clock.
struct CpuSample {
    usage_micros: f64,
    uptime_seconds: f64,
}

fn sample_cpu(cluster: &Cluster, dir: &str) -> Result<CpuSample> {
    let text = cluster.exec(&format!(
        "awk '/^usage_usec/ {{print $2}}' {dir}/cpu.stat; cat /proc/uptime"
    ))?;
    let numbers: Vec<f64> = text
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;

    Ok(CpuSample {
        usage_micros: numbers[0],
        uptime_seconds: numbers[1],
    })
}

/// Measures how many cores a cgroup uses, over 5 s.
fn measure_cores(cluster: &Cluster, dir: &str) -> Result<f64> {
    let before = sample_cpu(cluster, dir)?;
    sleep(Duration::from_secs(5));
    let after = sample_cpu(cluster, dir)?;

    let cpu_seconds = (after.usage_micros - before.usage_micros) / 1e6;
    Ok(cpu_seconds / (after.uptime_seconds - before.uptime_seconds))
}

#[test]
#[ignore = "needs the lab"]
fn an_online_deployment_throttles_a_batch_one() -> Result<()> {
    let cluster = Cluster::clean()?;
    label_node_for_volcano(&cluster)?;
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    until_batch_resources_are_offered(&cluster)?;

    let batch = Workload::spinning("cputhrottle", 2)
        .request(BATCH_CPU, "0.5")
        .limit(BATCH_CPU, "4")
        .request(BATCH_MEMORY, "512Mi")
        .limit(BATCH_MEMORY, "512Mi")
        .owned_by("Deployment");
    cluster.start(&[batch])?;

    // The batch limits are on the pod's cgroup, and admission has turned cores into millicores.
    let dir = cluster.pod_dir(&cluster.pod("cputhrottle")?)?;
    ensure!(cluster.read(&dir, "cpu.max")? == "400000 100000");
    ensure!(cluster.read(&dir, "memory.max")? == "536870912");
    let pod = cluster.pod("cputhrottle")?;
    ensure!(pod["spec"]["containers"][0]["resources"]["requests"][BATCH_CPU] == "500");

    // Every run queue wait is long in an emulated guest, so the latency guard must be off.
    // Volcano's schema cannot say that.
    cluster.colocate(&json!({
        "cpu": {"fixedBudget": true, "latencyGuard": {"enabled": false}},
        "batch": {},
    }))?;
    cluster.until("the batch pod to fill the budget", || {
        Ok((1.2..1.7).contains(&measure_cores(&cluster, &dir)?))
    })?;

    // An online pod that uses one core takes that core from the batch pod.
    let online = Workload::spinning("press", 1)
        .request("cpu", "250m")
        .limit("cpu", "2")
        .request("memory", "512Mi")
        .limit("memory", "512Mi")
        .owned_by("Deployment");
    cluster.start(&[online])?;
    cluster.until("a lower quota", || {
        Ok(cluster.quota()?.is_some_and(|quota| quota < 750))
    })?;
    cluster.until("the batch pod to be throttled", || {
        Ok((0.3..0.75).contains(&measure_cores(&cluster, &dir)?))
    })
}

/// Returns a batch pod that never becomes ready, and whose first act is to print the `cpu.max` and
/// `memory.max` of its pod's cgroup.
fn pod_that_prints_its_limits(cluster: &Cluster, name: &str) -> Workload {
    // The folder's name has the pod's UID, with dashes or underscores according to the driver.
    let script = "cat $(find /host -maxdepth 3 -type d -name \"*pod$(echo $UID | tr - '?')*\" \
                  | sed 's|.*|&/cpu.max &/memory.max|'); exec sleep 1000000";
    let env = json!([{"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
    let volumes = json!([{"name": "cgroup", "hostPath": {"path": cluster.best_effort_dir()}}]);
    let mounts = json!([{"name": "cgroup", "mountPath": "/host", "readOnly": true}]);
    let readiness_gates = json!([{"conditionType": "example.com/never"}]);

    Workload::new(name, script)
        .limit(BATCH_CPU, "300")
        .limit(BATCH_MEMORY, "64Mi")
        .with("spec containers 0 env", env)
        .with("spec volumes", volumes)
        .with("spec containers 0 volumeMounts", mounts)
        .with("spec readinessGates", readiness_gates)
}

/// Returns a line for each container of a pod, with its `cpu.max`, `cpu.weight` and `memory.max`.
fn container_settings(cluster: &Cluster, app: &str) -> Result<String> {
    let dir = cluster.pod_dir(&cluster.pod(app)?)?;
    cluster.exec(&format!(
        "for d in {dir}/*/; do echo $(cat $d/cpu.max $d/cpu.weight $d/memory.max); done"
    ))
}

/// Returns whether the pod has a container in which an OOM kill takes every process.
fn has_oom_group(cluster: &Cluster, app: &str) -> Result<bool> {
    let dir = cluster.pod_dir(&cluster.pod(app)?)?;
    Ok(cluster.read(&dir, "*/memory.oom.group")?.contains('1'))
}

#[test]
#[ignore = "needs the lab"]
fn limits_hold_before_a_pod_is_ready_and_absent_ones_stay_unlimited() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {}}))?;
    until_batch_resources_are_offered(&cluster)?;

    // `early` has batch limits, `open` has only a batch request, and `plain` is no batch pod.
    cluster.start(&[
        pod_that_prints_its_limits(&cluster, "early"),
        Workload::idle("open").request(BATCH_CPU, "200"),
        Workload::idle("plain"),
    ])?;
    cluster.until("its first sight of its limits", || {
        let log = cluster.run("logs early -n default")?;
        Ok(log.split_whitespace().eq(["30000", "100000", "67108864"]))
    })?;

    let batch_settings_hold = || {
        Ok(
            container_settings(&cluster, "early")?.contains("30000 100000 12 67108864")
                && container_settings(&cluster, "open")?.contains("max 100000 8 max"),
        )
    };
    cluster.until("the containers' own settings", batch_settings_hold)?;
    cluster.throughout(8, "memory.oom.group", || {
        Ok(has_oom_group(&cluster, "early")? && has_oom_group(&cluster, "open")?)
    })?;

    // The settings survive a reload of systemd, and the plain pod still has kubelet's.
    cluster.exec("systemctl daemon-reload")?;
    ensure!(batch_settings_hold()?);
    for line in container_settings(&cluster, "plain")?.lines() {
        ensure!(line == "max 100000 1 max");
    }

    // Without the policy, the Node keeps what its pods request, so kubelet admits them again.
    cluster.run("delete colocationpolicy test")?;
    cluster.until_node("only what pods hold", |node| {
        node.batch.is_some_and(|batch| batch.cpu == Some(500))
    })?;
    cluster.restart_kubelet()?;
    ensure!(cluster.is_running("early")?);
    ensure!(cluster.is_running("open")?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn page_cache_trips_no_watermark_and_real_use_takes_only_the_annotated_pod() -> Result<()> {
    let cluster = Cluster::clean()?;

    // This pod fills 500 MiB of page cache, and then holds 50 MiB. It has no controller, so it can
    // be evicted only if it is marked as evictable.
    let script = "dd if=/dev/zero of=/cache bs=1M count=500 conv=fsync; echo written; \
                  dd if=/dev/zero bs=50M count=1 | sleep 1000000";
    let offline = Workload::new("offline", script)
        .with("metadata annotations volcano.sh/qos-level", "BE")
        .evictable();
    cluster.start(&[offline])?;
    cluster.until("a full cache", || {
        Ok(cluster.run("logs offline -n default")?.contains("written"))
    })?;

    // The cache would pass the memory watermark if it counted. The CPU one is out of reach.
    let watermarks = r#"{"evictingConfig": {
        "evictingMemoryHighWatermark": 12, "evictingMemoryLowWatermark": 10,
        "evictingCPUHighWatermark": 200, "evictingCPULowWatermark": 200}}"#;
    label_node_for_volcano(&cluster)?;
    apply_volcano_policy(&cluster, watermarks)?;
    let is_tainted = || cluster.is_tainted(EVICTING_TAINT);
    cluster.throughout(45, "no taint", || Ok(!is_tainted()?))?;

    // Anonymous memory does pass it. The annotated pod is evicted, though another is the cause.
    cluster.start(&[Workload::holding("unmarked", 300)])?;
    cluster.until("the eviction", || {
        Ok(cluster.pod("offline")?.is_null() && is_tainted()?)
    })?;
    ensure!(cluster.is_running("unmarked")?);

    cluster.run("delete pod unmarked -n default")?;
    cluster.until("the taint to clear", || Ok(!is_tainted()?))
}
