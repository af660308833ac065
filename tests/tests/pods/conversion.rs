//! Unchanged workloads on batch resources.

use anyhow::{Result, ensure};
use plimsoll::model::Pod;
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};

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

/// What admission makes of the pod.
fn admitted(cluster: &Cluster, pod: &Workload) -> Result<Value> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, pod.0.to_string())?;
    let text =
        cluster.run(&format!("create --dry-run=server -o json -f {}", file.path().display()))?;
    Ok(serde_json::from_str(&text)?)
}

fn is_marked(cluster: &Cluster, pod: &Workload, key: &str) -> Result<bool> {
    Ok(admitted(cluster, pod)?["metadata"]["annotations"][key] == "test")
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
    cluster.until("the conversion", || is_marked(&cluster, &worker(), CONVERTED))?;

    apply(
        &cluster,
        "LimitRange",
        json!({"limits": [{"type": "Container", "default": {"cpu": "400m"}, "max": {"cpu": "1"}}]}),
    )?;
    apply(&cluster, "ResourceQuota", json!({"hard": {"requests.cpu": format!("{left}m")}}))?;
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
    cluster.run("delete resourcequota test -n default")?;

    for spared in
        [worker().with("metadata labels app", "web"), worker().with("spec nodeName", "any")]
    {
        let spared = spared.with("metadata name", "spared");
        ensure!(!is_marked(&cluster, &spared, CONVERTED)?, "{spared:?}");
    }
    // A refused edit changes nothing, and a LimitRange that would refuse converted pods stops it.
    cluster.colocate(&policy("kube-system"))?;
    cluster.throughout(6, "the last good version", || is_marked(&cluster, &worker(), CONVERTED))?;
    cluster.colocate(&policy("default"))?;
    apply(
        &cluster,
        "LimitRange",
        json!({"limits": [{"type": "Container", "min": {"cpu": "10m"}}]}),
    )?;
    cluster.until("pods to pass unchanged", || Ok(!is_marked(&cluster, &worker(), CONVERTED)?))?;
    ensure!(
        cluster.get("colocationpolicy test")?["status"].to_string().contains("a LimitRange there")
    );
    cluster.run("delete limitrange test -n default")?;

    cluster.run("annotate colocationpolicy test plimsoll.dev/observe=true")?;
    cluster.until("a pod that is only annotated", || is_marked(&cluster, &worker(), OBSERVED))?;
    ensure!(admitted(&cluster, &worker())?["status"]["qosClass"] == "Burstable");
    cluster.run("delete colocationpolicy test")?;
    cluster.until("no more of it", || Ok(!is_marked(&cluster, &worker(), OBSERVED)?))
}
