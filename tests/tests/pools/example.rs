//! Tests the shortest way from an install to a saving on a fixed pool.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};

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

/// Checks that `status` keeps a cordoned node while a pod can run nowhere else.
fn assert_stays_for_a_pending_pod(cluster: &Cluster, node: &str) -> Result<()> {
    let only_there = json!({"kubernetes.io/hostname": node});
    cluster.create(&Workload::idle("waiting").with("spec nodeSelector", only_there))?;

    cluster.until("the pending pod to keep the node", || {
        let advice = pool_status(cluster)?["removable"].take();
        let why = advice["whyNoMore"].as_str().unwrap_or_default();
        Ok(advice["nodes"] == json!([]) && why.contains("default/waiting is pending"))
    })?;
    cluster.run("delete pod waiting -n default")?;
    Ok(())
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
    assert_stays_for_a_pending_pod(&cluster, &removable)?;
    cluster.until("the advice to delete the drained node", || {
        let status = cluster.plimsoll(&["status"])?;
        let words: Vec<_> = status.split_whitespace().collect();
        Ok(words
            .join(" ")
            .contains(&format!("{removable} is drained, so run")))
    })?;

    remove_machine(&cluster, &removable)?;
    let status = cluster.plimsoll(&["status"]);
    add_machine(&cluster, &removable)?;

    let status = status?;
    ensure!(status.contains("Overcommit saves 1 node"), "{status}");
    Ok(())
}
