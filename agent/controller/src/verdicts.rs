//! Works out each policy's status from the policies and the nodes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::conversion::{BatchOffers, Exclusions};
use plimsoll_core::{
    decide::move_scopes,
    model::{Node, Resource, TaintKeys},
    policy::{Kind, NodePolicy, Source},
    text::pluralize,
};
use plimsoll_policy::{Conversion, PolicySet, Resolution, ValidationReport, WarningReason};

// The reasons of the condition `Valid`.
const ACCEPTED: &str = "Accepted";
const LAST_GOOD: &str = "LastGoodVersionInForce";
const NOT_IN_FORCE: &str = "NotInForce";
/// Every agent is sent every status, so a whole list would cost the square of the cluster's size.
const LISTED_NODES: usize = 100;

/// What one policy does across the cluster.
#[derive(Debug, Default)]
pub(crate) struct Reach {
    /// How many nodes, and the first of them.
    pub governs: usize,
    listed: Vec<String>,
    superseded: BTreeMap<Source, usize>,
    /// The nodes that are not amplified for Karpenter's sake, and for Cluster Autoscaler's.
    under_karpenter: usize,
    under_cluster_autoscaler: usize,
    /// How many nodes have amplified memory and no rule that evicts for it.
    no_memory_eviction: usize,
    /// How many nodes keep their real CPU because of the static CPU manager.
    static_cpu_manager: usize,
    /// For a `BalancePolicy`, the nodes that it rebalances, and how many of those let no pod go.
    pub rebalanced: Vec<String>,
    immovable: usize,
    /// Those of them whose agent does not answer the controller.
    unreachable: Vec<String>,
    /// For a `KatalystCustomConfig`, the refused objects of the kind that it targets.
    invalid_targets: Vec<String>,
    /// For a `ColocationPolicy` that offers batch resources somewhere, and why it leaves pods out.
    pub conversion: Option<Conversion>,
    not_converted: Vec<String>,
}

impl Reach {
    pub(crate) fn note_unreachable(&mut self, nodes: &BTreeSet<String>) {
        self.unreachable = self
            .rebalanced
            .iter()
            .filter(|it| nodes.contains(*it))
            .cloned()
            .collect();
    }

    /// The autoscaled nodes that are not amplified, as a condition's reason and its lines.
    fn skipped_as_autoscaled(&self) -> (&'static str, Vec<String>) {
        let mut lines = Vec::new();
        for (count, why) in [
            (self.under_karpenter, WarningReason::Autoscaled),
            (
                self.under_cluster_autoscaler,
                WarningReason::ClusterAutoscaler,
            ),
        ] {
            if count > 0 {
                lines.push(format!("on {} it {why}", pluralize(count, "node")));
            }
        }

        let reason = if self.under_karpenter > 0 {
            "Karpenter"
        } else {
            "ClusterAutoscaler"
        };
        (reason, lines)
    }

    /// Why rebalancing moves nothing from some nodes, as a condition's reason and its lines.
    fn obstacles_to_rebalancing(&self) -> (&'static str, Vec<String>) {
        let mut lines = Vec::new();
        if self.immovable > 0 {
            let nodes = pluralize(self.immovable, "node");
            lines.push(format!(
                "on {nodes} no eviction policy lets a pod go; add one"
            ));
        }
        if let Some(example) = self.unreachable.first() {
            let agents = pluralize(self.unreachable.len(), "agent");
            lines.push(format!(
                "{agents} did not answer through the API server's proxy, as on {example}; \
                 let the control plane reach the agents' port"
            ));
        }

        let reason = if self.immovable > 0 {
            "NoEvictionPolicy"
        } else {
            "AgentsUnreachable"
        };
        (reason, lines)
    }

    /// Leaves out the namespaces in which pods must keep their requests.
    pub(crate) fn limit_conversion(&mut self, exclusions: Option<&Exclusions>, dry_run: bool) {
        let Some(mut conversion) = self.conversion.take() else {
            return;
        };
        let Some(exclusions) = exclusions else {
            let kinds = "LimitRanges, ResourceQuotas and HorizontalPodAutoscalers";
            return self
                .not_converted
                .push(format!("{kinds} have not been read yet"));
        };

        self.not_converted.extend(exclusions.apply(&mut conversion));
        conversion.observe |= dry_run;
        self.conversion = Some(conversion).filter(|it| !it.pods.namespaces.is_empty());
    }
}

