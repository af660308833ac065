//! A test that `plimsoll pause` covers the whole cluster, even nodes that join later.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, NAMESPACE};
use serde_json::json;

use crate::{Fleet, apply_balance_policy, busy_nodes, nodes_with_status, start_ballast};

/// About 3% of a node's memory. The agent alone can use under 1% of both its CPU and its memory.
const BALLAST_MIB: u64 = 100;

fn paused_nodes(cluster: &Cluster) -> Result<Vec<String>> {
    nodes_with_status(cluster, |row| row["state"].to_string().contains("paused"))
}

/// Makes a node join the cluster anew, with a new Node object and a new agent.
fn rejoin(cluster: &Cluster, node: &str) -> Result<()> {
    let guest = cluster.on(node)?;
    let old_uid = cluster.node_called(node)?.uid;

    // Pods of a deleted Node may or may not be collected before it is back.
    cluster.run(&format!(
        "delete pods -n default --field-selector spec.nodeName={node}"
    ))?;
    cluster.run(&format!("delete node {node}"))?;
    guest.exec("systemctl restart kubelet")?;
    cluster.until("a new Node", || {
        Ok(cluster.node_called(node)?.uid != old_uid)
    })?;

    cluster.run(&format!(
        "delete pods -n {NAMESPACE} --field-selector spec.nodeName={node}"
    ))?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_joins_a_paused_cluster_is_paused() -> Result<()> {
    let Fleet { cluster, nodes } = Fleet::clean()?;
    let late_node = nodes[2].as_str();
    let no_node_is_busy = || Ok(busy_nodes(&cluster)?.is_empty());

    // The ballast puts every node above the threshold, so the busy taint shows which agents act.
    start_ballast(&cluster, &nodes, BALLAST_MIB)?;
    let policy = json!({"line": {"cpuPercent": 1, "memoryPercent": 1}});
    apply_balance_policy(&cluster, &policy)?;
    cluster.until("three busy nodes", || Ok(busy_nodes(&cluster)? == nodes))?;

    // The pause is one object for the cluster, and no annotation on each Node.
    cluster.plimsoll(&["pause"])?;
    cluster.until("no taint", || {
        Ok(no_node_is_busy()? && paused_nodes(&cluster)? == nodes)
    })?;
    for node in cluster.nodes()? {
        ensure!(!node.is_paused(), "the Nodes were written");
    }

    rejoin(&cluster, late_node)?;
    start_ballast(&cluster, &[late_node.to_owned()], BALLAST_MIB)?;
    cluster.until("its agent to obey", || Ok(paused_nodes(&cluster)? == nodes))?;
    cluster.throughout(15, "no taint", no_node_is_busy)?;

    // A single node can be exempted from a pause, until the next pause.
    cluster.plimsoll(&["resume", late_node])?;
    cluster.until("one node to go on", || {
        Ok(busy_nodes(&cluster)? == [late_node])
    })?;
    cluster.plimsoll(&["pause"])?;
    cluster.until("the next pause to cover it", no_node_is_busy)?;

    // Resuming the cluster also removes the annotation of that exemption.
    cluster.plimsoll(&["resume"])?;
    cluster.until("all to go on", || Ok(busy_nodes(&cluster)? == nodes))?;
    for node in cluster.nodes()? {
        ensure!(!node.annotations.contains_key("plimsoll.dev/resumed"));
    }
    Ok(())
}
