//! Every node is overloaded at once.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

use crate::{evictions, fleet, nodes_where};

pub(crate) const WINDOW_SECONDS: i64 = 45;

/// Returns after this many nodes have had their turn.
fn overload(cluster: &Cluster, nodes: &[String], turns: usize) -> Result<()> {
    let earlier = evictions(cluster)?.len();
    let evicted = |prefix: &str| {
        let mut all = evictions(cluster)?.split_off(earlier);
        all.retain(|each| each.0.starts_with(prefix));
        anyhow::Ok(all)
    };
    // Three guests share the host's cores, so the load is small and the bound lower.
    let spinner = |node: &String| {
        let pod = Workload::spinning(&format!("spin-{node}"), 1).limit("cpu", "150m");
        pod.with("spec nodeName", node.as_str()).evictable()
    };
    cluster.start(&nodes.iter().map(spinner).collect::<Vec<_>>())?;
    cluster.apply_example("pressure-eviction.yaml")?;
    let cpu = json!({"cpuSystemPressureEvictionConfig": {"usageUpperBoundRatio": 0.05, "metricRingSize": 2, "evictionCoolDownTime": "10s"}});
    cluster.patch(
        "aqc katalyst-config -n katalyst-system",
        &json!({"spec": {"config": {"evictionConfig": cpu}}}),
    )?;

    let waiting = || nodes_where(cluster, |row| row["waiting"]["cause"] == "cpu_pressure");
    cluster.until("one to evict, and two to wait", || {
        Ok(evicted("spin")?.len() == 1 && waiting()?.len() == 2)
    })?;
    let slot = cluster.get("lease plimsoll-budget-nodes-0 -n plimsoll-system")?;
    let is_last = |node: &String| slot["metadata"]["annotations"]["plimsoll.dev/next"] != **node;
    let last = waiting()?
        .into_iter()
        .find(is_last)
        .context("no node is last")?;
    let (status, account) = (
        cluster.plimsoll(&["status"])?,
        cluster.plimsoll(&["explain", &last])?,
    );
    eprintln!("{status}");
    ensure!(
        status
            .lines()
            .skip(1)
            .take(2)
            .filter(|it| it.contains("waits for the budget"))
            .count()
            == 2
    );
    ensure!(
        account.contains("only 1 node may evict in 45s"),
        "{account}"
    );
    let agent = cluster.run(&format!("get pods -n plimsoll-system -l app.kubernetes.io/component=agent --field-selector spec.nodeName={last} -o name"))?;
    let metrics = cluster.run(&format!(
        "get --raw /api/v1/namespaces/plimsoll-system/pods/{}:9780/proxy/metrics",
        agent.trim().trim_start_matches("pod/")
    ))?;
    ensure!(
        metrics.contains("plimsoll_eviction_waiting{reason=\"cpu_pressure\"} 1"),
        "{metrics}"
    );

    let (kills, hog) = (
        cluster.oom_kills(&last)?,
        cluster
            .on(&last)?
            .copy_to_guest(env!("CARGO_BIN_EXE_hog"))?,
    );
    let leak =
        Workload::on_host("leak", &format!("{hog} leak 100")).with("spec nodeName", last.as_str());
    cluster.create(&leak.evictable())?;
    cluster.until(
        "the leak to be evicted",
        || Ok(!evicted("leak")?.is_empty()),
    )?;
    ensure!(
        cluster.is_running(&format!("spin-{last}"))?,
        "{last} had its turn before the leak"
    );
    cluster.until("the leak to end", || {
        Ok(cluster
            .run("get pods -n default -l app=leak -o name")?
            .is_empty())
    })?;
    ensure!(cluster.oom_kills(&last)? == kills);

    for turn in 2..=turns {
        cluster.until("the next turn", || Ok(evicted("spin")?.len() >= turn))?;
    }
    let all = evicted("")?;
    eprintln!(
        "evictions: {:?}",
        all.iter()
            .map(|it| (&it.0, it.1 - all[0].1))
            .collect::<Vec<_>>()
    );
    // The leak did not wait, and it is counted: the next turn is a window after it.
    ensure!(
        all.windows(2)
            .all(|pair| pair[1].0 == "leak" || pair[1].1 - pair[0].1 > WINDOW_SECONDS)
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn overloaded_nodes_take_turns_and_a_leak_does_not_wait() -> Result<()> {
    let (cluster, nodes) = fleet()?;
    overload(&cluster, &nodes, 3)
}

#[test]
#[ignore = "needs the lab"]
fn the_same_holds_with_the_controller_down() -> Result<()> {
    let (cluster, nodes) = fleet()?;
    cluster.run("scale deployment plimsoll-controller -n plimsoll-system --replicas=0")?;
    let controllers =
        "get pods -n plimsoll-system -l app.kubernetes.io/component=controller -o name";
    cluster.until("the controller to go", || {
        Ok(cluster.run(controllers)?.is_empty())
    })?;
    overload(&cluster, &nodes, 2)
}
