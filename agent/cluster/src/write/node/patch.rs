//! The JSON merge patches for a Node's taints and status.
//!
//! Each is conditional on the resource version that it was computed from, so that no other writer's
//! change is lost.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::{
    decide::node_write::StatusPatch,
    model::{Taint, TaintKeys},
};
use serde_json::{Value, json};

/// The patch that gives the Node the `desired` taints under these `keys`, unless it has just those.
///
/// A taint that is not `claimed` is left alone, unless its key is one for Cluster Autoscaler, which
/// can only be Plimsoll's.
pub(super) fn taints(
    node: &api::Node,
    desired: &BTreeSet<Taint>,
    claimed: &BTreeSet<Taint>,
    keys: TaintKeys,
) -> Option<Value> {
    let stays = |key: &str| {
        let Some(taint) = Taint::from_key(key) else {
            return true;
        };
        let is_someone_elses = key == taint.key() && !claimed.contains(&taint);
        let is_desired = key == taint.key_for(keys) && desired.contains(&taint);
        is_someone_elses || is_desired
    };

    let before = taints_of(node);
    let mut after = before.to_vec();
    after.retain(|present| stays(&present.key));

    for taint in desired {
        let key = taint.key_for(keys);
        if !after.iter().any(|present| present.key == key) {
            after.push(api::Taint {
                key: key.into(),
                effect: taint.effect().into(),
                ..api::Taint::default()
            });
        }
    }

    if after == before {
        return None;
    }
    Some(json!({
        "metadata": {"resourceVersion": node.metadata.resource_version},
        "spec": {"taints": after},
    }))
}

/// The patch for the Node's status subresource.
pub(super) fn status(changes: &StatusPatch) -> Value {
    let mut patch = json!({
        "metadata": {
            "resourceVersion": changes.resource_version,
            "annotations": changes.annotations,
        },
        "status": {},
    });
    if !changes.capacity.is_empty() {
        patch["status"]["capacity"] = json!(changes.capacity);
    }
    if !changes.allocatable.is_empty() {
        patch["status"]["allocatable"] = json!(changes.allocatable);
    }
    patch
}

/// All of the Node's taints, whoever has set them.
pub(super) fn taints_of(node: &api::Node) -> &[api::Taint] {
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref());
    taints.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use plimsoll_core::{decide::DesiredNode, model::Node};

    use super::*;

    fn node_with_taints(taints: &Value) -> api::Node {
        let size = json!({"cpu": "2", "memory": "4Gi"});
        let node = json!({
            "metadata": {"name": "a", "resourceVersion": "7"},
            "spec": {"taints": taints},
            "status": {"capacity": size, "allocatable": size},
        });
        serde_json::from_value(node).unwrap()
    }

    fn no_schedule(key: &str) -> Value {
        json!({"key": key, "effect": "NoSchedule"})
    }

    #[test]
    fn other_writers_taints_survive_and_stale_ones_of_ours_go() {
        let theirs = json!({"key": "gpu", "value": "yes", "effect": "NoExecute"});
        let stale = no_schedule(Taint::CpuPressure.key());
        let node = node_with_taints(&json!([theirs, stale]));
        let desired = [Taint::Load].into();

        let patch = taints(&node, &desired, &Taint::ALL.into(), TaintKeys::Usual);

        let expected = json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"taints": [theirs, no_schedule("plimsoll.dev/load")]},
        });
        assert_eq!(patch, Some(expected));
    }

    #[test]
    fn an_unclaimed_taint_stays_and_a_change_of_keys_replaces_our_own() {
        let katalysts = no_schedule(Taint::CpuPressure.key());
        let usual = json!([katalysts, no_schedule("plimsoll.dev/load")]);
        let prefixed = json!([
            katalysts,
            no_schedule("status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load")
        ]);
        let load = BTreeSet::from([Taint::Load]);

        for (before, keys, after) in [
            (&usual, TaintKeys::Autoscaler, &prefixed),
            (&prefixed, TaintKeys::Usual, &usual),
        ] {
            let patch = taints(&node_with_taints(before), &load, &load, keys).unwrap();

            assert_eq!(patch["spec"]["taints"], *after);
        }
    }

    #[test]
    fn with_nothing_desired_nothing_is_written() {
        let object = node_with_taints(&json!([{"key": "gpu", "effect": "NoExecute"}]));
        let node = Node::from_api(&object).unwrap();
        let desired = DesiredNode::default();
        let claimed = Taint::ALL.into();

        let taint_patch = taints(&object, &desired.taints, &claimed, TaintKeys::Usual);
        let status_patch = StatusPatch::between(&node, &desired);

        assert_eq!(taint_patch, None);
        assert_eq!(status_patch, None);
    }
}
