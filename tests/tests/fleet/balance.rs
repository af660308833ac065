//! One node is hot, and then all are. The load is memory, which emulation does not distort.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;

use crate::{busy, evictions, fleet};

/// Starts a pod, and says where.
fn lands(cluster: &Cluster, name: &str) -> Result<String> {
    cluster.start(&[Workload::idle(name).request("cpu", "10m")])?;
    Ok(cluster.pod(name)?["spec"]["nodeName"]
        .as_str()
        .unwrap_or_default()
        .into())
}

#[test]
#[ignore = "needs the lab"]
fn a_hot_node_is_avoided_and_cooled_and_a_hot_fleet_is_left_alone() -> Result<()> {
    let (cluster, nodes) = fleet()?;
    let (hot, others) = (&nodes[0], &nodes[1..]);
    let percent = |share: u64| {
        Ok::<_, anyhow::Error>((cluster.node()?.real.allocatable.memory.0 >> 20) * share / 100)
    };
    let earlier = evictions(&cluster)?.len();
    let moved = || anyhow::Ok(evictions(&cluster)?.len() - earlier);

    // By requests the hot node looks the emptiest, so the scheduler prefers it.
    let claim = |node: &String| {
        let pod = Workload::idle(&format!("claim-{node}"))
            .request("cpu", "1")
            .request("memory", "1500Mi");
        pod.with("spec nodeName", node.as_str())
    };
    cluster.start(&others.iter().map(claim).collect::<Vec<_>>())?;
    let size = percent(12)?;
    // A workload's only ready pod is never moved.
    let holders = Workload::holding("holder", size)
        .request("cpu", "10m")
        .evictable();
    cluster.run(&format!("cordon {}", others.join(" ")))?;
    cluster.create(&holders.owned_by("Deployment").with("spec replicas", 3))?;
    cluster.run("rollout status deployment/holder --timeout=4m")?;
    cluster.run(&format!("uncordon {}", others.join(" ")))?;
    ensure!(lands(&cluster, "unsteered")? == *hot);

    let line = json!({"line": {"cpuPercent": 100, "memoryPercent": 34}});
    cluster.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &line)?;
    cluster.until("one busy node", || Ok(busy(&cluster)? == [hot.clone()]))?;
    for name in ["steered", "steered-too"] {
        ensure!(lands(&cluster, name)? != *hot);
    }

    let conditions = || anyhow::Ok(cluster.get("bap test")?["status"]["conditions"].to_string());
    cluster.patch(
        "bap test",
        &json!({"spec": {"rebalance": {"enabled": true, "after": "1m"}}}),
    )?;
    cluster.until("a condition", || {
        Ok(conditions()?.contains("on 3 nodes no eviction policy"))
    })?;
    cluster.run("annotate bap test plimsoll.dev/observe=true")?;
    cluster.apply_example("pressure-eviction.yaml")?;
    let no_cpu =
        json!({"cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false}});
    cluster.patch(
        "aqc katalyst-config -n katalyst-system",
        &json!({"spec": {"config": {"evictionConfig": no_cpu}}}),
    )?;
    let said =
        |reason, part| anyhow::Ok(cluster.events(reason)?.iter().any(|it| it.contains(part)));
    cluster.until("an observed move", || {
        said("Evict", "observed only: move default/")
    })?;
    ensure!(
        moved()? == 0
            && busy(&cluster)?.is_empty()
            && !conditions()?.contains("no eviction policy")
    );

    cluster.run("annotate bap test plimsoll.dev/observe-")?;
    cluster.until("a move", || {
        Ok(moved()? == 1 && said("Evict", "to rebalance, after")?)
    })?;
    cluster.until("the node to cool", || Ok(busy(&cluster)?.is_empty()))?;
    eprintln!(
        "{:#?}\n{}",
        cluster.events("Evict")?,
        cluster.plimsoll(&["status"])?
    );
    let before = cluster.requests_by("plimsoll-agent")?.len();
    // The controller looks for a move every 30 s.
    let quiet_seconds = if is_long_run() { 600 } else { 60 };
    cluster.throughout(quiet_seconds, "no busy node", || {
        Ok(busy(&cluster)?.is_empty())
    })?;
    let requests = cluster.requests_by("plimsoll-agent")?.len() - before;
    eprintln!(
        "at rest: {:.3} requests a second for each agent",
        requests as f64 / (3 * quiet_seconds) as f64
    );
    ensure!(moved()? == 1 && busy(&cluster)?.is_empty());

    cluster.patch("bap test", &json!({"spec": {"line": {"memoryPercent": 5}}}))?;
    let ballast = |node: &String| {
        Workload::holding(&format!("ballast-{node}"), size / 2).with("spec nodeName", node.as_str())
    };
    cluster.start(&others.iter().map(ballast).collect::<Vec<_>>())?;
    cluster.until("three busy nodes", || Ok(busy(&cluster)?.len() == 3))?;
    lands(&cluster, "not-pending")?;
    cluster.until("the reason", || {
        said("NothingToEvict", "no node of its policy is cool")
    })?;
    cluster.throughout(60, "no move", || Ok(moved()? == 1))
}
