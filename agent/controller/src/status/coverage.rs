//! Sums up what each policy does across the cluster, by resolving the policies for every node.
//!
//! A policy *governs* a node if one of the rules in force there comes from it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use plimsoll_core::{
    decide::move_scopes,
    model::{Node, PoolState, Resource},
    policy::{Amplification, Kind, NodePolicy, Source},
};
use plimsoll_policy::{Conversion, PolicySet, Target, WarningReason};

use crate::conversion::{BatchOffers, Exclusions};

/// The most nodes that a status names. Every agent is sent every status, so a whole list would cost
/// the square of the cluster's size.
const MAX_LISTED_NODES: usize = 100;

/// The coverage of each policy. A policy that matches no node may be missing.
pub(super) type CoverageByPolicy = BTreeMap<Source, PolicyCoverage>;

/// The nodes that one policy governs, and the reasons why it does not do more.
#[derive(Debug, Default)]
pub(super) struct PolicyCoverage {
    pub(super) governed_count: usize,
    /// The first [`MAX_LISTED_NODES`] of the governed nodes.
    pub(super) listed_nodes: Vec<String>,
    /// The policies that take precedence over this one, each with the number of nodes where it
    /// does.
    pub(super) superseded_by: BTreeMap<Source, usize>,

    /// How many nodes are not amplified because Karpenter manages them.
    pub(super) skipped_for_karpenter: usize,
    /// How many nodes are not amplified because Cluster Autoscaler runs.
    pub(super) skipped_for_cluster_autoscaler: usize,
    /// How many nodes keep their real CPU because of kubelet's static CPU manager.
    pub(super) skipped_for_static_cpu_manager: usize,
    /// How many nodes have amplified memory, and no rule that evicts when it runs out.
    pub(super) without_memory_eviction: usize,
    /// How many nodes are not amplified because their taints would mislead Cluster Autoscaler.
    pub(super) skipped_for_taint_keys: usize,
    /// The warnings about thresholds that are out of order on some node.
    pub(super) misordered_thresholds: BTreeSet<String>,

    /// The rule by which the policy amplifies its nodes, an autoscaled node's if it has one.
    pub(super) amplification: Option<Amplification>,
    /// What the controller has published about those nodes.
    pub(super) pool: Option<PoolState>,

    /// The nodes that the policy rebalances.
    pub(super) rebalanced_nodes: Vec<String>,
    /// How many of the rebalanced nodes have no eviction policy that lets a pod go.
    pub(super) without_movable_pods: usize,
    /// The rebalanced nodes whose agent does not answer the controller.
    pub(super) unreachable_nodes: Vec<String>,

    /// The names of the invalid objects of the kind that a `KatalystCustomConfig` targets.
    pub(super) invalid_targets: Vec<String>,

    /// The pods that a `ColocationPolicy` converts, if it offers batch resources somewhere.
    pub(super) conversion: Option<Conversion>,
    /// A message for each reason that it leaves pods unconverted.
    pub(super) unconverted_reasons: Vec<String>,
}

impl PolicyCoverage {
    /// Picks this policy's nodes from all those whose agent does not answer.
    pub(super) fn record_unreachable_agents(&mut self, unreachable: &BTreeSet<String>) {
        self.unreachable_nodes = self
            .rebalanced_nodes
            .iter()
            .filter(|node| unreachable.contains(*node))
            .cloned()
            .collect();
    }

    /// Removes from the conversion the namespaces in which pods must keep their requests.
    ///
    /// Nothing is converted while the exclusions are unknown. In a dry run, pods are only
    /// annotated.
    pub(super) fn restrict_conversion(&mut self, exclusions: Option<&Exclusions>, dry_run: bool) {
        let Some(mut conversion) = self.conversion.take() else {
            return;
        };
        let Some(exclusions) = exclusions else {
            let kinds = "LimitRanges, ResourceQuotas and HorizontalPodAutoscalers";
            self.unconverted_reasons
                .push(format!("{kinds} have not been read yet"));
            return;
        };

        let reasons = exclusions.apply(&mut conversion);
        self.unconverted_reasons.extend(reasons);

        if dry_run {
            conversion.observe = true;
        }
        if !conversion.pods.namespaces.is_empty() {
            self.conversion = Some(conversion);
        }
    }

    fn add_governed_node(&mut self, node: &Node) {
        self.governed_count += 1;
        if self.listed_nodes.len() < MAX_LISTED_NODES {
            self.listed_nodes.push(node.name.clone());
        }
    }

