//! Plimsoll's taints while a cordon stands in for them, so that a DaemonSet can get its pod.

use std::collections::BTreeSet;

use super::MetadataExt;
use k8s_openapi::api::core::v1 as api;
use serde::{Deserialize, Serialize};

use super::{Taint, names};

const VERSION: u32 = 1;

/// The value of the annotation [`names::SUSPENDED_TAINTS`].
#[derive(Serialize, Deserialize)]
pub struct SuspendedTaints {
    version: u32,
    taints: BTreeSet<Taint>,
}

impl SuspendedTaints {
    pub fn new(taints: BTreeSet<Taint>) -> Self {
        Self {
            version: VERSION,
            taints,
        }
    }

    /// The taints whose work the Node's cordon does. Decisions treat them as present.
    pub fn of(node: &api::Node) -> BTreeSet<Taint> {
        let annotation = node.annotations().get(names::SUSPENDED_TAINTS);
        match annotation.and_then(|text| serde_json::from_str::<Self>(text).ok()) {
            Some(suspended) if suspended.version == VERSION && is_cordoned(node) => {
                suspended.taints
            }
            _ => BTreeSet::new(),
        }
    }
}

pub fn is_cordoned(node: &api::Node) -> bool {
    node.spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true))
}
