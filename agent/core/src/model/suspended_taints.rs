//! The record of Plimsoll's taints while a cordon stands in for them.
//!
//! The taints would keep a DaemonSet's pod off the node, and lifting them would let other pods in.
//! A cordon stops only the other pods, so the agent swaps the taints for one until the pod is
//! there.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as api;
use serde::{Deserialize, Serialize};

use super::{Taint, metadata::MetadataExt, names};

/// The version of the annotation's format.
const FORMAT_VERSION: u32 = 1;

/// The suspended taints, as stored in the Node's [`names::SUSPENDED_TAINTS`] annotation.
#[derive(Serialize, Deserialize)]
pub struct SuspendedTaints {
    version: u32,
    taints: BTreeSet<Taint>,
}

impl SuspendedTaints {
    pub fn new(taints: BTreeSet<Taint>) -> Self {
        Self {
            version: FORMAT_VERSION,
            taints,
        }
    }

    /// Returns the taints for which the Node's cordon stands in. Decisions treat them as present.
    pub fn of(node: &api::Node) -> BTreeSet<Taint> {
        match Self::from_annotation(node) {
            Some(suspended) if is_cordoned(node) => suspended.taints,
            _ => BTreeSet::new(),
        }
    }

    fn from_annotation(node: &api::Node) -> Option<Self> {
        let annotation = node.annotation(names::SUSPENDED_TAINTS)?;
        let suspended: Self = serde_json::from_str(annotation).ok()?;
        (suspended.version == FORMAT_VERSION).then_some(suspended)
    }
}

pub fn is_cordoned(node: &api::Node) -> bool {
    node.spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true))
}
