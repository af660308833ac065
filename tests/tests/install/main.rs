//! Installing, watching and removing Plimsoll as its users do.

mod assess;
mod clouds;
mod lifecycle;
mod migration;
mod options;
mod release;
mod seeing;
mod tenants;
mod upgrade;

use anyhow::{Context, Result};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};

/// A clean lab with the chart installed, whatever the test before left, and with these values.
fn installed(values: &[&str]) -> Result<Cluster> {
    xtask::lab::Lab::attach()?.upgrade(values)?;
    Cluster::clean()
}

fn apply_examples(cluster: &Cluster) -> Result<()> {
    [
        "node-overcommit-config",
        "node-scheduling-config",
        "pressure-eviction",
        "volcano-agent-configuration",
    ]
    .iter()
    .try_for_each(|name| cluster.apply_example(&format!("{name}.yaml")))
}

/// Under the examples, starts two pods that fit only the amplified node, and a best-effort one.
fn pack(cluster: &Cluster, second: fn(Workload) -> Workload) -> Result<()> {
    apply_examples(cluster)?;
    // Emulated roll-outs would pass the stop line.
    cluster.run("delete nsc --all")?;
    cluster.patch(
        "noc nodeovercommit-test",
        &json!({"spec": {"overcommitStrategyType": "static"}}),
    )?;
    cluster.until_node("room", |node| node.status.allocatable.cpu.0 == 4000)?;
    let large = |name| Workload::idle(name).request("cpu", "1100m");
    cluster.start(&[
        large("one"),
        second(large("two")),
        Workload::idle("offline"),
    ])?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))
}

/// The UIDs of the pods that run.
fn uids(cluster: &Cluster) -> Result<String> {
    cluster.run("get pods -n default --field-selector=status.phase=Running -o jsonpath={.items[*].metadata.uid}")
}

/// A DaemonSet that bears another project's name.
fn look_alike(name: &str, privileged: bool) -> Workload {
    let pod = Workload::idle(name).with("spec containers 0 securityContext privileged", privileged);
    pod.with("spec tolerations", json!([{"operator": "Exists"}]))
        .owned_by("DaemonSet")
}

/// Gives the example policy a CPU bound that any load passes.
fn make_pressure_easy(cluster: &Cluster) -> Result<()> {
    let cpu = json!({"cpuSystemPressureEvictionConfig": {"usageUpperBoundRatio": 0.05, "metricRingSize": 2}});
    cluster.patch(
        "aqc katalyst-config -n katalyst-system",
        &json!({"spec": {"config": {"evictionConfig": cpu}}}),
    )
}

/// What a command prints that must fail.
fn refusal(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    Ok(cluster
        .plimsoll(arguments)
        .err()
        .with_context(|| format!("{arguments:?} passed"))?
        .to_string())
}

/// What a command prints with `-o json`.
fn ask(cluster: &Cluster, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(
        &cluster.plimsoll(&[arguments, &["-o", "json"]].concat())?,
    )?)
}
