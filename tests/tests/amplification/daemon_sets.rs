//! DaemonSets that do not tolerate Plimsoll's taints.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use xtask::lab::NODE;

use crate::{LOAD_TAINT, amplify, set_ratio};

#[test]
#[ignore = "needs the lab"]
fn a_daemon_set_rolls_on_a_tainted_node_and_no_other_pod_gets_in() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 2.0)?;
    let quick = |name| Workload::idle(name).with("spec terminationGracePeriodSeconds", 0);
    cluster.start(&[
        quick("daemon").request("cpu", "500m").owned_by("DaemonSet"),
        quick("base").request("cpu", "2"),
    ])?;

    // The pods now need more than the policy allows, so the taint stays for good.
    set_ratio(&cluster, "test", 1.0)?;
    cluster.until_node("the cut", |node| node.status.allocatable.cpu.0 < 4000)?;
    let floor = cluster.node()?.status.allocatable.cpu;

    // One of these would fit the room that the old pod frees, and the other needs none.
    cluster.create(&quick("rival").request("cpu", "500m"))?;
    cluster.create(&quick("best-effort"))?;
    let old_pod = cluster.pod("daemon")?["metadata"]["uid"].clone();
    cluster.run("rollout restart daemonset daemon -n default")?;
    cluster.until("the DaemonSet's new pod", || {
        let pod = cluster.pod("daemon")?;
        Ok(pod["metadata"]["uid"] != old_pod && pod["status"]["phase"] == "Running")
    })?;

    cluster.until("the taint in place of the cordon", || {
        let spec = cluster.get(&format!("node {NODE}"))?["spec"].clone();
        Ok(spec["unschedulable"].is_null() && spec["taints"].to_string().contains(LOAD_TAINT))
    })?;
    for name in ["rival", "best-effort"] {
        ensure!(
            cluster.pod(name)?["spec"]["nodeName"].is_null(),
            "{name} got in"
        );
    }
    ensure!(cluster.node()?.status.allocatable.cpu == floor && cluster.is_running("base")?);
    ensure!(cluster.events("OutOfcpu")?.is_empty());
    Ok(())
}
