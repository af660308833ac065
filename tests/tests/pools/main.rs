//! Tests of a pool of real nodes under an `OvercommitPolicy`: one leaves it, and one joins it.
//!
//! They need two nodes. Start the lab with `cargo xtask lab up --nodes 2`. Each node has 2 real
//! cores, of which the agent requests 300m.

mod example;
mod joining;

use anyhow::Result;
use plimsoll_tests::{Cluster, NAMESPACE};

/// Takes a node out of the cluster, as the removal of its machine would.
fn remove_machine(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.on(node)?.exec("systemctl stop kubelet")?;
    cluster.delete_node(node)?;

    cluster.run(&format!(
        "delete pods -n {NAMESPACE} --force --field-selector=spec.nodeName={node}"
    ))?;
    Ok(())
}

/// Starts the node's kubelet, which registers a new Node.
fn add_machine(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.on(node)?.exec("systemctl start kubelet")?;

    cluster.until(&format!("{node} to take pods"), || {
        Ok(cluster.node_called(node)?.takes_pods())
    })
}
