//! Colocation in the lab: the idle class, batch resources and Volcano's configuration.

mod batch;
mod idle_class;

use anyhow::Result;
use plimsoll_tests::Cluster;
use serde_json::{Value, json};

fn colocate(cluster: &Cluster, spec: &Value) -> Result<()> {
    let policy = json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "ColocationPolicy", "metadata": {"name": "test"}, "spec": spec});
    cluster.apply(&policy.to_string()).map(drop)
}
