//! A node's row in `plimsoll status`, made from its Node and its agent's report.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_core::{
    decide::{GovernorStatus, ObservedTotals, RequestTotals, Usage, Waiting},
    model::{BYTES_PER_GIB, Millicores, Node, PerResource, Resource, Resources, Taint},
    policy::{Amplification, Source, enforced_rule, protection::PodSelection},
    report::AgentReport,
};
use serde::Serialize;

use crate::fleet::ReportFailure;

/// The text of a cell that has nothing to show.
pub(super) const NO_VALUE: &str = "-";

const MILLICORES_PER_CORE: f64 = 1000.0;

/// The degree to which a node needs attention, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Broken,
    WaitingForBudget,
    UnderPressure,
    Notable,
    Normal,
}

/// The summary of one node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRow {
    pub name: String,
    pub pool: String,
    #[serde(skip)]
    pub urgency: Urgency,
    /// Kubelet's own allocatable.
    pub real: Resources,
    /// The allocatable in the Node's status, which may be amplified.
    pub published: Resources,
    /// The usage that counts against the node, as a share of its real size.
    pub load: PerResource<Option<f64>>,
    /// The eviction that waits for the budget.
    pub waiting: Option<Waiting>,
    usage: Usage,
    best_effort_quota_millis: Option<Millicores>,
    /// The quota is only observed, and not in the node's cgroups.
    quota_is_observed: bool,
    pub taints: BTreeSet<Taint>,
    /// The taints that policies which only observe would set.
    observed_taints: BTreeSet<Taint>,
    policies: Vec<Source>,
    /// The labels of the node's [`RowCondition`]s.
    state: Vec<&'static str>,
    #[serde(rename = "trial")]
    pub observed: Option<ObservedTotals>,
    /// What the node's pods request, if its agent has said.
    pub requests: Option<RequestTotals>,

    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    pub unschedulable: bool,
    #[serde(skip)]
    pub paused: bool,
    /// The rule that amplifies the node, unless it only observes.
    #[serde(skip)]
    pub amplification: Option<Amplification>,
    #[serde(skip)]
    pub reserved: Option<PodSelection>,
    /// The greater of the node's load and its predicted peak.
    #[serde(skip)]
    pub peak: Option<Resources>,
    /// The prediction rests on a day of history or more.
    #[serde(skip)]
    pub has_history: bool,
}

impl NodeRow {
    pub(super) const HEADER: &str =
        "NODE CPU CPU-AMPLIFIED CPU-USED GIB GIB-AMPLIFIED GIB-USED QUOTA TAINTS POLICIES STATE";

    /// Makes the row. `answer` is `None` if the node has no agent.
    pub(super) fn new(
        node: Node,
        pool: String,
        answer: Option<Result<AgentReport, ReportFailure>>,
    ) -> Self {
        let mut conditions = Vec::new();
        let report = match answer {
            Some(Ok(report)) => report,
            Some(Err(_)) => {
                conditions.push(RowCondition::new("agent does not answer", Urgency::Broken));
                AgentReport::default()
            }
            None => {
                conditions.push(RowCondition::new("no agent", Urgency::Notable));
                AgentReport::default()
            }
        };
        conditions.extend(RowCondition::list(&node, &report));

        let status = report.status;
        let observed = if status.observed.since.is_some() {
            Some(status.observed)
        } else {
            None
        };

        Self {
            pool,
            urgency: highest_urgency(&conditions, &node.taints),
            real: node.real.allocatable,
            published: node.status.allocatable,
            load: load_shares(&status, node.real.allocatable),
            policies: policy_sources(&status),
            state: conditions.iter().map(|condition| condition.label).collect(),
            observed,
            requests: status.requests,
            amplification: enforced_rule(&status.policy.amplification).cloned(),
            quota_is_observed: status
                .policy
                .throttling
                .as_ref()
                .is_some_and(|rule| rule.observe),
            reserved: enforced_rule(&status.policy.reserved).cloned(),
            peak: peak(&status),
            has_history: has_history(&status),
            paused: node.is_paused() || status.paused,
            labels: node.labels,
            unschedulable: node.unschedulable,
            waiting: status.waiting,
            usage: status.usage,
            best_effort_quota_millis: status.best_effort_quota_millis,
            observed_taints: status.observed_taints,
            taints: node.taints,
            name: node.name,
        }
    }

