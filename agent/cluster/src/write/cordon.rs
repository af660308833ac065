//! The patches that swap Plimsoll's taints for a cordon, and back.
//!
//! The DaemonSet controller creates no pod for a node with a taint that the pod does not tolerate,
//! but every DaemonSet's pod tolerates a cordon. Each swap is one write, so the node is never open
//! to other pods.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::patch;
use plimsoll_core::model::{SuspendedTaints, Taint, TaintKeys, is_cordoned, names};

/// Takes these taints off, and cordons the Node unless someone else has.
pub(super) fn suspend(object: &api::Node, taints: &BTreeSet<Taint>) -> Value {
    let mut remaining = taints_of(object);
    remaining.retain(|it| Taint::from_key(&it.key).is_none_or(|taint| !taints.contains(&taint)));
    let suspended = json!(SuspendedTaints::new(taints.clone())).to_string();

    let mut change = json!({
        "metadata": {
            "resourceVersion": object.metadata.resource_version,
            "annotations": {names::SUSPENDED_TAINTS: suspended},
        },
        "spec": {"taints": remaining},
    });
    if !is_cordoned(object) {
        change["metadata"]["annotations"][names::CORDONED] = "true".into();
        change["spec"]["unschedulable"] = true.into();
    }
    change
}

/// Sets the `wanted` taints, and lifts the cordon if it is Plimsoll's. Absent if none is suspended.
pub(super) fn restore(
    object: &api::Node,
    wanted: &BTreeSet<Taint>,
    claimed: &BTreeSet<Taint>,
    keys: TaintKeys,
) -> Option<Value> {
    if !object.annotations().contains_key(names::SUSPENDED_TAINTS) {
        return None;
    }

    let mut change = patch::taints(object, wanted, claimed, keys).unwrap_or_default();
    change["metadata"] = json!({
        "resourceVersion": object.metadata.resource_version,
        "annotations": {names::SUSPENDED_TAINTS: null, names::CORDONED: null},
    });
    if object.annotations().contains_key(names::CORDONED) {
        change["spec"]["unschedulable"] = Value::Null;
    }
    Some(change)
}

fn taints_of(object: &api::Node) -> Vec<api::Taint> {
    object
        .spec
        .as_ref()
        .and_then(|spec| spec.taints.clone())
        .unwrap_or_default()
}
