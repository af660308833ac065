//! Tests that check each of Plimsoll's seven promises once. [`Promises`] lists them, and the
//! `faults` suite checks them through many more faults.

use anyhow::{Result, ensure};
use plimsoll_rig::Metrics;
use plimsoll_tests::{CONTROLLER_SELECTOR, Cluster, NAMESPACE, Promises, released_names};
use serde_json::json;
use xtask::lab::Lab;

/// Promise 2. If missing memory use were read as zero, the dynamic ratio would rise to its limit.
#[test]
#[ignore = "needs the lab"]
fn a_missing_reading_raises_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    let agent_pid = cluster.agent_pid()?;

    // Make one `memory.stat` empty, for the agent alone. It sees the cgroups under `/host`.
    let dir = Cluster::memory_dir(cluster.best_effort_dir()).replace("/sys/fs", "/host");
    cluster.exec(&format!(
        "mount --namespace {agent_pid} --no-mtab --bind /dev/null {dir}/memory.stat"
    ))?;

    let outcome = check_dynamic_policy_keeps_real_size(&cluster);

    // The mount goes with the agent's container, so the next agent can read the file.
    cluster.exec(&format!("kill {agent_pid}"))?;
    outcome?;
    cluster.until_node("a rise", |node| {
        node.status.allocatable.memory > node.real.allocatable.memory
    })
}

fn check_dynamic_policy_keeps_real_size(cluster: &Cluster) -> Result<()> {
    cluster.until("no reading", || {
        let metrics = cluster.metrics()?;
        let working_set = metrics.get("plimsoll_memory_working_set_bytes", &[]);
        Ok(working_set.is_none())
    })?;

    cluster.amplify(json!({
        "overcommitStrategyType": "dynamic",
        "resourceOvercommitRatio": {"memory": 2},
        "targetLoadThreshold": {"memory": 90},
    }))?;
    cluster.until_node("the policy", |node| node.computed_for.is_some())?;

    cluster.throughout(15, "the real size", || {
        let node = cluster.node()?;
        Ok(node.status == node.real)
    })
}

/// Each `await_recovery` checks promises 1, 3 and 4, on a node that holds more than its real size.
#[test]
#[ignore = "needs the lab"]
fn the_rest_hold_through_a_kill_a_kubelet_restart_and_an_outage() -> Result<()> {
    let cluster = Cluster::clean()?;
    let promises = Promises::set_up(&cluster)?;
    check_released_metrics(&cluster)?;

    let agent_pid = cluster.agent_pid()?;
    cluster.exec(&format!("kill -KILL {agent_pid}"))?;
    cluster.restart_kubelet()?;
    promises.await_recovery()?;

    // Promise 5: throttling goes on without the API server.
    let mut lab = Lab::attach()?;
    lab.stop_api_server()?;
    let outcome = Promises::quota_follows_load(&cluster);
    lab.start_api_server()?;
    outcome?;
    promises.await_recovery()?;

    // Promises 6 and 7 end with a release, so the chart is installed again for the next test.
    promises.explains_stops_and_leaves()?;
    cluster.upgrade(&[])
}

/// Checks the names and labels of the released metrics that do not come from the agent's status,
/// and so appear only in a running cluster.
fn check_released_metrics(cluster: &Cluster) -> Result<()> {
    let metrics = scrape_agent_and_controllers(cluster)?;

    for (name, labels) in released_names("live-metric")? {
        let labels = labels.join(",");
        let first_sample = metrics
            .text()
            .lines()
            .find(|line| line.starts_with(name))
            .unwrap_or_default();
        let has_labels = labels
            .split_terminator(',')
            .all(|label| first_sample.contains(&format!("{label}=")));

        ensure!(
            metrics.get(name, &[]).is_some() && has_labels,
            "{name} with {labels} is gone"
        );
    }
    Ok(())
}

fn scrape_agent_and_controllers(cluster: &Cluster) -> Result<Metrics> {
    let mut text = cluster.metrics()?.text().to_owned();

    let addresses = cluster.run(&format!(
        "get pods -n {NAMESPACE} -l {CONTROLLER_SELECTOR} -o jsonpath={{..podIP}}"
    ))?;
    for address in addresses.split(' ') {
        text += &cluster.exec(&format!("busybox wget -qO- http://{address}:9781/metrics"))?;
    }

    Metrics::parse(text)
}
