//! The kind `BalancePolicy`, which evens out the load among nodes.
//!
//! A node whose load is above a threshold, the policy's `line`, gets a soft taint that steers new
//! pods elsewhere. If rebalancing is on, pods are also evicted from a node that stays above it.

use std::time::Duration;

use kube::core::Selector;
use plimsoll_core::{
    model::{PerResource, Share},
    policy::{Balance, Kind},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Policy;
use crate::{
    diagnostics::Diagnostics, selector::LabelSelector, settings::PolicySettings, target::Target,
};

const DEFAULT_CPU_PERCENT: f64 = 70.0;
const DEFAULT_MEMORY_PERCENT: f64 = 85.0;
pub(super) const DEFAULT_REBALANCE_AFTER: Duration = Duration::from_mins(10);

/// Steers new pods toward cool nodes, and can move pods off hot ones.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct BalancePolicySpec {
    /// The nodes to govern. Pods move only among them. Default all.
    node_selector: Option<LabelSelector>,
    /// The highest priority wins, then the newest policy, then the later name. Default 0.
    priority: Option<i32>,
    /// The load above which a node gets the PreferNoSchedule taint plimsoll.dev/busy.
    line: Option<BusyLineSection>,
    /// Moves pods off nodes that stay above the threshold. Off by default.
    rebalance: Option<RebalanceSection>,
}

// The section `spec.line`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct BusyLineSection {
    /// In percent of real allocatable CPU. Default 70.
    #[schemars(range(min = 1, max = 100))]
    cpu_percent: Option<f64>,
    /// In percent of real allocatable memory. Default 85.
    #[schemars(range(min = 1, max = 100))]
    memory_percent: Option<f64>,
}

// The section `spec.rebalance`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RebalanceSection {
    /// Only pods that an eviction policy allows are moved. Default false.
    enabled: Option<bool>,
    /// How long a node is above the threshold first, at least 1m. Default 10m.
    after: Option<String>,
}

/// A validated `BalancePolicy`.
#[derive(Debug)]
pub(crate) struct BalancePolicy {
    selector: Selector,
    priority: i32,
    pub rule: Balance,
}

impl Policy for BalancePolicy {
    const KIND: Kind = Kind::BalancePolicy;
    const BODY_IS_OPTIONAL: bool = true;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: BalancePolicySpec = diagnostics.deserialize("spec", body)?;

        let rule = Balance {
            threshold: spec.line.unwrap_or_default().parse(diagnostics),
            rebalance_after: spec
                .rebalance
                .and_then(|section| section.parse(diagnostics)),
        };

        let selector = spec.node_selector.unwrap_or_default().compile();
        Some(Self {
            selector: diagnostics.ok_or_record("spec.nodeSelector", selector)?,
            priority: spec.priority.unwrap_or(0),
            rule,
        })
    }

    fn matches(&self, target: &Target) -> bool {
        // A machine outside any cluster has no other machine to be balanced with.
        !target.is_standalone() && target.is_selected_by(Some(&self.selector))
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(Some(&self.selector))
    }

    fn priority(&self) -> i64 {
        self.priority.into()
    }
}

impl BusyLineSection {
    fn parse(self, diagnostics: &mut Diagnostics) -> PerResource<Share> {
        let percents = PerResource {
            cpu: self.cpu_percent.unwrap_or(DEFAULT_CPU_PERCENT),
            memory: self.memory_percent.unwrap_or(DEFAULT_MEMORY_PERCENT),
        };

        PerResource::from_fn(|resource| {
            let path = format!("spec.line.{resource}Percent");
            diagnostics.check_percent(&path, percents[resource], 1.0..=100.0)
        })
    }
}

impl RebalanceSection {
    /// Returns how long a node must be busy before pods are moved, if rebalancing is on.
    fn parse(self, diagnostics: &mut Diagnostics) -> Option<Duration> {
        let after = diagnostics.parse_waiting_period(
            "spec.rebalance.after",
            self.after.as_deref(),
            DEFAULT_REBALANCE_AFTER,
        )?;

        let is_enabled = self.enabled.unwrap_or(false);
        is_enabled.then_some(after)
    }
}
