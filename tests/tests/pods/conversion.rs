//! Tests of *conversion*, by which unchanged workloads run on batch resources.
//!
//! At admission, Plimsoll rewrites the CPU and memory of a selected pod as the extended resources
//! `batch-cpu` and `batch-memory`. That makes the pod best-effort, so the agent sets its limits.

use anyhow::{Result, ensure};
use plimsoll_core::model::Pod;
use plimsoll_tests::{Cluster, Injector, Workload};
use serde_json::{Value, json};
use xtask::lab::Cgroup;

/// The annotation that names the policy that has converted a pod.
const CONVERTED_BY: &str = "plimsoll.dev/batch-converted-by";

/// The annotation that names the policy that would have converted a pod, but only observes.
const OBSERVED_BY: &str = "plimsoll.dev/batch-observed-by";

/// Returns a pod with ordinary requests and an init container, which exits at once.
fn worker() -> Workload {
    let init_container = json!({
        "name": "init",
        "image": "localhost/busybox",
        "imagePullPolicy": "Never",
        "command": ["true"],
        "resources": {"limits": {"cpu": "200m"}},
    });

    Workload::new("work", "true")
        .request("cpu", "0.3")
        .request("memory", "64Mi")
        .limit("memory", "128Mi")
        .with("spec restartPolicy", "Never")
        .with("spec initContainers", json!([init_container]))
}

/// Returns whether admission, in a dry run, gives `pod` this annotation with the policy's name.
fn gets_annotation(cluster: &Cluster, pod: &Workload, key: &str) -> Result<bool> {
    Ok(cluster.admitted(pod)?["metadata"]["annotations"][key] == "test")
}

fn is_converted(cluster: &Cluster, pod: &Workload) -> Result<bool> {
    gets_annotation(cluster, pod, CONVERTED_BY)
}

/// Applies a policy that converts the pods of one namespace, except those of the app `web`.
fn convert_namespace(cluster: &Cluster, namespace: &str) -> Result<()> {
    let all_but_web = json!({"key": "app", "operator": "NotIn", "values": ["web"]});
    let convert = json!({
        "namespaces": [namespace],
        "podSelector": {"matchExpressions": [all_but_web]},
    });
    cluster.colocate(&json!({"batch": {"convert": convert}}))
}

fn apply_limit_range(cluster: &Cluster, limit: &Value) -> Result<()> {
    let limit_range = json!({
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "test", "namespace": "default"},
        "spec": {"limits": [limit]},
    });

    cluster.apply(&limit_range.to_string())?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_unchanged_job_runs_on_a_node_whose_ordinary_cpu_is_all_requested() -> Result<()> {
    let cluster = Cluster::clean()?;

    // An idle online pod requests all the CPU that the agent leaves.
    let agent = Pod::from_api(&serde_json::from_value(cluster.agent_pod()?)?).unwrap_or_default();
    let unrequested = cluster.node()?.status.allocatable - agent.requests;
    let online = Workload::idle("online").request("cpu", &format!("{}m", unrequested.cpu.0));
    cluster.start(&[online])?;

    convert_namespace(&cluster, "default")?;
    cluster.until("the conversion", || is_converted(&cluster, &worker()))?;

    check_job_is_converted_and_runs(&cluster)?;
    check_unselected_and_bound_pods_are_spared(&cluster)?;
    check_refused_edit_changes_nothing(&cluster)?;
    check_limit_range_minimum_stops_conversion(&cluster)?;
    check_observing_policy_only_annotates(&cluster)
}

