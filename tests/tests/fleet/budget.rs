//! Tests of the cluster's eviction budget, with every node overloaded at once.
//!
//! The budget lets one node evict in each window, so the nodes take turns. An eviction for a memory
//! leak cannot wait for its turn, but it counts against the budget.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{AGENT_SELECTOR, CONTROLLER_DEPLOYMENT, Cluster, NAMESPACE, Workload};
use serde_json::json;

use crate::{BUDGET_WINDOW_SECONDS, Eviction, EvictionLog, Fleet, nodes_with_status};

#[test]
#[ignore = "needs the lab"]
fn overloaded_nodes_take_turns_and_a_leak_does_not_wait() -> Result<()> {
    let Fleet { cluster, nodes } = Fleet::clean()?;
    check_nodes_take_turns(&cluster, &nodes, 3)
}

#[test]
#[ignore = "needs the lab"]
fn the_same_holds_with_the_controller_down() -> Result<()> {
    let Fleet { cluster, nodes } = Fleet::clean()?;
    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=0"))?;
    cluster.until_controller_is_gone()?;

    check_nodes_take_turns(&cluster, &nodes, 2)
}

/// Overloads every node, and follows the evictions until `turns` nodes have had their turn.
fn check_nodes_take_turns(cluster: &Cluster, nodes: &[String], turns: usize) -> Result<()> {
    let log = EvictionLog::from_now(cluster)?;
    overload(cluster, nodes)?;
    cluster.until("one to evict, and two to wait", || {
        Ok(log.count_of("spin")? == 1 && waiting_nodes(cluster)?.len() == 2)
    })?;

    let last_node = last_in_queue(cluster)?;
    check_wait_is_reported(cluster, &last_node)?;
    check_leak_does_not_wait(cluster, &last_node, &log)?;

    for turn in 2..=turns {
        cluster.until("the next turn", || Ok(log.count_of("spin")? >= turn))?;
    }
    check_evictions_are_a_window_apart(&log.read()?)
}

/// Starts an evictable pod, `spin-NODE`, on each node, and a policy for which that is CPU pressure.
fn overload(cluster: &Cluster, nodes: &[String]) -> Result<()> {
    // Three guests share the host's cores, so the load is small and the threshold lower still.
    let spinner_on = |node: &String| {
        Workload::spinning(&format!("spin-{node}"), 1)
            .limit("cpu", "150m")
            .with("spec nodeName", node.as_str())
            .evictable()
    };
    let spinners: Vec<Workload> = nodes.iter().map(spinner_on).collect();
    cluster.start(&spinners)?;

    cluster.apply_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {
            "usageUpperBoundRatio": 0.05,
            "metricRingSize": 2,
            "evictionCoolDownTime": "10s",
        },
    }))
}

/// Returns the nodes that wait for the budget to evict for CPU pressure.
fn waiting_nodes(cluster: &Cluster) -> Result<Vec<String>> {
    nodes_with_status(cluster, |row| row["waiting"]["cause"] == "cpu_pressure")
}

/// Returns the waiting node that the budget's Lease does not name as the next.
fn last_in_queue(cluster: &Cluster) -> Result<String> {
    let lease = cluster.get(&format!("lease plimsoll-budget-nodes-0 -n {NAMESPACE}"))?;
    let next_node = &lease["metadata"]["annotations"]["plimsoll.dev/next"];

    waiting_nodes(cluster)?
        .into_iter()
        .find(|node| *next_node != node.as_str())
        .context("no node is last")
}

/// Checks that `status`, `explain` and the node's metrics all show that it waits.
fn check_wait_is_reported(cluster: &Cluster, node: &str) -> Result<()> {
    let status = cluster.plimsoll(&["status"])?;
    let explanation = cluster.plimsoll(&["explain", node])?;
    eprintln!("{status}");

    // The two waiting nodes come first, after the header.
    let first_rows = status.lines().skip(1).take(2);
    let waiting_rows = first_rows.filter(|row| row.contains("waits for the budget"));
    ensure!(waiting_rows.count() == 2);
    ensure!(
        explanation.contains("only 1 node may evict in 45s"),
        "{explanation}"
    );

    let metrics = agent_metrics(cluster, node)?;
    ensure!(
        metrics.contains(r#"plimsoll_eviction_waiting{reason="cpu_pressure"} 1"#),
        "{metrics}"
    );
    Ok(())
}

/// Scrapes the agent on `node` through the API server's proxy.
fn agent_metrics(cluster: &Cluster, node: &str) -> Result<String> {
    let pod = cluster.run(&format!(
        "get pods -n {NAMESPACE} -l {AGENT_SELECTOR} --field-selector spec.nodeName={node} -o name"
    ))?;
    let name = pod.trim().trim_start_matches("pod/");

    cluster.run(&format!(
        "get --raw /api/v1/namespaces/{NAMESPACE}/pods/{name}:9780/proxy/metrics"
    ))
}

/// Checks that a leak on a waiting node is evicted before that node's turn, and before an OOM kill.
fn check_leak_does_not_wait(cluster: &Cluster, node: &str, log: &EvictionLog) -> Result<()> {
    let kills_before = cluster.oom_kills(node)?;
    let hog = cluster.on(node)?.copy_to_guest(env!("CARGO_BIN_EXE_hog"))?;
    let leak = Workload::on_host("leak", &format!("{hog} leak 100"))
        .with("spec nodeName", node)
        .evictable();

    cluster.create(&leak)?;
    cluster.until("the leak to be evicted", || Ok(log.count_of("leak")? > 0))?;
    ensure!(
        cluster.is_running(&format!("spin-{node}"))?,
        "{node} had its turn before the leak"
    );

    cluster.until("the leak to end", || {
        let pods = cluster.run("get pods -n default -l app=leak -o name")?;
        Ok(pods.is_empty())
    })?;
    ensure!(cluster.oom_kills(node)? == kills_before);
    Ok(())
}

/// Checks that each eviction but the leak's came a window after the one before. The leak's counts
/// too, so the turn after it waits a whole window again.
fn check_evictions_are_a_window_apart(evictions: &[Eviction]) -> Result<()> {
    for eviction in evictions {
        let seconds = eviction.unix_seconds - evictions[0].unix_seconds;
        eprintln!("{} was evicted at {seconds} s", eviction.pod);
    }

    for (previous, eviction) in evictions.iter().zip(evictions.iter().skip(1)) {
        let gap_seconds = eviction.unix_seconds - previous.unix_seconds;
        ensure!(eviction.pod == "leak" || gap_seconds > BUDGET_WINDOW_SECONDS);
    }
    Ok(())
}
