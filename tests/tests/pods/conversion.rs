//! Unchanged workloads on batch resources.

use anyhow::{Result, ensure};
use plimsoll_core::model::Pod;
use plimsoll_tests::{Cluster, Injector, Workload};
use serde_json::{Value, json};
use xtask::lab::Cgroup;

const CONVERTED: &str = "plimsoll.dev/batch-converted-by";
const OBSERVED: &str = "plimsoll.dev/batch-observed-by";

fn worker() -> Workload {
    let init = json!([{"name": "init", "image": "localhost/busybox", "imagePullPolicy": "Never",
        "command": ["true"], "resources": {"limits": {"cpu": "200m"}}}]);
    (Workload::new("work", "true")
        .request("cpu", "0.3")
        .request("memory", "64Mi")
        .limit("memory", "128Mi"))
    .with("spec restartPolicy", "Never")
    .with("spec initContainers", init)
}

fn is_marked(cluster: &Cluster, pod: &Workload, key: &str) -> Result<bool> {
    Ok(cluster.admitted(pod)?["metadata"]["annotations"][key] == "test")
}

fn apply(cluster: &Cluster, kind: &str, spec: Value) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "test", "namespace": "default"}, "spec": spec});
    cluster.apply(&object.to_string()).map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn an_unchanged_job_runs_on_a_node_whose_ordinary_cpu_is_all_requested() -> Result<()> {
    let cluster = Cluster::clean()?;
    let agent = Pod::from_api(&serde_json::from_value(cluster.agent_pod()?)?).unwrap_or_default();
    let left = (cluster.node()?.status.allocatable - agent.requests).cpu.0;
    cluster.start(&[Workload::idle("online").request("cpu", &format!("{left}m"))])?;
    let selector =
        json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]});
    let policy = |namespace| json!({"batch": {"convert": {"namespaces": [namespace], "podSelector": selector}}});
    cluster.colocate(&policy("default"))?;
    cluster.until("the conversion", || {
        is_marked(&cluster, &worker(), CONVERTED)
    })?;

    apply(
        &cluster,
        "LimitRange",
        json!({"limits": [{"type": "Container", "default": {"cpu": "400m"}, "max": {"cpu": "1"}}]}),
    )?;
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work", "namespace": "default"},
        "spec": {"template": {"metadata": {"labels": {"app": "work"}}, "spec": worker().0["spec"]}}});
    cluster.apply(&job.to_string())?;
    cluster.until("the Job to finish", || {
        Ok(cluster.get("job work -n default")?["status"]["succeeded"] == 1)
    })?;
    let pod = cluster.pod("work")?;
    let resources = json!({
        "requests": {"cpu": "0", "memory": "0", "kubernetes.io/batch-cpu": "300", "kubernetes.io/batch-memory": "64Mi"},
        "limits": {"cpu": "0", "memory": "0", "kubernetes.io/batch-cpu": "400", "kubernetes.io/batch-memory": "128Mi"},
    });
    ensure!(
        pod["status"]["qosClass"] == "BestEffort"
            && pod["spec"]["containers"][0]["resources"] == resources,
        "{pod}"
    );
    let original = pod["metadata"]["annotations"]["plimsoll.dev/original-resources"].as_str();
    let original: Value = original.unwrap_or_default().parse()?;
    ensure!(
        original["init"] == json!({"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}}),
        "{original}"
    );

    for spared in [
        worker().with("metadata labels app", "web"),
        worker().with("spec nodeName", "any"),
    ] {
        let spared = spared.with("metadata name", "spared");
        ensure!(!is_marked(&cluster, &spared, CONVERTED)?, "{spared:?}");
    }
    // A refused edit changes nothing, and a LimitRange that would refuse converted pods stops it.
    cluster.colocate(&policy("kube-system"))?;
    cluster.throughout(6, "the last good version", || {
        is_marked(&cluster, &worker(), CONVERTED)
    })?;
    cluster.colocate(&policy("default"))?;
    apply(
        &cluster,
        "LimitRange",
        json!({"limits": [{"type": "Container", "min": {"cpu": "10m"}}]}),
    )?;
    cluster.until("pods to pass unchanged", || {
        Ok(!is_marked(&cluster, &worker(), CONVERTED)?)
    })?;
    ensure!(
        cluster.get("colocationpolicy test")?["status"]
            .to_string()
            .contains("a LimitRange there")
    );
    cluster.run("delete limitrange test -n default")?;

    cluster.run("annotate colocationpolicy test plimsoll.dev/observe=true")?;
    cluster.until("a pod that is only annotated", || {
        is_marked(&cluster, &worker(), OBSERVED)
    })?;
    ensure!(cluster.admitted(&worker())?["status"]["qosClass"] == "Burstable");
    cluster.run("delete colocationpolicy test")?;
    cluster.until("no more of it", || {
        Ok(!is_marked(&cluster, &worker(), OBSERVED)?)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_converted_pod_with_an_injected_sidecar_keeps_its_limits() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {"convert": {"namespaces": ["default"]}}}))?;
    let injector = Injector::start(&cluster, "vault-agent-injector")?;

    // The first thing that each container does is to read its own limits, as a JVM does.
    let (limit_files, quota_file) = match cluster.options().cgroup {
        Cgroup::V1 => (
            "memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us",
            "cpu.cfs_quota_us",
        ),
        Cgroup::V2 => ("memory.max cpu.max", "cpu.max"),
    };
    let script = format!(
        "cd /sys/fs/cgroup; for file in {limit_files}; do read limit rest < $file; echo $limit; done; exec sleep 1000000"
    );
    let limited = |cpu, memory| {
        Workload::new("meshed", &script)
            .limit("cpu", cpu)
            .limit("memory", memory)
    };
    let main = limited("300m", "128Mi").request("cpu", "100m");
    let pod = injector.injecting(main, "proxy", limited("100m", "32Mi"));
    cluster.until("the conversion", || is_marked(&cluster, &pod, CONVERTED))?;
    cluster.start(&[pod])?;

    let pod = cluster.pod("meshed")?;
    ensure!(pod["status"]["qosClass"] == "BestEffort", "{pod}");
    let logs = || cluster.run("logs meshed -c main -n default");
    cluster.until("its first sight of its limits", || {
        Ok(logs()?.lines().count() == 2)
    })?;
    ensure!(
        logs()?.lines().eq(["134217728", "30000"]),
        "it started with {:?}",
        logs()?
    );

    let pod_dir = cluster.pod_dir(&pod)?;
    let limits_in = |dir: &str| {
        let memory_file = if cluster.options().cgroup == Cgroup::V1 {
            "memory.limit_in_bytes"
        } else {
            "memory.max"
        };
        let memory = cluster.read(&Cluster::memory_dir(dir), memory_file)?;
        let quota = cluster.read(dir, quota_file)?;
        anyhow::Ok(format!("{memory} {}", quota.trim_end_matches(" 100000")))
    };
    let container_dir = |index: usize| {
        let id = pod["status"]["containerStatuses"][index]["containerID"].as_str();
        format!(
            "{pod_dir}/*{}*",
            id.unwrap_or_default().trim_start_matches("containerd://")
        )
    };
    let all_hold = || {
        Ok(limits_in(&pod_dir)? == "167772160 40000"
            && limits_in(&container_dir(0))? == "134217728 30000"
            && limits_in(&container_dir(1))? == "33554432 10000")
    };
    cluster.until("each container's own limits", all_hold)?;

    // A reload makes systemd write `memory.oom.group` of every unit, so that is checked before.
    if cluster.options().cgroup == Cgroup::V2 {
        ensure!(
            cluster.read(&pod_dir, "cpu.weight")? == "1",
            "the pod's weight is not kubelet's"
        );
        let killed_whole = |index| cluster.read(&container_dir(index), "memory.oom.group");
        cluster.throughout(6, "memory.oom.group", || {
            Ok(killed_whole(0)? == "1" && killed_whole(1)? == "1")
        })?;
    }

    cluster.exec("systemctl daemon-reload")?;
    cluster.until("the same limits after a reload", all_hold)
}
