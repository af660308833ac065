//! A test of `BalancePolicy`, first with one hot node and then with three.
//!
//! A node is *hot* when its use is above the policy's line. It then gets the busy taint, and with
//! rebalancing on, one of its pods is *moved*: evicted, so that it lands on a cooler node. The load
//! is memory, which emulation does not distort.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MIB, Workload, is_long_run};
use serde_json::json;

use crate::{EvictionLog, Fleet, apply_balance_policy, busy_nodes, start_ballast};

#[test]
#[ignore = "needs the lab"]
fn a_hot_node_is_avoided_and_cooled_and_a_hot_fleet_is_left_alone() -> Result<()> {
    let Fleet { cluster, nodes } = Fleet::clean()?;
    let hot_node = nodes[0].as_str();
    let cool_nodes = &nodes[1..];
    let moves = EvictionLog::from_now(&cluster)?;

    // Three replicas use 36% of the hot node's memory. By requests that node looks the emptiest, so
    // the scheduler prefers it.
    start_idle_pods_with_large_requests(&cluster, cool_nodes)?;
    let allocatable_mib = cluster.node()?.real.allocatable.memory.0 / MIB;
    let replica_mib = allocatable_mib * 12 / 100;
    start_replicas_avoiding(&cluster, cool_nodes, replica_mib)?;
    ensure!(schedule_pod(&cluster, "unsteered")? == hot_node);

    // A line at 34% sends new pods elsewhere.
    let policy = json!({"line": {"cpuPercent": 100, "memoryPercent": 34}});
    apply_balance_policy(&cluster, &policy)?;
    cluster.until("one busy node", || Ok(busy_nodes(&cluster)? == [hot_node]))?;
    for name in ["steered", "steered-too"] {
        ensure!(schedule_pod(&cluster, name)? != hot_node);
    }

    check_observed_rebalancing_moves_nothing(&cluster, &moves)?;
    check_one_move_cools_the_node(&cluster, &moves)?;
    check_balanced_fleet_stays_quiet(&cluster, &moves)?;

    // A line at 5% and some load on the other nodes make every node hot.
    cluster.patch("bap test", &json!({"spec": {"line": {"memoryPercent": 5}}}))?;
    start_ballast(&cluster, cool_nodes, replica_mib / 2)?;
    cluster.until("three busy nodes", || Ok(busy_nodes(&cluster)?.len() == 3))?;

    // A new pod still finds a node, and nothing more is moved.
    schedule_pod(&cluster, "not-pending")?;
    cluster.until("the reason", || {
        cluster.has_event("NothingToEvict", "no node under this policy has headroom")
    })?;
    cluster.throughout(60, "no move", || Ok(moves.count()? == 1))
}

/// Starts a small pod, and returns the name of the node that the scheduler chose for it.
fn schedule_pod(cluster: &Cluster, name: &str) -> Result<String> {
    cluster.start(&[Workload::idle(name).request("cpu", "10m")])?;

    let pod = cluster.pod(name)?;
    let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
    Ok(node.to_owned())
}

fn start_idle_pods_with_large_requests(cluster: &Cluster, nodes: &[String]) -> Result<()> {
    let pod_on = |node: &String| {
        Workload::idle(&format!("claim-{node}"))
            .request("cpu", "1")
            .request("memory", "1500Mi")
            .with("spec nodeName", node.as_str())
    };
    let pods: Vec<Workload> = nodes.iter().map(pod_on).collect();
    cluster.start(&pods)
}

/// Starts three replicas that each hold this much memory, while `nodes` are cordoned.
fn start_replicas_avoiding(cluster: &Cluster, nodes: &[String], mib: u64) -> Result<()> {
    // The pods share a Deployment, because a workload's only ready pod is never moved.
    let deployment = Workload::holding("holder", mib)
        .request("cpu", "10m")
        .evictable()
        .owned_by("Deployment")
        .with("spec replicas", 3);
    let nodes = nodes.join(" ");

    cluster.run(&format!("cordon {nodes}"))?;
    cluster.create(&deployment)?;
    cluster.run("rollout status deployment/holder --timeout=4m")?;
    cluster.run(&format!("uncordon {nodes}"))?;
    Ok(())
}

fn policy_conditions(cluster: &Cluster) -> Result<String> {
    Ok(cluster.get("bap test")?["status"]["conditions"].to_string())
}

fn check_observed_rebalancing_moves_nothing(cluster: &Cluster, moves: &EvictionLog) -> Result<()> {
    // Rebalancing needs an eviction policy, and the status says so while there is none.
    let rebalance = json!({"spec": {"rebalance": {"enabled": true, "after": "1m"}}});
    cluster.patch("bap test", &rebalance)?;
    cluster.until("a condition", || {
        Ok(policy_conditions(cluster)?.contains("on 3 nodes no eviction policy"))
    })?;

    cluster.run("annotate bap test plimsoll.dev/observe=true")?;
    cluster.apply_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false},
    }))?;
    cluster.until("an observed move", || {
        cluster.has_event("Evict", "observed only: move default/")
    })?;

    ensure!(moves.count()? == 0);
    ensure!(busy_nodes(cluster)?.is_empty());
    ensure!(!policy_conditions(cluster)?.contains("no eviction policy"));
    Ok(())
}

fn check_one_move_cools_the_node(cluster: &Cluster, moves: &EvictionLog) -> Result<()> {
    cluster.run("annotate bap test plimsoll.dev/observe-")?;

    cluster.until("a move", || {
        Ok(moves.count()? == 1 && cluster.has_event("Evict", "to rebalance, after")?)
    })?;
    cluster.until("the node to cool", || Ok(busy_nodes(cluster)?.is_empty()))?;

    eprintln!("{:#?}", cluster.events("Evict")?);
    eprintln!("{}", cluster.plimsoll(&["status"])?);
    Ok(())
}

/// Checks that no second move follows, and prints the agents' rate of requests meanwhile.
fn check_balanced_fleet_stays_quiet(cluster: &Cluster, moves: &EvictionLog) -> Result<()> {
    let requests_before = cluster.requests_by("plimsoll-agent")?.len();

    // The controller looks for a move every 30 s.
    let seconds = if is_long_run() { 600 } else { 60 };
    cluster.throughout(seconds, "no busy node", || {
        Ok(busy_nodes(cluster)?.is_empty())
    })?;

    let requests = cluster.requests_by("plimsoll-agent")?.len() - requests_before;
    let rate_per_agent = requests as f64 / (3 * seconds) as f64;
    eprintln!("at rest: {rate_per_agent:.3} requests a second for each agent");

    ensure!(moves.count()? == 1);
    ensure!(busy_nodes(cluster)?.is_empty());
    Ok(())
}
