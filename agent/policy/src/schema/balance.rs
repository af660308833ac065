//! `BalancePolicy`: steering and rebalancing.

use std::time::Duration;

use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Policy;
use crate::{Settings, Target, findings::Findings, selector::LabelSelector};
use plimsoll_core::{
    model::PerResource,
    policy::{Balance, Kind},
};

const LINE_PERCENT: PerResource<f64> = PerResource {
    cpu: 70.0,
    memory: 85.0,
};
const AFTER: Duration = Duration::from_mins(10);

/// Steers new pods toward cool nodes, and can move pods off hot ones.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The nodes to govern. Pods move only among them. Default all.
    node_selector: Option<LabelSelector>,
    /// The highest priority wins, then the newest policy, then the later name. Default 0.
    priority: Option<i32>,
    /// The load above which a node gets the PreferNoSchedule taint plimsoll.dev/busy.
    line: Option<Line>,
    /// Moves pods off nodes that stay above the line. Off by default.
    rebalance: Option<Rebalance>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Line {
    /// In percent of real allocatable CPU. Default 70.
    #[schemars(range(min = 1, max = 100))]
    cpu_percent: Option<f64>,
    /// In percent of real allocatable memory. Default 85.
    #[schemars(range(min = 1, max = 100))]
    memory_percent: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rebalance {
    /// Only pods that an eviction policy allows are moved. Default false.
    enabled: Option<bool>,
    /// How long a node is above the line first, at least 1m. Default 10m.
    after: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Balancing {
    selector: Selector,
    priority: i32,
    pub rule: Balance,
}

impl Policy for Balancing {
    const KIND: Kind = Kind::BalancePolicy;
    const BODY_OPTIONAL: bool = true;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let spec: Spec = findings.decode("spec", body)?;
        let Line {
            cpu_percent: cpu,
            memory_percent: memory,
        } = spec.line.unwrap_or_default();
        let line = PerResource::from_fn(|each| {
            let percent = PerResource { cpu, memory }[each].unwrap_or(LINE_PERCENT[each]);
            findings.percent(&format!("spec.line.{each}Percent"), percent, 1.0)
        });
        let rule = Balance {
            threshold: line,
            rebalance_after: spec.rebalance.and_then(|it| it.read(findings)),
        };
        let selector = spec.node_selector.unwrap_or_default().compile();
        let selector = selector
            .map_err(|why| findings.error("spec.nodeSelector", why))
            .ok()?;
        Some(Self {
            selector,
            priority: spec.priority.unwrap_or(0),
            rule,
        })
    }

    fn miss(&self, target: &Target) -> String {
        target.missed_by(Some(&self.selector))
    }

    /// A machine outside any cluster has no other to be balanced with.
    fn matches(&self, target: &Target) -> bool {
        !matches!(target, Target::Standalone) && target.selected_by(Some(&self.selector))
    }

    fn rank(&self) -> i64 {
        self.priority.into()
    }
}

impl Rebalance {
    fn read(self, findings: &mut Findings) -> Option<Duration> {
        let after = findings.patience("spec.rebalance.after", self.after, AFTER)?;
        self.enabled.unwrap_or(false).then_some(after)
    }
}
