//! A test that a DaemonSet can roll on a tainted node, though it does not tolerate the taint.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, LOAD_TAINT, Workload};
use xtask::lab::NODE;

use crate::{amplify_cpu, set_cpu_ratio};

/// Returns an idle pod that has no grace period.
fn idle_pod(name: &str) -> Workload {
    Workload::idle(name).with("spec terminationGracePeriodSeconds", 0)
}

#[test]
#[ignore = "needs the lab"]
fn a_daemon_set_rolls_on_a_tainted_node_and_no_other_pod_gets_in() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify_cpu(&cluster, 2.0)?;
    let daemon = idle_pod("daemon").request("cpu", "500m");
    let base = idle_pod("base").request("cpu", "2");
    cluster.start(&[daemon.owned_by("DaemonSet"), base])?;

    // At this ratio the pods need more than the policy allows, so the taint stays for good.
    set_cpu_ratio(&cluster, 1.0)?;
    cluster.until_node("the cut", |node| node.status.allocatable.cpu.0 < 4000)?;
    let floor = cluster.node()?.status.allocatable.cpu;

    // The rival would fit in the CPU that the DaemonSet's old pod frees. The other pod needs none.
    cluster.create(&idle_pod("rival").request("cpu", "500m"))?;
    cluster.create(&idle_pod("best-effort"))?;

    let old_uid = cluster.pod("daemon")?["metadata"]["uid"].take();
    cluster.run("rollout restart daemonset daemon -n default")?;
    cluster.until("the DaemonSet's new pod", || {
        let pod = cluster.pod("daemon")?;
        Ok(pod["metadata"]["uid"] != old_uid && pod["status"]["phase"] == "Running")
    })?;

    // The agent swapped the taint for a cordon, which DaemonSets tolerate, and must swap it back.
    cluster.until("the taint in place of the cordon", || {
        let spec = cluster.get(&format!("node {NODE}"))?["spec"].take();
        Ok(spec["unschedulable"].is_null() && spec["taints"].to_string().contains(LOAD_TAINT))
    })?;

    for name in ["rival", "best-effort"] {
        let pod = cluster.pod(name)?;
        ensure!(pod["spec"]["nodeName"].is_null(), "{name} got in");
    }
    ensure!(cluster.node()?.status.allocatable.cpu == floor);
    ensure!(cluster.is_running("base")?);
    ensure!(cluster.events("OutOfcpu")?.is_empty());
    Ok(())
}
