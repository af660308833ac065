//! Cleaning up after a test in which a ConfigMap stands in for Cluster Autoscaler.

use anyhow::Result;
use serde_json::json;

use crate::Cluster;

const FINDING: &str = "configmap plimsoll-cluster-autoscaler -n plimsoll-system";

impl Cluster {
    /// Removes the stand-in, and the controller's finding, which would outlast it by 10 minutes.
    pub fn forget_cluster_autoscaler(&self) -> Result<()> {
        self.run("delete configmaps --all-namespaces --field-selector=metadata.name=cluster-autoscaler-status")?;
        self.patch(FINDING, &json!({"data": null}))
    }
}
