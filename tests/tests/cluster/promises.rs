//! Each of the seven promises, once. The `faults` suite holds them through much more.

use anyhow::{Result, ensure};
use plimsoll_rig::Metrics;
use plimsoll_tests::{Cluster, Promises, released_names};
use serde_json::json;
use xtask::lab::Lab;

/// Promise 2. Read as zero, the missing use would leave all the room in the world.
#[test]
#[ignore = "needs the lab"]
fn a_missing_reading_raises_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    let (agent, is_read) = (cluster.agent_pid()?, || {
        anyhow::Ok(
            cluster
                .metrics()?
                .get("plimsoll_memory_working_set_bytes", &[])
                .is_some(),
        )
    });
    let file =
        Cluster::memory_dir(cluster.best_effort_dir()).replace("/sys/fs", "/host") + "/memory.stat";
    cluster.exec(&format!(
        "mount --namespace {agent} --no-mtab --bind /dev/null {file}"
    ))?;
    let blind = || {
        cluster.until("no reading", || Ok(!is_read()?))?;
        cluster.amplify(json!({
            "overcommitStrategyType": "dynamic",
            "resourceOvercommitRatio": {"memory": 2}, "targetLoadThreshold": {"memory": 90},
        }))?;
        cluster.until_node("the policy", |node| node.computed_for.is_some())?;
        cluster.throughout(15, "the real size", || {
            cluster.node().map(|it| it.status == it.real)
        })
    };
    let outcome = blind();
    // The mount goes with the container.
    cluster.exec(&format!("kill {agent}"))?;
    outcome?;
    cluster.until_node("a rise", |node| {
        node.status.allocatable.memory > node.real.allocatable.memory
    })
}

/// Promises 1, 3 and 4 are what `settle` checks, on a node that holds more than its real size.
#[test]
#[ignore = "needs the lab"]
fn the_rest_hold_through_a_kill_a_kubelet_restart_and_an_outage() -> Result<()> {
    let cluster = Cluster::clean()?;
    let promises = Promises::set_up(&cluster)?;
    has_the_released_metrics(&cluster)?;

    let agent = cluster.agent_pid()?;
    cluster.exec(&format!("kill -KILL {agent}"))?;
    cluster.restart_kubelet()?;
    promises.await_recovery()?;

    let mut lab = Lab::attach()?;
    lab.stop_api_server()?;
    let followed = Promises::quota_follows_load(&cluster);
    lab.start_api_server()?;
    followed.and_then(|()| promises.await_recovery())?;

    promises.explains_stops_and_leaves()?;
    cluster.upgrade(&[])
}

/// Those that the agent's status does not give.
fn has_the_released_metrics(cluster: &Cluster) -> Result<()> {
    let controllers = "get pods -n plimsoll-system -l app.kubernetes.io/component=controller -o jsonpath={..podIP}";
    let mut text = cluster.metrics()?.text().to_owned();
    for address in cluster.run(controllers)?.split(' ') {
        text += &cluster.exec(&format!("busybox wget -qO- http://{address}:9781/metrics"))?;
    }
    let metrics = Metrics::parse(text)?;
    for (name, labels) in released_names("live-metric")? {
        let labels = labels.join(",");
        let line = metrics
            .text()
            .lines()
            .find(|line| line.starts_with(name))
            .unwrap_or_default();
        let labelled = labels
            .split_terminator(',')
            .all(|it| line.contains(&format!("{it}=")));
        ensure!(
            metrics.get(name, &[]).is_some() && labelled,
            "{name} with {labels} is gone"
        );
    }
    Ok(())
}