/// What the cluster lacks or has, that bears on a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Surroundings {
    pub cluster_autoscaler: bool,
    pub taint_keys: TaintKeys,
    pub strategy_is_dropped: bool,
}

pub(crate) fn reach<'a>(
    set: &PolicySet,
    nodes: impl Iterator<Item = &'a Node>,
    now: Timestamp,
) -> BTreeMap<Source, Reach> {
    let mut all = BTreeMap::<Source, Reach>::new();
    let reports = set.reports();
    let of_kind = |wanted| {
        reports
            .iter()
            .filter_map(move |report| match &report.source {
                Source::Object { kind, name, .. } if *kind == wanted => {
                    Some((report, name.clone()))
                }
                _ => None,
            })
    };
    for (report, _) in of_kind(Kind::KatalystCustomConfig) {
        let refused = of_kind(Kind::AdminQoSConfiguration).filter(|it| !it.0.errors.is_empty());
        all.entry(report.source.clone())
            .or_default()
            .invalid_targets = refused.map(|it| it.1).collect();
    }
    let mut offers = BatchOffers::default();
    for node in nodes {
        let Resolution { policy, warnings } = set.resolve(&plimsoll_policy::Target::of(node), now);
        let NodePolicy {
            balance,
            protection,
            ..
        } = &policy;
        offers.add(node, protection.as_ref());
        if let Some(balance) = balance
            .as_ref()
            .filter(|it| it.rule.rebalance_after.is_some())
        {
            let reach = all.entry(balance.source.clone()).or_default();
            let no_scope = |each| move_scopes(&policy, each, balance.observe).is_empty();
            reach.rebalanced.push(node.name.clone());
            reach.immovable += usize::from(Resource::ALL.into_iter().all(no_scope));
        }
        let later = [
            balance.as_ref().map(|it| &it.source),
            protection.as_ref().map(|it| &it.source),
        ];
        let sources: BTreeSet<_> = policy
            .resource_rule_sources()
            .into_iter()
            .chain(later.into_iter().flatten())
            .collect();
        for source in sources {
            let reach = all.entry(source.clone()).or_default();
            reach.governs += 1;
            reach
                .listed
                .extend((reach.governs <= LISTED_NODES).then(|| node.name.clone()));
        }
        for warning in warnings {
            let reach = all.entry(warning.source).or_default();
            match warning.reason {
                WarningReason::Superseded { by } => *reach.superseded.entry(by).or_default() += 1,
                WarningReason::Autoscaled => reach.under_karpenter += 1,
                WarningReason::ClusterAutoscaler => reach.under_cluster_autoscaler += 1,
                WarningReason::NoMemoryEviction => reach.no_memory_eviction += 1,
                WarningReason::StaticCpuManager => reach.static_cpu_manager += 1,
                _ => {}
            }
        }
    }
    for (source, conversion) in offers.into_conversions() {
        let reach = all.entry(source).or_default();
        if conversion.is_none() {
            reach
                .not_converted
                .push("pods keep their requests, since no node offers batch resources yet".into());
        }
        reach.conversion = conversion;
    }
    all
}

/// The fields of the status that Plimsoll owns.
pub(crate) fn status(
    kind: Kind,
    report: &ValidationReport,
    reach: &Reach,
    around: Surroundings,
    before: &Value,
    now: Timestamp,
) -> Value {
    let conditions = conditions(kind, report, reach, around).into_iter();
    let conditions: Vec<_> = conditions
        .map(|each| condition(each, before, now))
        .collect();
    let is_allow_list = kind == Kind::KatalystCustomConfig;
    let fields = [
        (true, "conditions", json!(conditions)),
        (
            kind != Kind::ConfigMap,
            "observedGeneration",
            json!(report.generation),
        ),
        (!is_allow_list, "matchedNodes", json!(reach.governs)),
        (
            kind == Kind::AdminQoSConfiguration,
            "targetNodes",
            json!(reach.governs),
        ),
        (
            kind == Kind::ColocationPolicy,
            "conversion",
            json!(reach.conversion),
        ),
        (
            is_allow_list,
            "invalidTargetConfigList",
            json!(reach.invalid_targets),
        ),
        (
            kind == Kind::NodeOvercommitConfig,
            "matchedNodeList",
            json!(reach.listed),
        ),
    ];
    fields
        .into_iter()
        .filter_map(|(has, name, value)| has.then_some((name, value)))
        .collect()
}

