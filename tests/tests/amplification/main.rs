//! Amplification in the lab. Run it with each way of admission.

mod daemon_sets;
mod floor;
mod operation;
mod outage;
mod overload;
mod publication;

use anyhow::Result;
use plimsoll_core::model::Amount;
use plimsoll_tests::Cluster;
use serde_json::json;

const LOAD_TAINT: &str = "plimsoll.dev/load";

fn set_ratio(cluster: &Cluster, name: &str, cpu: f64) -> Result<()> {
    let spec =
        json!({"nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"cpu": cpu}});
    let (api, kind) = (
        "overcommit.katalyst.kubewharf.io/v1alpha1",
        "NodeOvercommitConfig",
    );
    cluster
        .apply(
            &json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
                .to_string(),
        )
        .map(drop)
}

fn until_ratio(cluster: &Cluster, cpu: f64) -> Result<()> {
    cluster.until_node(&format!("a ratio of {cpu}"), |node| {
        node.status.allocatable.cpu == node.real.allocatable.cpu.scale(cpu)
            && node.taints.is_empty()
    })
}

fn amplify(cluster: &Cluster, cpu: f64) -> Result<()> {
    set_ratio(cluster, "test", cpu)?;
    until_ratio(cluster, cpu)
}
