//! Tests of what nodes do together: the eviction budget, balancing, and the cluster's pause.
//!
//! They need three real nodes. Start the lab with `cargo xtask lab up --nodes 3`.

mod balance;
mod budget;
mod pause;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use plimsoll_tests::{Cluster, Workload};
use serde_json::Value;
use xtask::lab::Lab;

/// The window of the eviction budget. It is short, so that every node gets its turn in a test.
const BUDGET_WINDOW_SECONDS: i64 = 45;

/// The taint with which a `BalancePolicy` steers new pods away from a node above its line.
const BUSY_TAINT: &str = "plimsoll.dev/busy";

/// A clean lab of three nodes.
struct Fleet {
    cluster: Cluster,
    /// The nodes' names.
    nodes: Vec<String>,
}

impl Fleet {
    fn clean() -> Result<Self> {
        let lab = Lab::attach()?;
        let nodes: Vec<String> = lab.guests().map(|guest| guest.name()).collect();
        ensure!(nodes.len() == 3, "start the lab with --nodes 3");

        lab.upgrade(&[&format!("eviction.budget.window={BUDGET_WINDOW_SECONDS}s")])?;
        lab.kubectl(&["uncordon", "--selector=kubernetes.io/os"])?;

        let cluster = Cluster::clean()?;
        Ok(Self { cluster, nodes })
    }
}

fn apply_balance_policy(cluster: &Cluster, spec: &Value) -> Result<()> {
    cluster.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", spec)
}

/// Starts a pod that holds this much memory on each of `nodes`.
fn start_ballast(cluster: &Cluster, nodes: &[String], mib: u64) -> Result<()> {
    let pod_on = |node: &String| {
        Workload::holding(&format!("ballast-{node}"), mib).with("spec nodeName", node.as_str())
    };
    let pods: Vec<Workload> = nodes.iter().map(pod_on).collect();
    cluster.start(&pods)
}

/// Returns the names of the nodes whose row in `plimsoll status` meets `condition`.
fn nodes_with_status(cluster: &Cluster, condition: impl Fn(&Value) -> bool) -> Result<Vec<String>> {
    let status: Value = cluster.plimsoll(&["status", "-o", "json"])?.parse()?;
    let rows = status["nodes"].as_array().into_iter().flatten();

    let names = rows
        .filter(|row| condition(row))
        .filter_map(|row| row["name"].as_str());
    Ok(names.map(str::to_owned).collect())
}

/// Returns the names of the nodes that have the [`BUSY_TAINT`].
fn busy_nodes(cluster: &Cluster) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for node in cluster.nodes()? {
        if node.taints.iter().any(|taint| taint.key() == BUSY_TAINT) {
            names.push(node.name);
        }
    }
    Ok(names)
}

/// An eviction that an agent asked for, and that the API server granted.
struct Eviction {
    pod: String,
    unix_seconds: i64,
}

/// The evictions since one moment, by the API server's audit log.
struct EvictionLog<'a> {
    cluster: &'a Cluster,
    /// The number of evictions that the log already had at that moment.
    earlier: usize,
}

impl<'a> EvictionLog<'a> {
    fn from_now(cluster: &'a Cluster) -> Result<Self> {
        let earlier = all_evictions(cluster)?.len();
        Ok(Self { cluster, earlier })
    }

    fn read(&self) -> Result<Vec<Eviction>> {
        Ok(all_evictions(self.cluster)?.split_off(self.earlier))
    }

    fn count(&self) -> Result<usize> {
        Ok(self.read()?.len())
    }

    /// Counts the evictions of the pods whose names start with `prefix`.
    fn count_of(&self, prefix: &str) -> Result<usize> {
        let mut evictions = self.read()?;
        evictions.retain(|eviction| eviction.pod.starts_with(prefix));
        Ok(evictions.len())
    }
}

/// Returns the evictions since the lab began, in order.
fn all_evictions(cluster: &Cluster) -> Result<Vec<Eviction>> {
    let mut evictions = Vec::new();

    for write in cluster.writes_by("plimsoll-agent")? {
        let is_eviction = write["objectRef"]["subresource"] == "eviction";
        let was_granted = write["responseStatus"]["code"] == 201;
        if !is_eviction || !was_granted {
            continue;
        }

        let pod = write["objectRef"]["name"].as_str().unwrap_or_default();
        let time: Timestamp = write["stageTimestamp"]
            .as_str()
            .unwrap_or_default()
            .parse()?;
        evictions.push(Eviction {
            pod: pod.to_owned(),
            unix_seconds: time.as_second(),
        });
    }
    Ok(evictions)
}
