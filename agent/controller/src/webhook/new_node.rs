//! The patch that amplifies a Node of an autoscaled pool as it is created.
//!
//! Kubelet then never knows a smaller size, so the node needs no taint. Some platforms create the
//! Node before kubelet starts, and there the first status that has figures is patched instead.
//!
//! The chart's `new-nodes.yaml` has the same rules in CEL, and the two must agree.

use json_patch::Patch;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::model::{NewNodeTable, Node, NodeSize, Resource, SizeField, names};

use super::node_status::set;

/// Returns `None` for a Node that has no figures, is amplified already, or is not in the table.
pub(super) fn patch(api_node: &api::Node, table: &NewNodeTable) -> Option<Patch> {
    let node = Node::from_api(api_node)?;
    if node.amplified.is_some() {
        return None;
    }

    let real = node.real;
    let amplified = NodeSize {
        capacity: real.capacity,
        allocatable: table.allocatable_for(&node.labels, real.allocatable)?,
    };

    let mut annotations = api_node.annotations().clone();
    let mut operations = Vec::new();
    for resource in Resource::ALL {
        for field in SizeField::ALL {
            let original = real.quantity(field, resource);
            annotations.insert(names::original(field, resource), original);

            let published = amplified.quantity(field, resource);
            annotations.insert(names::overcommit(field, resource), published);
        }

        let computed_for = real.quantity(SizeField::Allocatable, resource);
        annotations.insert(names::computed_for(resource), computed_for);

        let allocatable = amplified.quantity(SizeField::Allocatable, resource);
        operations.push(set(
            &["status", "allocatable", resource.name()],
            allocatable,
        ));
    }

    operations.push(set(&["metadata", "annotations"], annotations));
    Some(Patch(operations))
}
