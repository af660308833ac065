//! Cleanup after a test that pretends that Cluster Autoscaler runs.
//!
//! Such a test creates Cluster Autoscaler's status ConfigMap. The controller sees that, and records
//! it in a ConfigMap of Plimsoll's own.

use anyhow::Result;
use serde_json::json;

use crate::{Cluster, NAMESPACE};

impl Cluster {
    /// Deletes the fake status ConfigMap and clears the controller's record, which would otherwise
    /// outlast it by 10 minutes.
    pub fn forget_cluster_autoscaler(&self) -> Result<()> {
        self.delete_config_maps_named("cluster-autoscaler-status")?;

        let record = format!("configmap plimsoll-cluster-autoscaler -n {NAMESPACE}");
        self.patch(&record, &json!({"data": null}))
    }
}
