//! Checks the extended resources that `NodeOverlay`s promise against the nodes that exist.
//!
//! An overlay only tells Karpenter what a node will have. If the node does not have it, a pod that
//! requests the resource gets a new node launched, and still stays Pending.

use std::collections::BTreeMap;

use super::existing_node::ExistingNode;
use plimsoll_core::model::quantity;
use plimsoll_policy::{Overlay, karpenter};

/// An overlay's promise of some quantity of a resource.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CapacityPromise<'a> {
    overlay: &'a str,
    resource: &'a str,
    quantity: &'a str,
}

/// Gives a warning for each resource of an overlay of which some matching node has too little.
pub(super) fn warn_of_missing_capacity(
    overlays: &[Overlay],
    nodes: &[ExistingNode],
) -> Vec<String> {
    let offerings: Vec<_> = nodes
        .iter()
        .map(|node| karpenter::node_as_offering(&node.name, &node.labels))
        .collect();
    let effects = karpenter::apply_overlays(overlays, &offerings).effects;

    let mut nodes_with_less: BTreeMap<CapacityPromise, Vec<&str>> = BTreeMap::new();
    for (node, effect) in nodes.iter().zip(&effects) {
        for (&resource, added) in effect.capacity.iter() {
            let promised = quantity::count(added.quantity).unwrap_or(0);
            let present = node.extended.get(resource).copied().unwrap_or(0);
            if present < promised {
                let promise = CapacityPromise {
                    overlay: &added.overlay.name,
                    resource,
                    quantity: added.quantity,
                };
                nodes_with_less.entry(promise).or_default().push(&node.name);
            }
        }
    }

    nodes_with_less
        .iter()
        .map(|(promise, node_names)| warning(promise, node_names))
        .collect()
}

fn warning(promise: &CapacityPromise, node_names: &[&str]) -> String {
    format!(
        "overlay {} promises {}={}, and {} of the nodes have less, such as {}; \
         an overlay creates nothing, so provide it by a device plugin or the node's set-up",
        promise.overlay,
        promise.resource,
        promise.quantity,
        node_names.len(),
        node_names[0]
    )
}
