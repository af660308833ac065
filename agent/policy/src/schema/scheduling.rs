//! The kind `NodeSchedulingConfig`, which sets the scheduling threshold.
//!
//! That is the load at which a node is tainted, so that it takes no new pods. The code calls it
//! the stop line, after the flags `--stop-line-cpu` and `--stop-line-memory`.

use kube::core::Selector;
use plimsoll_core::policy::{Kind, StopLine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Policy,
    thresholds::{LoadThresholdSection, THRESHOLDS_PATH},
};
use crate::{
    diagnostics::Diagnostics, json::UnknownFields, selector::LabelSelector,
    settings::PolicySettings, target::Target,
};

/// Stops new pods from landing on nodes whose load has reached a threshold.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeSchedulingConfigSpec {
    /// The nodes to govern. An empty selector matches all of them, and a missing one none.
    node_selector: Option<LabelSelector>,
    /// The load at which a node takes no new pods. A resource that is left out stops none.
    target_load_threshold: Option<LoadThresholdSection>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A validated `NodeSchedulingConfig`.
#[derive(Debug)]
pub(crate) struct NodeSchedulingConfig {
    /// The nodes to govern. Without a selector, the object governs none.
    selector: Option<Selector>,
    /// The scheduling threshold. An object that names neither resource turns it off.
    pub rule: Option<StopLine>,
}

impl Policy for NodeSchedulingConfig {
    const KIND: Kind = Kind::NodeSchedulingConfig;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: NodeSchedulingConfigSpec = diagnostics.deserialize("spec", body)?;
        diagnostics.record_unknown("spec", &spec.unknown);

        let thresholds = spec.target_load_threshold.unwrap_or_default();
        let threshold = thresholds.parse(diagnostics);
        let rule = if thresholds.is_empty() {
            let problem = "names neither cpu nor memory, so no load stops new pods here";
            diagnostics.warn(THRESHOLDS_PATH, problem);
            None
        } else {
            Some(StopLine { threshold })
        };

        let path = "spec.nodeSelector";
        let selector = match spec.node_selector {
            Some(selector) => Some(diagnostics.ok_or_record(path, selector.compile())?),
            None => {
                diagnostics.warn(path, "missing, so no node matches; write {} for every node");
                None
            }
        };

        Some(Self { selector, rule })
    }

    fn matches(&self, target: &Target) -> bool {
        target.is_selected_by(self.selector.as_ref())
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(self.selector.as_ref())
    }
}