/// Whether Plimsoll wrote this status, and not Katalyst.
pub fn is_own_status(status: &Value) -> bool {
    let reason = status["conditions"][0]["reason"].as_str();
    reason.is_some_and(|reason| [ACCEPTED, LAST_GOOD, NOT_IN_FORCE].contains(&reason))
}

/// A condition's type, status, reason and message.
type Finding = (&'static str, bool, &'static str, String);

/// It keeps the time that it has in the status `before`, unless it has turned.
pub(crate) fn condition(finding: Finding, before: &Value, now: Timestamp) -> Condition {
    let (name, holds, reason, message) = finding;
    let (type_, status) = (
        name.to_owned(),
        if holds { "True" } else { "False" }.to_owned(),
    );
    let earlier = Vec::<Condition>::deserialize(&before["conditions"]).unwrap_or_default();
    let same = earlier
        .into_iter()
        .find(|it| it.type_ == type_ && it.status == status);
    let last_transition_time = same.map_or(Time(now), |it| it.last_transition_time);
    let (reason, observed_generation) = (reason.into(), None);
    Condition {
        type_,
        status,
        reason,
        message,
        last_transition_time,
        observed_generation,
    }
}

/// The line for what a policy does on some nodes, or none if there are no such nodes.
fn on_nodes(count: usize, reason: &WarningReason) -> Vec<String> {
    match count {
        0 => Vec::new(),
        _ => vec![format!("on {} it {reason}", pluralize(count, "node"))],
    }
}

