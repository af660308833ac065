//! Tests the shortest way from an install to a saving on a fixed pool.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::Value;

use crate::{add_machine, remove_machine};

const EXAMPLE: &str = include_str!("../../../deploy/examples/overcommit.yaml");

fn pool_status(cluster: &Cluster) -> Result<Value> {
    let mut status: Value = cluster.plimsoll(&["status", "-o", "json"])?.parse()?;
    Ok(status["pools"][0].take())
}

fn until_four_pods_run(cluster: &Cluster) -> Result<()> {
    cluster.until("four pods to run", || {
        Ok(cluster.get("deployment web -n default")?["status"]["readyReplicas"] == 4)
    })
}

#[test]
#[ignore = "needs a lab of two nodes"]
fn one_policy_frees_a_node_which_status_names_and_counts_once_it_is_gone() -> Result<()> {
    let cluster = Cluster::clean()?;

    // The pods request 1800m, and a real node has 1700m for them.
    let web = Workload::idle("web").request("cpu", "450m");
    cluster.create(&web.owned_by("Deployment").with("spec replicas", 4))?;
    until_four_pods_run(&cluster)?;

    // The example's selector is for a pool of Karpenter's.
    cluster.apply(&EXAMPLE.replace("karpenter.sh/nodepool: general", "kubernetes.io/os: linux"))?;

    let mut removable = String::new();
    cluster.until("a node that can go", || {
        let pool = pool_status(&cluster)?;
        let node = pool["removable"]["nodes"][0].as_str();
        removable = node.with_context(|| pool.to_string())?.into();
        Ok(true)
    })?;
    let status = cluster.plimsoll(&["status"])?;
    ensure!(status.contains("1 node can go now"), "{status}");

    let explanation = cluster.plimsoll(&["explain", &removable])?;
    let guards = "new pods avoid the node above 78%, stop at 86%, and a pod may be evicted at 93%";
    ensure!(explanation.contains(guards), "{explanation}");

    cluster.run(&format!("drain {removable} --ignore-daemonsets"))?;
    until_four_pods_run(&cluster)?;
    let drained = pool_status(&cluster)?;
    ensure!(drained["nodesSaved"] == 0, "{drained}");
    ensure!(drained["unusedNodes"][0] == *removable, "{drained}");

    remove_machine(&cluster, &removable)?;
    let status = cluster.plimsoll(&["status"]);
    add_machine(&cluster, &removable)?;

    let status = status?;
    ensure!(status.contains("Overcommit saves 1 node"), "{status}");
    Ok(())
}
