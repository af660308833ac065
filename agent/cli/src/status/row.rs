//! One node's line.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::nodes::AskFailure;
use plimsoll_core::{
    decide::{ObservedTotals, Usage, Waiting},
    model::{Millicores, Node, PerResource, Resource, Resources, Taint},
    policy::Source,
    report::AgentReport,
};

/// How much a node needs attention, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Broken,
    Waiting,
    Pressed,
    Notable,
    None,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    name: String,
    pub pool: String,
    #[serde(skip)]
    pub need: Need,
    pub real: Resources,
    pub published: Resources,
    /// The use that counts against the node, as a share of its real size.
    pub load: PerResource<Option<f64>>,
    pub waiting: Option<Waiting>,
    usage: Usage,
    best_effort_quota_millis: Option<Millicores>,
    pub taints: BTreeSet<Taint>,
    observed_taints: BTreeSet<Taint>,
    policies: Vec<Source>,
    state: Vec<&'static str>,
    #[serde(rename = "trial")]
    pub observed: Option<ObservedTotals>,
}

impl Row {
    pub(super) const HEADER: &str =
        "NODE CORES AMPLIFIED USED GIB AMPLIFIED USED QUOTA PRESSURE POLICIES STATE";

    pub(super) fn new(
        report: Option<Result<AgentReport, AskFailure>>,
        node: Node,
        pool: String,
    ) -> Self {
        let (is_absent, is_silent) = (report.is_none(), matches!(report, Some(Err(_))));
        let report = report.and_then(Result::ok).unwrap_or_default();
        let states = [
            (is_absent, "no agent", Need::Notable),
            (is_silent, "agent does not answer", Need::Broken),
            (node.is_released(), "released", Need::Notable),
            (
                node.is_paused() || report.status.paused,
                "paused",
                Need::Notable,
            ),
            (
                report.status.policy.observes_any_resource_rule()
                    || report.status.policy.balance.iter().any(|it| it.observe),
                "observing",
                Need::None,
            ),
            (
                report.status.other_agent.is_some(),
                "rival agent",
                Need::Notable,
            ),
            (report.degraded.is_some(), "no eBPF", Need::Notable),
            (
                !report.status.policy_errors.is_empty(),
                "policy refused",
                Need::Notable,
            ),
            (
                !report.status.halted.is_empty(),
                "evictions halted",
                Need::Broken,
            ),
            (
                report.status.waiting.is_some(),
                "waits for the budget",
                Need::Waiting,
            ),
            (
                report.status.leftover.is_some() && report.status.other_agent.is_none(),
                "leftover quota",
                Need::Notable,
            ),
            (!node.status_is_in_sync(), "admission broken", Need::Broken),
        ];
        let states = states.iter().filter(|each| each.0);
        let of_taint = |taint: &Taint| {
            if taint.has_exclusive_key() {
                Need::Notable
            } else {
                Need::Pressed
            }
        };
        let needs = states
            .clone()
            .map(|each| each.2)
            .chain(node.taints.iter().map(of_taint));
        let used = report
            .status
            .usage
            .load(report.status.best_effort_is_held_back);
        let sources = report
            .status
            .policy
            .resource_rule_sources()
            .into_iter()
            .chain(report.status.policy.balance.iter().map(|it| &it.source));
        Self {
            pool,
            need: needs.min().unwrap_or(Need::None),
            load: PerResource::from_fn(|it| {
                Some(used[it]? / node.real.allocatable.get(it).max(1.0))
            }),
            waiting: report.status.waiting.clone(),
            real: node.real.allocatable,
            published: node.status.allocatable,
            usage: report.status.usage,
            best_effort_quota_millis: report.status.best_effort_quota_millis,
            policies: sources.cloned().collect(),
            state: states.map(|each| each.1).collect(),
            observed: report.status.observed.since.map(|_| report.status.observed),
            observed_taints: report.status.observed_taints,
            taints: node.taints,
            name: node.name,
        }
    }

    pub(super) fn cells(&self) -> Vec<String> {
        let or = |empty: &str, items: Vec<String>| {
            if items.is_empty() {
                empty.into()
            } else {
                items.join(",")
            }
        };
        let number = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}"));
        let mut cells = vec![self.name.clone()];
        for (each, unit) in [
            (Resource::Cpu, 1000.0),
            (Resource::Memory, f64::from(1 << 30)),
        ] {
            let sizes = [self.real, self.published].map(|size| Some(size.get(each)));
            let figures = sizes.into_iter().chain([self.usage.load(false)[each]]);
            cells.extend(figures.map(|figure| number(figure.map(|figure| figure / unit))));
        }
        let observed = self
            .observed_taints
            .iter()
            .map(|taint| format!("({taint:?})"));
        let name = |source: &Source| {
            source
                .object()
                .map_or("flags", |object| object.name)
                .to_owned()
        };
        // A pool's policies of several kinds often share one name.
        let names: BTreeSet<_> = self.policies.iter().map(name).collect();
        cells.extend([
            number(self.best_effort_quota_millis.map(Millicores::cores)),
            or(
                "-",
                self.taints
                    .iter()
                    .map(|taint| format!("{taint:?}"))
                    .chain(observed)
                    .collect(),
            ),
            or("-", names.into_iter().collect()),
            or("ok", self.state.iter().map(ToString::to_string).collect()),
        ]);
        cells
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_core::policy::Kind;

    #[test]
    fn a_name_that_several_policies_share_is_shown_once() {
        let general = |kind| Source::Object {
            kind,
            namespace: None,
            name: "general".into(),
        };
        let policies = [Kind::NodeOvercommitConfig, Kind::ColocationPolicy]
            .map(general)
            .into();
        let cells = Row {
            policies,
            ..Row::new(None, Node::default(), String::new())
        }
        .cells();
        assert!(
            cells.ends_with(&["general".into(), "no agent".into()]),
            "{cells:?}"
        );
    }
}
