//! Tests that nothing that happens to amplification kills a pod.
//!
//! A kubelet that restarts admits its pods again, and fails those that do not fit the Node. So the
//! Node's size must never go below its *floor*, which is the sum of its pods' requests.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{
    CONTROLLER_DEPLOYMENT, CONTROLLER_SELECTOR, CPU_PRESSURE_TAINT, Cluster, LOAD_TAINT, NAMESPACE,
    Workload, items,
};
use serde_json::json;
use xtask::lab::NODE;

use crate::{LARGE_PODS, amplify_cpu, overfill, set_cpu_ratio, until_cpu_ratio};

/// What the two large pods and the agent request.
const FLOOR_MILLICORES: u64 = 2 * 1500 + 300;

fn check_pods_survive_kubelet_restart(cluster: &Cluster) -> Result<()> {
    cluster.restart_kubelet()?;

    for name in LARGE_PODS {
        let status = cluster.pod(name)?["status"].take();
        let restarts = &status["containerStatuses"][0]["restartCount"];
        ensure!(
            status["phase"] == "Running" && *restarts == 0,
            "{name}: {status}"
        );
    }
    ensure!(cluster.events("OutOfcpu")?.is_empty());
    Ok(())
}

fn until_tainted_at_floor(cluster: &Cluster) -> Result<()> {
    cluster.until("the floor, and the taint", || {
        let is_at_floor = cluster.node()?.status.allocatable.cpu.0 == FLOOR_MILLICORES;
        Ok(is_at_floor && cluster.is_tainted(LOAD_TAINT)?)
    })
}

fn await_controller_rollout(cluster: &Cluster) -> Result<()> {
    cluster.run(&format!("rollout status {CONTROLLER_DEPLOYMENT}"))?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_when_the_ratio_is_lowered_or_the_policy_deleted() -> Result<()> {
    let cluster = Cluster::clean()?;
    overfill(&cluster)?;

    set_cpu_ratio(&cluster, 1.0)?;
    until_tainted_at_floor(&cluster)?;
    check_pods_survive_kubelet_restart(&cluster)?;

    amplify_cpu(&cluster, 2.0)?;
    cluster.run("delete noc test")?;
    until_tainted_at_floor(&cluster)?;
    check_pods_survive_kubelet_restart(&cluster)
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_when_the_agent_is_killed_and_the_controller_lowers_its_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    overfill(&cluster)?;

    // Shorten the timeout after which the controller takes an agent for dead.
    let timeout = json!({"name": "PLIMSOLL_DEAD_AGENT_AFTER", "value": "45s"});
    let pod_spec = json!({"containers": [{"name": "controller", "env": [timeout]}]});
    let patch = json!({"spec": {"template": {"spec": pod_spec}}});
    cluster.run(&format!("patch {CONTROLLER_DEPLOYMENT} -p {patch}"))?;
    await_controller_rollout(&cluster)?;

    let outcome = cluster.without_agent("KILL", || {
        // This stands for a taint that the dead agent left, which the controller must remove.
        cluster.run(&format!(
            "taint node {NODE} {CPU_PRESSURE_TAINT}:NoSchedule"
        ))?;
        check_pods_survive_kubelet_restart(&cluster)?;

        until_tainted_at_floor(&cluster)?;
        let taints = cluster.node()?.taints;
        ensure!(taints.len() == 1, "the pressure taint is still there");
        check_pods_survive_kubelet_restart(&cluster)
    });

    // A new agent fits on the lowered node, and amplifies it again.
    until_cpu_ratio(&cluster, 2.0)?;
    cluster.run(&format!("rollout undo {CONTROLLER_DEPLOYMENT}"))?;
    await_controller_rollout(&cluster)?;

    let preemptions = cluster.events("Preempted")?;
    ensure!(preemptions.is_empty(), "the new agent preempted a pod");
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn no_pod_dies_without_the_controller_and_it_comes_back_to_a_full_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    overfill(&cluster)?;

    // This pod requests all the CPU that is left.
    cluster.start(&[Workload::idle("filler").request("cpu", "700m")])?;

    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=0"))?;
    let checks = || {
        cluster.run(&format!(
            "wait -n {NAMESPACE} --for=delete --timeout=3m pods -l {CONTROLLER_SELECTOR}"
        ))?;
        check_pods_survive_kubelet_restart(&cluster)
    };
    let outcome = checks();
    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=1"))?;
    outcome?;

    await_controller_rollout(&cluster)?;
    let preemptions = cluster.events("Preempted")?;
    ensure!(preemptions.is_empty(), "a replica preempted a pod");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_cut_does_not_race_the_scheduler_and_a_daemon_set_still_rolls() -> Result<()> {
    const STREAMED_PODS: usize = 14;
    const ALL_PODS: usize = STREAMED_PODS + 2;

    let cluster = Cluster::clean()?;
    amplify_cpu(&cluster, 3.0)?;

    let tolerations = json!([{"key": LOAD_TAINT, "operator": "Exists", "effect": "NoSchedule"}]);
    let daemon = Workload::idle("daemon")
        .request("cpu", "500m")
        .with("spec tolerations", tolerations)
        .with("spec priorityClassName", "system-node-critical")
        .owned_by("DaemonSet");
    let base = Workload::idle("base").request("cpu", "1500m");
    cluster.start(&[daemon, base])?;

    // The ratio is cut while the scheduler is placing one pod a second.
    for number in 0..STREAMED_PODS {
        cluster.create(&Workload::idle(&format!("stream-{number}")).request("cpu", "250m"))?;
        if number == 1 {
            set_cpu_ratio(&cluster, 1.0)?;
        }
        sleep(Duration::from_secs(1));
    }
    cluster.until_node("the cut", |node| node.status.allocatable.cpu.0 < 6000)?;

    cluster.run("rollout restart daemonset daemon -n default")?;
    cluster.run("rollout status daemonset daemon -n default --timeout=4m")?;

    // The four pods from before the cut are on the node, and some of the later ones are not.
    let list = cluster.get("pods -n default")?;
    let pods = items(&list);
    let placed = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"] == NODE)
        .count();
    ensure!(
        pods.len() == ALL_PODS && (4..ALL_PODS).contains(&placed),
        "{placed} of {} pods were placed",
        pods.len()
    );

    ensure!(pods.iter().all(|pod| pod["status"]["phase"] != "Failed"));
    for reason in ["OutOfcpu", "Preempted", "Preempting"] {
        let events = cluster.events(reason)?;
        ensure!(events.is_empty(), "{events:?}");
    }
    Ok(())
}