fn check_job_is_converted_and_runs(cluster: &Cluster) -> Result<()> {
    // The worker has no CPU limit, so it gets this default, which must be converted too.
    let default_limit =
        json!({"type": "Container", "default": {"cpu": "400m"}, "max": {"cpu": "1"}});
    apply_limit_range(cluster, &default_limit)?;

    let template = json!({"metadata": {"labels": {"app": "work"}}, "spec": worker().0["spec"]});
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "work", "namespace": "default"},
        "spec": {"template": template},
    });
    cluster.apply(&job.to_string())?;
    cluster.until("the Job to finish", || {
        Ok(cluster.get("job work -n default")?["status"]["succeeded"] == 1)
    })?;

    let pod = cluster.pod("work")?;
    let converted = json!({
        "requests": {
            "cpu": "0",
            "memory": "0",
            "kubernetes.io/batch-cpu": "300",
            "kubernetes.io/batch-memory": "64Mi",
        },
        "limits": {
            "cpu": "0",
            "memory": "0",
            "kubernetes.io/batch-cpu": "400",
            "kubernetes.io/batch-memory": "128Mi",
        },
    });
    ensure!(pod["status"]["qosClass"] == "BestEffort", "{pod}");
    ensure!(
        pod["spec"]["containers"][0]["resources"] == converted,
        "{pod}"
    );

    // An annotation keeps what each container had before.
    let annotation = pod["metadata"]["annotations"]["plimsoll.dev/original-resources"].as_str();
    let original: Value = annotation.unwrap_or_default().parse()?;
    let init_resources = json!({"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}});
    ensure!(original["init"] == init_resources, "{original}");
    Ok(())
}

fn check_unselected_and_bound_pods_are_spared(cluster: &Cluster) -> Result<()> {
    let unselected = worker().with("metadata labels app", "web");
    let bound = worker().with("spec nodeName", "any");

    for pod in [unselected, bound] {
        let pod = pod.with("metadata name", "spared");
        ensure!(!is_converted(cluster, &pod)?, "{pod:?}");
    }
    Ok(())
}

/// A policy may not convert the pods of `kube-system`.
fn check_refused_edit_changes_nothing(cluster: &Cluster) -> Result<()> {
    convert_namespace(cluster, "kube-system")?;
    cluster.throughout(6, "the last good version", || {
        is_converted(cluster, &worker())
    })?;

    convert_namespace(cluster, "default")
}

/// A converted pod requests no ordinary CPU, so a LimitRange with a minimum would refuse it.
fn check_limit_range_minimum_stops_conversion(cluster: &Cluster) -> Result<()> {
    let minimum = json!({"type": "Container", "min": {"cpu": "10m"}});
    apply_limit_range(cluster, &minimum)?;

    cluster.until("pods to pass unchanged", || {
        Ok(!is_converted(cluster, &worker())?)
    })?;
    let status = cluster.get("colocationpolicy test")?["status"].to_string();
    ensure!(status.contains("a LimitRange there"));

    cluster.run("delete limitrange test -n default")?;
    Ok(())
}

fn check_observing_policy_only_annotates(cluster: &Cluster) -> Result<()> {
    let is_observed = || gets_annotation(cluster, &worker(), OBSERVED_BY);

    cluster.run("annotate colocationpolicy test plimsoll.dev/observe=true")?;
    cluster.until("a pod that is only annotated", is_observed)?;
    ensure!(cluster.admitted(&worker())?["status"]["qosClass"] == "Burstable");

    cluster.run("delete colocationpolicy test")?;
    cluster.until("no more of it", || Ok(!is_observed()?))
}

#[test]
#[ignore = "needs the lab"]
fn a_converted_pod_with_an_injected_sidecar_keeps_its_limits() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {"convert": {"namespaces": ["default"]}}}))?;

    // By its name, this webhook runs after Plimsoll's.
    let injector = Injector::start(&cluster, "vault-agent-injector")?;

    let script = print_own_limits_script(&cluster);
    let main = Workload::new("meshed", &script)
        .request("cpu", "100m")
        .limit("cpu", "300m")
        .limit("memory", "128Mi");
    let sidecar = Workload::new("meshed", &script)
        .limit("cpu", "100m")
        .limit("memory", "32Mi");
    let manifest = injector.injecting(main, "proxy", sidecar);
    cluster.until("the conversion", || is_converted(&cluster, &manifest))?;
    cluster.start(&[manifest])?;

    let pod = cluster.pod("meshed")?;
    ensure!(pod["status"]["qosClass"] == "BestEffort", "{pod}");

    // The main container had its own limits from the start.
    let log = || cluster.run("logs meshed -c main -n default");
    cluster.until("its first sight of its limits", || {
        Ok(log()?.lines().count() == 2)
    })?;
    let first_limits = log()?;
    ensure!(
        first_limits.lines().eq(["134217728", "30000"]),
        "it started with {first_limits:?}"
    );

    // Each container's cgroup has its own limits, and the pod's has their sum.
    let pod_dir = cluster.pod_dir(&pod)?;
    let main_dir = container_dir(&pod_dir, &pod, 0);
    let sidecar_dir = container_dir(&pod_dir, &pod, 1);
    let all_limits_hold = || {
        Ok(cgroup_limits(&cluster, &pod_dir)? == "167772160 40000"
            && cgroup_limits(&cluster, &main_dir)? == "134217728 30000"
            && cgroup_limits(&cluster, &sidecar_dir)? == "33554432 10000")
    };
    cluster.until("each container's own limits", all_limits_hold)?;

    // A reload makes systemd write `memory.oom.group` of every unit, so that is checked before.
    if cluster.options().cgroup == Cgroup::V2 {
        let pod_weight = cluster.read(&pod_dir, "cpu.weight")?;
        ensure!(pod_weight == "1", "the pod's weight is not kubelet's");

        cluster.throughout(6, "memory.oom.group", || {
            Ok(cluster.read(&main_dir, "memory.oom.group")? == "1"
                && cluster.read(&sidecar_dir, "memory.oom.group")? == "1")
        })?;
    }

    cluster.exec("systemctl daemon-reload")?;
    cluster.until("the same limits after a reload", all_limits_hold)
}

/// Returns a script whose first act is to read its container's memory limit and CPU quota, as a JVM
/// does. It prints each on a line.
fn print_own_limits_script(cluster: &Cluster) -> String {
    let files = match cluster.options().cgroup {
        Cgroup::V1 => "memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us",
        Cgroup::V2 => "memory.max cpu.max",
    };

    format!(
        "cd /sys/fs/cgroup; for file in {files}; do read limit rest < $file; echo $limit; done; \
         exec sleep 1000000"
    )
}

/// Returns a shell pattern that matches the cgroup folder of the pod's container at `index`.
fn container_dir(pod_dir: &str, pod: &Value, index: usize) -> String {
    let id = pod["status"]["containerStatuses"][index]["containerID"]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("containerd://");
    format!("{pod_dir}/*{id}*")
}

/// Returns a cgroup's memory limit in bytes, a space, and its CPU quota in microseconds.
fn cgroup_limits(cluster: &Cluster, dir: &str) -> Result<String> {
    let memory_file = match cluster.options().cgroup {
        Cgroup::V1 => "memory.limit_in_bytes",
        Cgroup::V2 => "memory.max",
    };
    let memory = cluster.read(&Cluster::memory_dir(dir), memory_file)?;
    let quota = cluster.read(dir, cluster.quota_file().name)?;

    // On cgroup v2, the period follows the quota.
    Ok(format!("{memory} {}", quota.trim_end_matches(" 100000")))
}
