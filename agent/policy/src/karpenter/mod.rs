//! A model of how Karpenter labels offerings, and how it applies `NodeOverlay`s to them.
//!
//! An *offering* is one way to buy an instance type: on demand or spot, perhaps in one zone or
//! NodePool. Here it is known only by the labels that its node would have. Planning uses the model
//! to price offerings, and the controller to set each overlay's status.

mod labels;
mod overlays;

pub use labels::{
    CapacityType, Labels, instance_labels, is_absent_unless_set, label_or_empty, node_as_offering,
    set_instance_label,
};
pub use overlays::{
    AddedCapacity, AddedResource, AppliedOverlays, OverlayEffect, OverlayReason, OverlayStatus,
    apply_overlays,
};
