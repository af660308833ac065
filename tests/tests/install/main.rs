//! Installing, watching and removing Plimsoll as its users do.

mod confinement;
mod lifecycle;
mod options;
mod seeing;

use anyhow::Result;
use plimsoll_tests::Cluster;
use serde_json::Value;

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

/// What a command prints with `-o json`.
fn ask(cluster: &Cluster, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&cluster.plimsoll(&[arguments, &["-o", "json"]].concat())?)?)
}