    /// All that the node's pods use, that of best-effort pods included.
    pub(super) fn used(&self) -> Option<Resources> {
        let usage = self.usage;
        Some(Resources {
            cpu: usage.online_cpu? + usage.best_effort_cpu?,
            memory: usage.online_memory? + usage.best_effort_memory?,
        })
    }

    /// Whether the node takes no pods, or has none but those that every node has.
    pub(super) fn is_unused(&self) -> bool {
        self.unschedulable
            || self
                .requests
                .is_some_and(|requests| requests.workload_pods == 0)
    }

    pub(super) fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.name.clone()];
        cells.extend(self.size_cells(Resource::Cpu, MILLICORES_PER_CORE));
        cells.extend(self.size_cells(Resource::Memory, BYTES_PER_GIB as f64));
        cells.push(self.quota_cell());
        cells.push(list_cell(self.taint_names(), NO_VALUE));
        cells.push(list_cell(self.policy_names(), NO_VALUE));
        cells.push(list_cell(self.state.iter().copied(), "ok"));
        cells
    }

    /// A quota that is only observed is in parentheses, as such a taint is.
    fn quota_cell(&self) -> String {
        let cores = self.best_effort_quota_millis.map(Millicores::cores);
        let cell = number_cell(cores);
        if self.quota_is_observed && cores.is_some() {
            return format!("({cell})");
        }
        cell
    }

    /// Returns the real, the published and the used amount, in multiples of `unit`.
    fn size_cells(&self, resource: Resource, unit: f64) -> [String; 3] {
        // The table shows all usage, including that of best-effort pods which are held back.
        let discount_best_effort = false;
        let used = self.usage.load(discount_best_effort)[resource];

        [
            number_cell(Some(self.real.get(resource) / unit)),
            number_cell(Some(self.published.get(resource) / unit)),
            number_cell(used.map(|used| used / unit)),
        ]
    }

    /// Names the taints. Those that are only observed are in parentheses.
    fn taint_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for taint in &self.taints {
            names.push(format!("{taint:?}"));
        }
        for taint in &self.observed_taints {
            names.push(format!("({taint:?})"));
        }
        names
    }

    /// Names the policies, each name once: a pool's policies of several kinds often share one.
    fn policy_names(&self) -> BTreeSet<&str> {
        self.policies
            .iter()
            .map(|source| source.object().map_or("flags", |object| object.name))
            .collect()
    }
}

/// A fact about a node that the STATE column shows.
struct RowCondition {
    label: &'static str,
    urgency: Urgency,
}

impl RowCondition {
    fn new(label: &'static str, urgency: Urgency) -> Self {
        Self { label, urgency }
    }

    fn list(node: &Node, report: &AgentReport) -> Vec<Self> {
        let status = &report.status;
        let balance = status.policy.balance.as_ref();
        let observes_balance = balance.is_some_and(|balance| balance.observe);

        let mut conditions = Vec::new();
        let mut add = |label, urgency| conditions.push(Self::new(label, urgency));
        if node.taints.iter().any(|taint| taint.is_for_pressure()) {
            add("under pressure", Urgency::UnderPressure);
        }
        if node.is_released() {
            add("released", Urgency::Notable);
        }
        if node.is_paused() || status.paused {
            add("paused", Urgency::Notable);
        }
        if status.policy.observes_any_resource_rule() || observes_balance {
            add("observing", Urgency::Normal);
        }
        if status.other_agent.is_some() {
            add("other agent", Urgency::Notable);
        }
        if report.degraded.is_some() {
            add("no eBPF", Urgency::Notable);
        }
        if !status.policy_errors.is_empty() {
            add("policy refused", Urgency::Notable);
        }
        if !status.halted.is_empty() {
            add("evictions halted", Urgency::Broken);
        }
        if status.waiting.is_some() {
            add("waits for the budget", Urgency::WaitingForBudget);
        }
        if status.leftover.is_some() && status.other_agent.is_none() {
            add("leftover quota", Urgency::Notable);
        }
        if !node.status_is_in_sync() {
            add("admission broken", Urgency::Broken);
        }
        conditions
    }
}

