//! Tests of amplification on a real node: the Node advertises its real size times a ratio.
//!
//! Kubelet keeps reporting the real size, and admission amplifies each report. Run this suite with
//! each kind of admission: the admission policy and the webhook. The node has 2 real cores, of
//! which the agent requests 300m. It is *overfull* when its pods request more than its real size.

mod daemon_sets;
mod floor;
mod operation;
mod outage;
mod overload;
mod publication;

use anyhow::Result;
use plimsoll_core::model::Amount;
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

/// The names of the pods that [`overfill`] starts.
const LARGE_PODS: [&str; 2] = ["one", "two"];

/// Applies a policy with this CPU ratio, and does not wait for its effect.
fn set_cpu_ratio(cluster: &Cluster, ratio: f64) -> Result<()> {
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": ratio}}))
}

/// Waits until the node has this CPU ratio and no taint.
fn until_cpu_ratio(cluster: &Cluster, ratio: f64) -> Result<()> {
    cluster.until_node(&format!("a ratio of {ratio}"), |node| {
        node.status.allocatable.cpu == node.real.allocatable.cpu.scale(ratio)
            && node.taints.is_empty()
    })
}

/// Applies a policy with this CPU ratio, and waits until it is in force.
fn amplify_cpu(cluster: &Cluster, ratio: f64) -> Result<()> {
    set_cpu_ratio(cluster, ratio)?;
    until_cpu_ratio(cluster, ratio)
}

/// Doubles the node's CPU, and starts two pods that do not fit its real size together.
fn overfill(cluster: &Cluster) -> Result<()> {
    amplify_cpu(cluster, 2.0)?;
    cluster.start(&LARGE_PODS.map(|name| Workload::idle(name).request("cpu", "1500m")))
}