/// All but `Valid` are there only while they hold.
fn conditions(
    kind: Kind,
    report: &ValidationReport,
    reach: &Reach,
    around: Surroundings,
) -> Vec<Finding> {
    let errors = report.errors.join("; ");
    let mut all = vec![match (errors.is_empty(), report.last_good_in_force) {
        (true, _) => ("Valid", true, ACCEPTED, String::new()),
        (false, true) => ("Valid", false, LAST_GOOD, errors),
        (false, false) => ("Valid", false, NOT_IN_FORCE, errors),
    }];
    let mut add = |name, reason, lines: Vec<String>| {
        all.extend((!lines.is_empty()).then(|| (name, true, reason, lines.join("; "))));
    };
    let lost = |(by, count): (_, &usize)| format!("by {by} on {}", pluralize(*count, "node"));
    add(
        "Superseded",
        "AnotherPolicyWins",
        reach.superseded.iter().map(lost).collect(),
    );
    add(
        "FieldsNotActedOn",
        "NotImplemented",
        report.not_acted_on.clone(),
    );
    let (reason, skipped) = reach.skipped_as_autoscaled();
    add("AutoscaledNodesSkipped", reason, skipped);
    add(
        "NoMemoryEviction",
        "NoEvictionPolicy",
        on_nodes(reach.no_memory_eviction, &WarningReason::NoMemoryEviction),
    );

    let (reason, obstacles) = reach.obstacles_to_rebalancing();
    add("CannotRebalance", reason, obstacles);
    add(
        "PodsNotConverted",
        "CannotConvert",
        reach.not_converted.clone(),
    );
    let mut warnings = report.warnings.clone();
    warnings.extend(on_nodes(
        reach.static_cpu_manager,
        &WarningReason::StaticCpuManager,
    ));
    if kind == Kind::NodeOvercommitConfig && around.cluster_autoscaler && reach.governs > 0 {
        warnings.push("Cluster Autoscaler runs here, and amplified nodes mislead it; keep its pools out of this one".into());
    }
    // A change of size or batch resources taints too, so only the allow list never does.
    let misleads = around.cluster_autoscaler && around.taint_keys == TaintKeys::Usual;
    if misleads && kind != Kind::KatalystCustomConfig {
        warnings.push("Cluster Autoscaler runs here, and adds no nodes to a pool that has Plimsoll's taints; set the chart's autoscalerTaints to auto".into());
    }
    if kind == Kind::NodeOvercommitConfig && around.strategy_is_dropped {
        warnings.push("the installed CRD drops overcommitStrategyType, so the ratio is static; install Plimsoll's CRD".into());
    }
    add("Warning", "NeedsAttention", warnings);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_policy::PolicySettings;

    fn config(name: &str, year: u32, cpu: &str) -> Value {
        json!({
            "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1", "kind": "NodeOvercommitConfig",
            "metadata": {"name": name, "generation": 3, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
            "spec": {"nodeOvercommitSelectorVal": "pool", "resourceOvercommitRatio": {"cpu": cpu}, "timeBounds": []},
        })
    }

    fn node(name: &str, labels: &[&str]) -> Node {
        let labels = labels
            .iter()
            .map(|key| ((*key).into(), "pool".into()))
            .collect();
        Node {
            name: name.into(),
            labels,
            ..Node::default()
        }
    }

    #[test]
    fn each_policy_says_what_it_governs_and_why_not_more() {
        const POOL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
        let mut set = PolicySet::new(PolicySettings::default());
        let kind = Kind::NodeOvercommitConfig;
        set.replace(
            kind,
            vec![
                config("bad", 2027, "9"),
                config("new", 2026, "2"),
                config("old", 2025, "2"),
            ],
        );
        let nodes = [
            node("a", &[POOL]),
            node("b", &[POOL, "karpenter.sh/nodepool"]),
            node("c", &[]),
        ];
        let (now, later) = (Timestamp::UNIX_EPOCH, Timestamp::MAX);
        let (all, none) = (reach(&set, nodes.iter(), now), Reach::default());
        let status_of = |index: usize, before: &Value, now| {
            let report = &set.reports()[index];
            status(
                kind,
                report,
                all.get(&report.source).unwrap_or(&none),
                Surroundings::default(),
                before,
                now,
            )
        };
        let [bad, new, old] = [0, 1, 2].map(|index| status_of(index, &Value::Null, now));
        let condition = |status: &Value, name: &str| {
            let found = status["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|each| each["type"] == name);
            found
                .map(|each| format!("{} {}", each["status"], each["message"]))
                .unwrap_or_default()
        };

        assert!(
            condition(&bad, "Valid").starts_with("\"False\" \"spec.resourceOvercommitRatio.cpu")
        );
        assert_eq!(
            (&new["matchedNodeList"], &old["matchedNodes"]),
            (&json!(["a"]), &json!(0))
        );
        assert!(condition(&new, "AutoscaledNodesSkipped").contains("on 1 node it"));
        assert!(condition(&new, "FieldsNotActedOn").contains("spec.timeBounds"));
        assert!(condition(&old, "Superseded").contains("by NodeOvercommitConfig new"));
        assert_eq!(status_of(1, &new, later), new);

        let fleet: Vec<_> = (0..5000)
            .map(|n| node(&format!("node-{n}"), &[POOL]))
            .collect();
        let (report, all) = (&set.reports()[1], reach(&set, fleet.iter(), now));
        let large = status(
            kind,
            report,
            &all[&report.source],
            Default::default(),
            &new,
            now,
        );
        assert!(
            large["matchedNodes"] == 5000 && large.to_string().len() < 2000,
            "{large}"
        );
    }

    #[test]
    fn each_kind_that_taints_warns_of_cluster_autoscaler_until_the_keys_are_changed() {
        let mut set = PolicySet::new(PolicySettings::default());
        set.replace(Kind::NodeOvercommitConfig, vec![config("any", 2026, "2")]);
        let warned = |taint_keys| {
            let around = Surroundings {
                cluster_autoscaler: true,
                taint_keys,
                ..Default::default()
            };
            let all = |kind: Kind| conditions(kind, &set.reports()[0], &Reach::default(), around);
            Kind::ALL.map(|kind| all(kind).iter().any(|it| it.3.contains("autoscalerTaints")))
        };
        assert_eq!(
            warned(TaintKeys::Usual),
            Kind::ALL.map(|it| it != Kind::KatalystCustomConfig)
        );
        assert_eq!(warned(TaintKeys::Autoscaler), [false; 7]);
    }
}