fn highest_urgency(conditions: &[RowCondition], taints: &BTreeSet<Taint>) -> Urgency {
    let of_conditions = conditions.iter().map(|condition| condition.urgency);
    let of_taints = taints.iter().map(|_| Urgency::Notable);
    of_conditions
        .chain(of_taints)
        .min()
        .unwrap_or(Urgency::Normal)
}

fn load_shares(status: &GovernorStatus, real: Resources) -> PerResource<Option<f64>> {
    let load = status.usage.load(status.best_effort_is_held_back);
    PerResource::from_fn(|resource| Some(load[resource]? / real.get(resource).max(1.0)))
}

/// Returns `None` while the node's use is unknown.
fn peak(status: &GovernorStatus) -> Option<Resources> {
    let load = status.usage.load(status.best_effort_is_held_back);
    if load.cpu.is_none() || load.memory.is_none() {
        return None;
    }

    Some(Resources::from_fn(|resource| {
        let present = load[resource].unwrap_or_default();
        let Some(breakdown) = &status.amplification else {
            return present;
        };

        // The formulas leave out the pods with exclusive cores.
        let predicted = breakdown.predicted[resource].map(|prediction| prediction.formula);
        let formulas = [breakdown.realtime[resource], predicted]
            .into_iter()
            .flatten();
        let exclusive = breakdown.exclusive.get(resource);
        formulas
            .map(|formula| formula.usage + exclusive)
            .fold(present, f64::max)
    }))
}

fn has_history(status: &GovernorStatus) -> bool {
    let breakdown = status.amplification.as_ref();
    let prediction = breakdown.and_then(|breakdown| breakdown.predicted.cpu);
    prediction.is_some_and(|prediction| prediction.known_pods > 0)
}

fn policy_sources(status: &GovernorStatus) -> Vec<Source> {
    let resource_rules = status.policy.resource_rule_sources();
    let mut sources: Vec<Source> = resource_rules.into_iter().cloned().collect();

    let balance = status.policy.balance.as_ref().map(|rule| &rule.source);
    let protection = status.policy.protection.as_ref().map(|rule| &rule.source);
    for source in [balance, protection].into_iter().flatten() {
        if !sources.contains(source) {
            sources.push(source.clone());
        }
    }
    sources
}

fn number_cell(value: Option<f64>) -> String {
    match value {
        Some(value) => format!("{value:.1}"),
        None => NO_VALUE.into(),
    }
}

fn list_cell(items: impl IntoIterator<Item = impl Into<String>>, if_empty: &str) -> String {
    let items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.is_empty() {
        return if_empty.into();
    }
    items.join(",")
}

#[cfg(test)]
mod tests {
    use plimsoll_core::policy::{Kind, Sourced, protection::PodProtection};

    use super::*;

    #[test]
    fn pressure_is_no_ok_and_an_observed_quota_is_marked() {
        let node = Node {
            taints: [Taint::MemoryPressure].into(),
            ..Node::default()
        };
        let mut row = NodeRow::new(node, String::new(), Some(Ok(AgentReport::default())));
        row.best_effort_quota_millis = Some(Millicores(1500));
        row.quota_is_observed = true;

        let cells = row.cells().join(" ");

        assert!(
            cells.ends_with("(1.5) MemoryPressure - under pressure"),
            "{cells}"
        );
    }

    #[test]
    fn a_policy_that_only_protects_pods_is_named() {
        let mut report = AgentReport::default();
        report.status.policy.protection = Some(Sourced {
            source: Source::Flag("agent".into()),
            observe: false,
            rule: PodProtection::default(),
        });

        let row = NodeRow::new(Node::default(), String::new(), Some(Ok(report)));

        assert_eq!(row.policy_names(), ["flags"].into());
    }

    #[test]
    fn a_name_that_several_policies_share_is_shown_once() {
        let named_general = |kind| Source::Object {
            kind,
            namespace: None,
            name: "general".into(),
        };
        let mut row = NodeRow::new(Node::default(), String::new(), None);
        row.policies = vec![
            named_general(Kind::NodeOvercommitConfig),
            named_general(Kind::ColocationPolicy),
        ];

        let cells = row.cells();

        assert!(
            cells.ends_with(&["general".into(), "no agent".into()]),
            "{cells:?}"
        );
    }
}
