//! The entries of a catalogue.

use super::gpus::Gpus;
use crate::plan::reservation::MachineSpec;
use plimsoll_policy::karpenter::{self, Labels};

/// A way to buy an instance type: on demand or spot, perhaps in one zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Offering {
    /// The labels that the provider and Karpenter would give a node of this offering.
    pub labels: Labels,
    pub machine: MachineSpec,
    pub(crate) gpus: Gpus,
    /// The price of one hour, before any overlay.
    pub(crate) list_price: f64,
}

impl Offering {
    /// The value of a label, or an empty string if the offering lacks it.
    pub(crate) fn label(&self, key: &str) -> &str {
        karpenter::label_or_empty(&self.labels, key)
    }
}
