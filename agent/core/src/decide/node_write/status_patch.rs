//! The difference between a Node and its desired size and batch resources.
//!
//! The amplified size is written as annotations, which admission then copies into the status. The
//! patch goes to the status subresource, where admission sees it at once.

use std::collections::BTreeMap;

use crate::{
    decide::size::{
        breakdown::SizeBreakdown,
        desired::{AmplifiedSize, DesiredNode, DesiredSize},
    },
    model::{Node, Ratio, Resource, SizeField, names},
};

/// Changes to a map of strings, as in a JSON merge patch: `None` removes the key.
pub type MapChanges = BTreeMap<String, Option<String>>;

/// The changes that bring a Node to a desired state, apart from its taints.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusPatch {
    /// The version of the Node that the patch was computed from, and on which it is conditional.
    pub resource_version: String,
    pub annotations: MapChanges,
    pub capacity: MapChanges,
    pub allocatable: MapChanges,
    desired: DesiredNode,
}

impl StatusPatch {
    /// Returns `None` if nothing would change.
    pub fn between(node: &Node, desired: &DesiredNode) -> Option<Self> {
        let mut annotations = desired_annotations(node, desired);
        annotations.retain(|key, value| node.annotations.get(key) != value.as_ref());
        let capacity = status_changes(node, desired, SizeField::Capacity);
        let allocatable = status_changes(node, desired, SizeField::Allocatable);

        if annotations.is_empty() && capacity.is_empty() && allocatable.is_empty() {
            return None;
        }
        Some(Self {
            resource_version: node.resource_version.clone(),
            annotations,
            capacity,
            allocatable,
            desired: desired.clone(),
        })
    }

    /// Changes a model of a Node as the API server and admission would change the real one. The
    /// resource version is neither checked nor advanced.
    pub fn apply_to(&self, node: &mut Node) {
        let with_same_taints = DesiredNode {
            taints: node.taints.clone(),
            ..self.desired.clone()
        };
        with_same_taints.apply_to(node);

        for (key, value) in &self.annotations {
            match value {
                Some(value) => node.annotations.insert(key.clone(), value.clone()),
                None => node.annotations.remove(key),
            };
        }
    }
}

/// The changes to one of the status's two resource lists.
fn status_changes(node: &Node, desired: &DesiredNode, field: SizeField) -> MapChanges {
    let advertised_batch = node.batch.unwrap_or_default();
    let desired_batch = desired.batch.unwrap_or_default();

    let mut changes = MapChanges::new();
    for resource in Resource::ALL {
        if let Some(quantity) = direct_quantity(node, &desired.size, field, resource) {
            changes.insert(resource.name().into(), Some(quantity));
        }
        if desired_batch[resource] != advertised_batch[resource] {
            let amount = desired_batch[resource].map(|amount| amount.to_string());
            changes.insert(names::BATCH[resource].into(), amount);
        }
    }
    changes
}

/// The quantity to write straight into the status, where that cannot be left to admission.
fn direct_quantity(
    node: &Node,
    desired: &DesiredSize,
    field: SizeField,
    resource: Resource,
) -> Option<String> {
    match desired {
        DesiredSize::Keep => None,
        DesiredSize::Real => {
            let differs = node.status != node.real;
            differs.then(|| node.real.quantity(field, resource))
        }
        DesiredSize::Amplified(amplified) => {
            // While the webhook is down the size guard keeps the old size, and nothing else would
            // lower it.
            let size = amplified.size;
            let is_cut = size.allocatable.get(resource) < node.status.allocatable.get(resource);
            is_cut.then(|| size.quantity(field, resource))
        }
    }
}

/// Every annotation that the desired state decides, whether or not the Node has it already.
fn desired_annotations(node: &Node, desired: &DesiredNode) -> MapChanges {
    let mut annotations = match &desired.size {
        DesiredSize::Keep => MapChanges::new(),
        DesiredSize::Real => amplification_annotations(node, None),
        DesiredSize::Amplified(amplified) => amplification_annotations(node, Some(amplified)),
    };

    let batch_owner = desired.batch.is_some().then(|| "true".into());
    annotations.insert(names::BATCH_OWNER.into(), batch_owner);

    let cpu_manager = desired.static_cpu_manager.then(|| "static".into());
    annotations.insert(names::CPU_MANAGER.into(), cpu_manager);
    annotations
}

/// Every annotation of amplification. Without an `amplified` size they are all removed.
fn amplification_annotations(node: &Node, amplified: Option<&AmplifiedSize>) -> MapChanges {
    let real_size = amplified.is_some().then_some(node.real);
    let amplified_size = amplified.map(|amplified| amplified.size);
    let breakdown = amplified.map(|amplified| &amplified.breakdown);

    let mut annotations = MapChanges::new();
    for resource in Resource::ALL {
        for field in SizeField::ALL {
            let original = real_size.map(|size| size.quantity(field, resource));
            annotations.insert(names::original(field, resource), original);

            let overcommit = amplified_size.map(|size| size.quantity(field, resource));
            annotations.insert(names::overcommit(field, resource), overcommit);
        }

        let computed_for =
            breakdown.map(|breakdown| breakdown.real.quantity(SizeField::Allocatable, resource));
        annotations.insert(names::computed_for(resource), computed_for);

        let fixed = breakdown.map(|breakdown| breakdown.static_ratio[resource].0.to_string());
        annotations.insert(names::static_ratio(resource), fixed);

        let realtime = breakdown.and_then(|breakdown| breakdown.realtime_ratio(resource));
        let realtime = realtime.map(|ratio| ratio.to_string());
        annotations.insert(names::realtime_ratio(resource), realtime);

        let predicted = breakdown.and_then(|breakdown| ratio_from_history(breakdown, resource));
        let predicted = predicted.map(|ratio| ratio.to_string());
        annotations.insert(names::predicted_ratio(resource), predicted);
    }
    annotations
}

/// The predicted ratio, if the prediction has any history to go by.
fn ratio_from_history(breakdown: &SizeBreakdown, resource: Resource) -> Option<Ratio> {
    let prediction = breakdown.predicted[resource]?;
    if !prediction.is_from_history() {
        return None;
    }
    breakdown.predicted_ratio(resource)
}
