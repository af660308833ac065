//! The patches that swap Plimsoll's taints for a cordon, and back.
//!
//! The DaemonSet controller creates no pod for a node with a taint that the pod does not tolerate,
//! but every DaemonSet's pod tolerates a cordon. Each swap is one write, so the node is never
//! schedulable for other pods.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::model::{SuspendedTaints, Taint, TaintKeys, is_cordoned, names};
use serde_json::{Value, json};

use super::patch;

/// The patch that takes these taints off, and cordons the Node unless someone else has.
pub(super) fn suspend(node: &api::Node, taints: &BTreeSet<Taint>) -> Value {
    let is_suspended = |key: &str| Taint::from_key(key).is_some_and(|own| taints.contains(&own));
    let mut remaining = patch::taints_of(node).to_vec();
    remaining.retain(|taint| !is_suspended(&taint.key));

    let record = json!(SuspendedTaints::new(taints.clone())).to_string();
    let mut patch = json!({
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "annotations": {names::SUSPENDED_TAINTS: record},
        },
        "spec": {"taints": remaining},
    });

    if !is_cordoned(node) {
        patch["metadata"]["annotations"][names::CORDONED] = "true".into();
        patch["spec"]["unschedulable"] = true.into();
    }
    patch
}

/// The patch that sets the `desired` taints, and lifts the cordon if it is Plimsoll's. Returns
/// `None` if no taints are suspended.
pub(super) fn restore(
    node: &api::Node,
    desired: &BTreeSet<Taint>,
    claimed: &BTreeSet<Taint>,
    keys: TaintKeys,
) -> Option<Value> {
    let annotations = node.annotations();
    if !annotations.contains_key(names::SUSPENDED_TAINTS) {
        return None;
    }

    let mut patch = patch::taints(node, desired, claimed, keys).unwrap_or_default();
    patch["metadata"] = json!({
        "resourceVersion": node.metadata.resource_version,
        "annotations": {names::SUSPENDED_TAINTS: null, names::CORDONED: null},
    });

    if annotations.contains_key(names::CORDONED) {
        patch["spec"]["unschedulable"] = Value::Null;
    }
    Some(patch)
}
