//! Nothing that happens to amplification kills a pod.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{LOAD_TAINT, amplify, set_ratio};

const PODS: [&str; 2] = ["one", "two"];
/// The two pods, and the agent.
const REQUESTED: u64 = 2 * 1500 + 300;
const CONTROLLER: &str = "deployment plimsoll-controller -n plimsoll-system";

fn packed() -> Result<Cluster> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 2.0)?;
    cluster.start(&PODS.map(|name| Workload::idle(name).request("cpu", "1500m")))?;
    Ok(cluster)
}

fn survives_a_kubelet_restart(cluster: &Cluster) -> Result<()> {
    cluster.restart_kubelet()?;
    for name in PODS {
        let status = cluster.pod(name)?["status"].take();
        ensure!(
            status["phase"] == "Running" && status["containerStatuses"][0]["restartCount"] == 0,
            "{name}: {status}"
        );
    }
    ensure!(cluster.events("OutOfcpu")?.is_empty());
    Ok(())
}

fn until_at_the_floor(cluster: &Cluster) -> Result<()> {
    cluster.until("the floor, and the taint", || {
        Ok(cluster.node()?.status.allocatable.cpu.0 == REQUESTED
            && cluster.is_tainted(LOAD_TAINT)?)
    })
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_when_the_ratio_is_lowered_or_the_policy_deleted() -> Result<()> {
    let cluster = packed()?;
    set_ratio(&cluster, "test", 1.0)?;
    until_at_the_floor(&cluster)?;
    survives_a_kubelet_restart(&cluster)?;

    amplify(&cluster, 2.0)?;
    cluster.run("delete noc test")?;
    until_at_the_floor(&cluster)?;
    survives_a_kubelet_restart(&cluster)
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_when_the_agent_is_killed_and_the_controller_lowers_its_node() -> Result<()> {
    let cluster = packed()?;
    let patience = json!({"spec": {"template": {"spec": {"containers": [
        {"name": "controller", "env": [{"name": "PLIMSOLL_DEAD_AGENT_AFTER", "value": "45s"}]}]}}}});
    cluster.run(&format!("patch {CONTROLLER} -p {patience}"))?;
    cluster.run(&format!("rollout status {CONTROLLER}"))?;
    let outcome = cluster.without_agent("KILL", || {
        cluster.run(&format!(
            "taint node {NODE} node.katalyst.kubewharf.io/SystemCPU:NoSchedule"
        ))?;
        survives_a_kubelet_restart(&cluster)?;
        until_at_the_floor(&cluster)?;
        ensure!(
            cluster.node()?.taints.len() == 1,
            "the pressure taint is still there"
        );
        survives_a_kubelet_restart(&cluster)
    });
    crate::until_ratio(&cluster, 2.0)?;
    cluster.run(&format!("rollout undo {CONTROLLER}"))?;
    cluster.run(&format!("rollout status {CONTROLLER}"))?;
    ensure!(
        cluster.events("Preempted")?.is_empty(),
        "the new agent preempted a pod"
    );
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_without_the_controller_and_it_comes_back_to_a_full_node() -> Result<()> {
    let cluster = packed()?;
    cluster.start(&[Workload::idle("filler").request("cpu", "700m")])?;
    cluster.run(&format!("scale {CONTROLLER} --replicas=0"))?;
    let outage = || {
        cluster.run("wait -n plimsoll-system --for=delete --timeout=3m pods -l app.kubernetes.io/component=controller")?;
        survives_a_kubelet_restart(&cluster)
    };
    let outcome = outage();

    cluster.run(&format!("scale {CONTROLLER} --replicas=1"))?;
    outcome?;
    cluster.run(&format!("rollout status {CONTROLLER}"))?;
    ensure!(
        cluster.events("Preempted")?.is_empty(),
        "a replica preempted a pod"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_cut_does_not_race_the_scheduler_and_a_daemon_set_still_rolls() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 3.0)?;
    let toleration = json!([{"key": LOAD_TAINT, "operator": "Exists", "effect": "NoSchedule"}]);
    let daemon = Workload::idle("daemon")
        .request("cpu", "500m")
        .with("spec tolerations", toleration);
    let daemon = daemon.with("spec priorityClassName", "system-node-critical");
    cluster.start(&[
        daemon.owned_by("DaemonSet"),
        Workload::idle("base").request("cpu", "1500m"),
    ])?;

    for number in 0..14 {
        cluster.create(&Workload::idle(&format!("stream-{number}")).request("cpu", "250m"))?;
        if number == 1 {
            set_ratio(&cluster, "test", 1.0)?;
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    cluster.until_node("the cut", |node| node.status.allocatable.cpu.0 < 6000)?;
    cluster.run("rollout restart daemonset daemon -n default")?;
    cluster.run("rollout status daemonset daemon -n default --timeout=4m")?;

    let pods = cluster.get("pods -n default")?;
    let pods = pods["items"].as_array().cloned().unwrap_or_default();
    let placed = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"] == NODE)
        .count();
    ensure!(
        pods.len() == 16 && (4..16).contains(&placed),
        "{placed} of {} pods were placed",
        pods.len()
    );
    ensure!(pods.iter().all(|pod| pod["status"]["phase"] != "Failed"));
    for reason in ["OutOfcpu", "Preempted", "Preempting"] {
        ensure!(
            cluster.events(reason)?.is_empty(),
            "{:?}",
            cluster.events(reason)?
        );
    }
    Ok(())
}
