//! The section `spec.targetLoadThreshold`, which two kinds share.
//!
//! In a `NodeSchedulingConfig` it is the load at which a node takes no new pods. In a
//! `NodeOvercommitConfig` it is the load that a dynamic ratio aims at.

use plimsoll_core::model::{PerResource, Share};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{diagnostics::Diagnostics, json::UnknownFields};

pub(super) const THRESHOLDS_PATH: &str = "spec.targetLoadThreshold";

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct LoadThresholdSection {
    /// In percent of real allocatable CPU.
    #[schemars(range(min = 1, max = 100))]
    cpu: Option<f64>,
    /// In percent of real allocatable memory.
    #[schemars(range(min = 1, max = 100))]
    memory: Option<f64>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl LoadThresholdSection {
    /// Whether the section names neither resource.
    pub(super) fn is_empty(&self) -> bool {
        self.cpu.is_none() && self.memory.is_none()
    }

    /// Returns the threshold of each resource that the section names.
    pub(super) fn parse(&self, diagnostics: &mut Diagnostics) -> PerResource<Option<Share>> {
        diagnostics.record_unknown(THRESHOLDS_PATH, &self.unknown);

        let percents = PerResource {
            cpu: self.cpu,
            memory: self.memory,
        };
        PerResource::from_fn(|resource| {
            let percent = percents[resource]?;
            let path = format!("{THRESHOLDS_PATH}.{resource}");
            Some(diagnostics.check_percent(&path, percent, 1.0..=100.0))
        })
    }
}
