//! Tests that a real kubelet's Node is amplified from its creation on, in an autoscaled pool.

use anyhow::{Result, ensure};
use plimsoll_tests::{CONTROLLER_DEPLOYMENT, Cluster, NAMESPACE, Workload};
use serde_json::{Deserializer, Value, json};
use xtask::lab::Lab;

use crate::{add_machine, remove_machine};

const NEW_NODE: &str = "lab-node-2";
/// The pods that fit the new node together only at its amplified size.
const LARGE_PODS: [&str; 2] = ["one", "two"];

/// Sets up a pool that has a CPU ratio of 2, and only the first node.
fn amplified_pool(admission: &str) -> Result<Cluster> {
    // With these taints, every node counts as Cluster Autoscaler's.
    Lab::attach()?.upgrade(&[admission, "autoscalerTaints=true"])?;
    let cluster = Cluster::clean()?;

    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=0"))?;
    cluster.until_controller_is_gone()?;
    remove_machine(&cluster, NEW_NODE)?;

    // The target is high because an emulated guest is never idle.
    cluster.overcommit(&json!({
        "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
        "cpu": {"targetPercent": 90},
    }))?;
    cluster.store_pool_history()?;
    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=1"))?;

    cluster.until_node("the pool's size on the first node", |node| {
        node.status.allocatable.cpu.0 == 4000
    })?;
    ensure!(!cluster.new_node_table()?.is_empty());
    Ok(cluster)
}

/// Returns each version of the new Node that the API server has stored since `resource_version`.
fn stored_versions(cluster: &Cluster, resource_version: &str) -> Result<Vec<Value>> {
    let events = cluster.run(&format!(
        "get --raw /api/v1/nodes?watch=true&timeoutSeconds=1&resourceVersion={resource_version}\
         &fieldSelector=metadata.name={NEW_NODE}"
    ))?;

    let mut versions = Vec::new();
    for event in Deserializer::from_str(&events).into_iter::<Value>() {
        versions.push(event?["object"].take());
    }
    Ok(versions)
}

fn check_a_node_joins_amplified(admission: &str) -> Result<()> {
    let cluster = amplified_pool(admission)?;

    // The pods wait for the node, so they are bound in its first seconds.
    let on_new_node = json!({"kubernetes.io/hostname": NEW_NODE});
    for name in LARGE_PODS {
        let pod = Workload::idle(name).request("cpu", "1500m");
        cluster.create(&pod.with("spec nodeSelector", on_new_node.clone()))?;
    }
    let nodes: Value = cluster.run("get --raw /api/v1/nodes")?.parse()?;
    let before_joining = nodes["metadata"]["resourceVersion"].as_str();

    add_machine(&cluster, NEW_NODE)?;
    for name in LARGE_PODS {
        cluster.until(&format!("{name} to run"), || cluster.is_running(name))?;
    }

    // Once kubelet has started a new pod, it has also admitted the existing ones again.
    cluster.on(NEW_NODE)?.exec("systemctl restart kubelet")?;
    cluster.start(&[Workload::idle("witness").with("spec nodeName", NEW_NODE)])?;
    for name in LARGE_PODS {
        let is_running = cluster.is_running(name)?;
        ensure!(is_running, "{name}: {}", cluster.pod(name)?["status"]);
    }
    ensure!(cluster.events("OutOfcpu")?.is_empty());

    // The stored history names no pod, so this figure comes from the agents' samples.
    cluster.until("the pool's largest pod to be known", || {
        let published = cluster.get(&format!("configmap plimsoll-pools -n {NAMESPACE}"))?;
        let pools: Value = published["data"]["pools"]
            .as_str()
            .unwrap_or_default()
            .parse()?;
        Ok(pools["OvercommitPolicy test"]["largestPod"]["cpuMillis"].as_u64() > Some(0))
    })?;

    let versions = stored_versions(&cluster, before_joining.unwrap_or_default())?;
    ensure!(!versions.is_empty());
    for version in versions {
        let status = &version["status"];
        ensure!(status["allocatable"]["cpu"] == "4", "{version}");
        ensure!(status["capacity"]["cpu"] == "2", "{version}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a lab of two nodes"]
fn the_admission_policy_amplifies_a_real_node_from_the_start() -> Result<()> {
    check_a_node_joins_amplified("admission=policy")
}

#[test]
#[ignore = "needs a lab of two nodes"]
fn the_webhook_amplifies_a_real_node_from_the_start() -> Result<()> {
    check_a_node_joins_amplified("admission=webhook")
}
