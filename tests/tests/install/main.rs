//! Tests that install, watch, upgrade and remove Plimsoll as its users do.
//!
//! The node has 2 real cores, of which the agent requests 300m. It is *overfull* when its pods
//! request more than that. To *release* a node is to undo all that Plimsoll has done to it.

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
use xtask::lab::Lab;

/// The node's allocatable CPU at a ratio of 2.
const AMPLIFIED_MILLICORES: u64 = 4000;

/// Installs the chart with these values, whatever the test before has left, and cleans the lab.
fn installed(values: &[&str]) -> Result<Cluster> {
    Lab::attach()?.upgrade(values)?;
    Cluster::clean()
}

fn apply_examples(cluster: &Cluster) -> Result<()> {
    cluster.apply_example("node-overcommit-config.yaml")?;
    cluster.apply_example("node-scheduling-config.yaml")?;
    cluster.apply_example("pressure-eviction.yaml")?;
    cluster.apply_example("volcano-agent-configuration.yaml")
}

/// Applies the examples, and starts three pods: `one` and `two`, with which the node is overfull by
/// 500m, and the best-effort `offline`.
fn overfill(cluster: &Cluster) -> Result<()> {
    overfill_with(cluster, large_pod("two"))
}

/// Does as [`overfill`], with `second` in place of the pod `two`.
fn overfill_with(cluster: &Cluster, second: Workload) -> Result<()> {
    apply_examples(cluster)?;

    // The stop line goes, because rollouts in an emulated guest would pass it.
    cluster.run("delete nsc --all")?;
    let static_ratio = json!({"spec": {"overcommitStrategyType": "static"}});
    cluster.patch("noc nodeovercommit-test", &static_ratio)?;
    cluster.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == AMPLIFIED_MILLICORES
    })?;

    cluster.start(&[large_pod("one"), second, Workload::idle("offline")])?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))
}

/// Returns an idle pod that requests more than half of the real node.
fn large_pod(name: &str) -> Workload {
    Workload::idle(name).request("cpu", "1100m")
}

/// Returns the UIDs of the running pods, as text that changes if one is lost or replaced.
fn running_pod_uids(cluster: &Cluster) -> Result<String> {
    cluster.run(
        "get pods -n default --field-selector=status.phase=Running \
         -o jsonpath={.items[*].metadata.uid}",
    )
}

/// Whether a container is privileged, as an agent must be to write to cgroups.
#[derive(Clone, Copy, PartialEq)]
enum Privilege {
    Privileged,
    Unprivileged,
}

/// Returns an idle DaemonSet that stands in for another project's node agent.
fn fake_agent(name: &str, privilege: Privilege) -> Workload {
    let is_privileged = privilege == Privilege::Privileged;

    Workload::idle(name)
        .with(
            "spec containers 0 securityContext privileged",
            is_privileged,
        )
        .with("spec tolerations", json!([{"operator": "Exists"}]))
        .owned_by("DaemonSet")
}

/// Gives the example eviction policy a CPU threshold that any load passes.
fn lower_cpu_pressure_threshold(cluster: &Cluster) -> Result<()> {
    cluster.patch_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {"usageUpperBoundRatio": 0.05, "metricRingSize": 2},
    }))
}

/// Runs a `plimsoll` command that must fail, and returns what it printed.
fn plimsoll_error(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    let error = cluster
        .plimsoll(arguments)
        .err()
        .with_context(|| format!("{arguments:?} passed"))?;
    Ok(error.to_string())
}

/// Runs a `plimsoll` command with `-o json`, and parses what it printed.
fn plimsoll_json(cluster: &Cluster, arguments: &[&str]) -> Result<Value> {
    let json = cluster.plimsoll(&[arguments, &["-o", "json"]].concat())?;
    Ok(serde_json::from_str(&json)?)
}