    fn count_warning(&mut self, reason: WarningReason) {
        match reason {
            WarningReason::Superseded { by } => *self.superseded_by.entry(by).or_default() += 1,
            WarningReason::Autoscaled => self.skipped_for_karpenter += 1,
            WarningReason::ClusterAutoscaler => self.skipped_for_cluster_autoscaler += 1,
            WarningReason::StaticCpuManager => self.skipped_for_static_cpu_manager += 1,
            WarningReason::NoMemoryEviction => self.without_memory_eviction += 1,
            WarningReason::UsualTaintKeys => self.skipped_for_taint_keys += 1,
            WarningReason::ThresholdTooLow { .. } => {
                self.misordered_thresholds.insert(format!("it {reason}"));
            }
            _ => {}
        }
    }

    fn add_amplification(&mut self, rule: &Amplification) {
        let known = self.amplification.as_ref();
        if known.is_none_or(|known| known.autoscaler.is_none()) {
            self.amplification = Some(rule.clone());
        }
    }
}

/// Resolves the policies for each of the nodes, and sums up the results by policy.
pub(super) fn compute_coverage<'a>(
    policies: &PolicySet,
    nodes: impl Iterator<Item = &'a Node>,
    now: Timestamp,
) -> CoverageByPolicy {
    let mut coverages = CoverageByPolicy::new();
    add_invalid_targets(&mut coverages, policies);

    let mut offers = BatchOffers::default();
    for node in nodes {
        let resolution = policies.resolve(&Target::of(node), now);
        let policy = &resolution.policy;

        offers.add(node, policy.protection.as_ref());
        add_if_rebalanced(&mut coverages, node, policy);

        if let Some(amplification) = &policy.amplification {
            let coverage = coverages.entry(amplification.source.clone()).or_default();
            coverage.add_amplification(&amplification.rule);
        }

        for source in governing_sources(policy) {
            let coverage = coverages.entry(source.clone()).or_default();
            coverage.add_governed_node(node);
        }
        for warning in resolution.warnings {
            let coverage = coverages.entry(warning.source).or_default();
            coverage.count_warning(warning.reason);
        }
    }

    for (source, conversion) in offers.into_conversions() {
        let coverage = coverages.entry(source).or_default();
        if conversion.is_none() {
            let reason = "pods keep their requests, since no node has batch resources yet";
            coverage.unconverted_reasons.push(reason.into());
        }
        coverage.conversion = conversion;
    }
    coverages
}

/// Gives each `KatalystCustomConfig` the names of the invalid `AdminQoSConfiguration`s.
fn add_invalid_targets(coverages: &mut CoverageByPolicy, policies: &PolicySet) {
    let mut allow_lists = Vec::new();
    let mut invalid_targets = Vec::new();
    for report in policies.reports() {
        let Source::Object { kind, name, .. } = &report.source else {
            continue;
        };
        if *kind == Kind::KatalystCustomConfig {
            allow_lists.push(report.source.clone());
        } else if *kind == Kind::AdminQoSConfiguration && !report.errors.is_empty() {
            invalid_targets.push(name.clone());
        }
    }

    for source in allow_lists {
        coverages.entry(source).or_default().invalid_targets = invalid_targets.clone();
    }
}

/// Adds the node to the pool of its `BalancePolicy`, if that policy moves pods.
fn add_if_rebalanced(coverages: &mut CoverageByPolicy, node: &Node, policy: &NodePolicy) {
    let Some(balance) = &policy.balance else {
        return;
    };
    if balance.rule.rebalance_after.is_none() {
        return;
    }

    let coverage = coverages.entry(balance.source.clone()).or_default();
    coverage.rebalanced_nodes.push(node.name.clone());

    let lets_no_pod_go = Resource::ALL
        .into_iter()
        .all(|resource| move_scopes(policy, resource, balance.observe).is_empty());
    if lets_no_pod_go {
        coverage.without_movable_pods += 1;
    }
}

/// Returns the policies from which a node's rules come.
fn governing_sources(policy: &NodePolicy) -> BTreeSet<&Source> {
    let mut sources: BTreeSet<_> = policy.resource_rule_sources().into_iter().collect();
    if let Some(balance) = &policy.balance {
        sources.insert(&balance.source);
    }
    if let Some(protection) = &policy.protection {
        sources.insert(&protection.source);
    }
    sources
}
