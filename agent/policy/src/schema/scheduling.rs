//! `NodeSchedulingConfig`: the stop line.

use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Policy;
use crate::{
    Settings, Target,
    findings::{Findings, Other},
    selector::LabelSelector,
};
use plimsoll_core::{
    model::{PerResource, Share},
    policy::Kind,
};

/// Stops new pods from landing on nodes that are loaded to a line.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The nodes to govern. An empty selector matches all of them, and a missing one none.
    node_selector: Option<LabelSelector>,
    /// The load at which a node takes no new pods. A resource that is left out has no line.
    target_load_threshold: Option<Thresholds>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct Thresholds {
    /// In percent of real allocatable CPU.
    #[schemars(range(min = 1, max = 100))]
    cpu: Option<f64>,
    /// In percent of real allocatable memory.
    #[schemars(range(min = 1, max = 100))]
    memory: Option<f64>,
    #[serde(flatten)]
    other: Other,
}

impl Thresholds {
    pub(super) fn read(&self, findings: &mut Findings) -> PerResource<Option<Share>> {
        let path = "spec.targetLoadThreshold";
        findings.ignore(path, &self.other);
        let written = PerResource {
            cpu: self.cpu,
            memory: self.memory,
        };
        PerResource::from_fn(|resource| {
            Some(findings.percent(&format!("{path}.{resource}"), written[resource]?, 1.0))
        })
    }
}

#[derive(Debug)]
pub(crate) struct Scheduling {
    selector: Option<Selector>,
    pub threshold: PerResource<Option<Share>>,
}

impl Policy for Scheduling {
    const KIND: Kind = Kind::NodeSchedulingConfig;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let spec: Spec = findings.decode("spec", body)?;
        findings.ignore("spec", &spec.other);
        let threshold = spec
            .target_load_threshold
            .unwrap_or_default()
            .read(findings);
        if threshold.cpu.or(threshold.memory).is_none() {
            let problem = "names neither cpu nor memory, so these nodes have no stop line";
            findings.warn("spec.targetLoadThreshold", problem);
        }
        let path = "spec.nodeSelector";
        let selector = spec.node_selector.map(LabelSelector::compile).transpose();
        let selector = selector
            .map_err(|problem| findings.error(path, problem))
            .ok()?;
        if selector.is_none() {
            findings.warn(path, "missing, so no node matches; write {} for every node");
        }
        Some(Self {
            selector,
            threshold,
        })
    }

    fn miss(&self, target: &Target) -> String {
        target.missed_by(self.selector.as_ref())
    }

    fn matches(&self, target: &Target) -> bool {
        target.selected_by(self.selector.as_ref())
    }
}
