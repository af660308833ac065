//! Three real nodes. Start the lab with `cargo xtask lab up --nodes 3`.

mod balance;
mod budget;
mod pause;

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::Value;

/// A clean lab, and its nodes' names. The window is short, so that every node gets its turn.
fn fleet() -> Result<(Cluster, Vec<String>)> {
    let lab = xtask::lab::Lab::attach()?;
    let names: Vec<_> = lab.guests().map(|guest| guest.name()).collect();
    ensure!(names.len() == 3, "start the lab with --nodes 3");
    lab.upgrade(&[&format!(
        "eviction.budget.window={}s",
        budget::WINDOW_SECONDS
    )])?;
    lab.kubectl(&["uncordon", "--selector=kubernetes.io/os"])?;
    Ok((Cluster::clean()?, names))
}

/// The nodes for whose row in `plimsoll status` this holds.
fn nodes_where(cluster: &Cluster, holds: impl Fn(&Value) -> bool) -> Result<Vec<String>> {
    let status: Value = serde_json::from_str(&cluster.plimsoll(&["status", "-o", "json"])?)?;
    let rows = status["nodes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|row| holds(row));
    Ok(rows
        .filter_map(|row| Some(row["name"].as_str()?.into()))
        .collect())
}

fn busy(cluster: &Cluster) -> Result<Vec<String>> {
    let nodes = cluster.nodes()?.into_iter();
    Ok(nodes
        .filter(|it| {
            it.taints
                .iter()
                .any(|taint| taint.key() == "plimsoll.dev/busy")
        })
        .map(|it| it.name)
        .collect())
}

/// The pods that agents have evicted since the lab began, and when, by the API server's own record.
fn evictions(cluster: &Cluster) -> Result<Vec<(String, i64)>> {
    let mut all = Vec::new();
    for write in cluster.writes_by("plimsoll-agent")? {
        if write["objectRef"]["subresource"] == "eviction" && write["responseStatus"]["code"] == 201
        {
            let time: k8s_openapi::jiff::Timestamp = write["stageTimestamp"]
                .as_str()
                .unwrap_or_default()
                .parse()?;
            all.push((
                write["objectRef"]["name"]
                    .as_str()
                    .unwrap_or_default()
                    .into(),
                time.as_second(),
            ));
        }
    }
    Ok(all)
}
