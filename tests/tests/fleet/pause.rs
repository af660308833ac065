//! One pause for the cluster.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{busy, fleet, nodes_where};

#[test]
#[ignore = "needs the lab"]
fn a_node_that_joins_a_paused_cluster_is_paused() -> Result<()> {
    let (cluster, nodes) = fleet()?;
    let paused = || nodes_where(&cluster, |row| row["state"].to_string().contains("paused"));
    cluster.apply_policy(
        "plimsoll.dev/v1alpha1",
        "BalancePolicy",
        &json!({"line": {"cpuPercent": 1, "memoryPercent": 1}}),
    )?;
    cluster.until("three busy nodes", || Ok(busy(&cluster)? == nodes))?;
    cluster.plimsoll(&["pause"])?;
    cluster.until("no taint", || {
        Ok(busy(&cluster)?.is_empty() && paused()? == nodes)
    })?;
    ensure!(
        cluster.nodes()?.iter().all(|node| !node.is_paused()),
        "the Nodes were written"
    );

    let (late, guest) = (&nodes[2], cluster.on(&nodes[2])?);
    let before = cluster.node_called(late)?.uid;
    cluster.run(&format!("delete node {late}"))?;
    guest.exec("systemctl restart kubelet")?;
    cluster.until(
        "a new Node",
        || Ok(cluster.node_called(late)?.uid != before),
    )?;
    cluster.run(&format!(
        "delete pods -n plimsoll-system --field-selector spec.nodeName={late}"
    ))?;
    cluster.until("its agent to obey", || Ok(paused()? == nodes))?;
    cluster.throughout(15, "no taint", || Ok(busy(&cluster)?.is_empty()))?;

    cluster.plimsoll(&["resume", late])?;
    cluster.until(
        "one node to go on",
        || Ok(busy(&cluster)? == [late.clone()]),
    )?;
    cluster.plimsoll(&["pause"])?;
    cluster.until("the next pause to cover it", || {
        Ok(busy(&cluster)?.is_empty())
    })?;
    cluster.plimsoll(&["resume"])?;
    cluster.until("all to go on", || Ok(busy(&cluster)? == nodes))?;
    ensure!(
        cluster
            .nodes()?
            .iter()
            .all(|node| !node.annotations.contains_key("plimsoll.dev/resumed"))
    );
    Ok(())
}
