//! A lab of only etcd and the API server, for measurements at scale.
//!
//! The lab has Plimsoll's CRDs, accounts and admission rules, but nothing runs its pods. The
//! caller makes up Nodes and Pods, and starts what it measures on the host.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Admission, Lab, LabOptions};
use crate::helm::Helm;

/// The templates of the chart that are applied.
const TEMPLATES: [&str; 5] = [
    "webhook",
    "rbac",
    "agent",
    "confinement",
    "eviction-confinement",
];

impl Lab {
    /// Starts such a lab in place of any earlier one, runs `job` in it, and takes it down.
    pub(crate) fn with_api_server<T>(job: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let lab = Self::up(LabOptions {
            admission: Admission::Webhook,
            install: false,
            ..LabOptions::NO_GUEST
        })?;

        let result = lab.prepare_for_measurement().and_then(|()| job(&lab));
        lab.down()?;
        result
    }

    fn prepare_for_measurement(&self) -> Result<()> {
        // Nothing else may use the cores, and these would busy themselves with the made-up Nodes.
        self.stop_controllers()?;

        self.kubectl(&["create", "namespace", "plimsoll-system"])?;
        self.kubectl(&["apply", "-f", "deploy/crds"])?;
        for template in TEMPLATES {
            let only_this_template = format!("--show-only=templates/{template}.yaml");
            let objects = Helm::V4.template(&[&only_this_template])?;
            self.apply(&objects)?;
        }
        Ok(())
    }
}

/// Returns a made-up Node that is Ready, and has `size` as its capacity and its allocatable.
pub fn ready_node(name: &str, labels: &Value, size: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}
