//! Colocation in the lab: the idle class, batch resources and Volcano's configuration.

mod batch;
mod idle_class;

use anyhow::Result;
use plimsoll_tests::Cluster;
use serde_json::Value;

fn colocate(cluster: &Cluster, spec: &Value) -> Result<()> {
    cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", spec)
}
