//! The conditions in a policy's status.
//!
//! Every policy has the condition `Valid`. Each of the others reports a problem, and is present
//! only while that problem lasts.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use plimsoll_core::{
    model::{FailureDomain, RatioLimit, Survive, TaintKeys},
    policy::Kind,
    text::pluralize,
};
use plimsoll_policy::{
    ValidationReport, WarningReason,
    status::{ACCEPTED, LAST_GOOD_IN_FORCE, NOT_IN_FORCE},
};
use serde::Deserialize;
use serde_json::Value;

use super::coverage::PolicyCoverage;

/// The facts about the cluster that can call for a warning on a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ClusterFeatures {
    pub(super) has_cluster_autoscaler: bool,
    pub(super) taint_keys: TaintKeys,
    /// The installed CRD of `NodeOvercommitConfig` has no field `overcommitStrategyType`.
    pub(super) crd_drops_strategy: bool,
}

/// A condition that an object should have, as yet without a transition time.
pub(crate) struct DesiredCondition {
    pub(crate) type_: &'static str,
    pub(crate) is_true: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl DesiredCondition {
    /// Returns a true condition that lists the messages, or `None` if there are none.
    fn problem(type_: &'static str, reason: &'static str, messages: &[String]) -> Option<Self> {
        if messages.is_empty() {
            return None;
        }
        Some(Self {
            type_,
            is_true: true,
            reason,
            message: messages.join("; "),
        })
    }

    /// Adds the transition time. That is the one in `stored_status`, or `now` if the condition is
    /// new or has changed between true and false.
    pub(crate) fn into_api(self, stored_status: &Value, now: Timestamp) -> Condition {
        let status = if self.is_true { "True" } else { "False" };

        let stored = Vec::<Condition>::deserialize(&stored_status["conditions"]);
        let last_transition_time = stored
            .unwrap_or_default()
            .into_iter()
            .find(|stored| stored.type_ == self.type_ && stored.status == status)
            .map_or(Time(now), |stored| stored.last_transition_time);

        Condition {
            type_: self.type_.into(),
            status: status.into(),
            reason: self.reason.into(),
            message: self.message,
            last_transition_time,
            observed_generation: None,
        }
    }
}

/// Returns the conditions that a policy should have, with `Valid` first.
pub(super) fn policy_conditions(
    kind: Kind,
    report: &ValidationReport,
    coverage: &PolicyCoverage,
    features: ClusterFeatures,
) -> Vec<DesiredCondition> {
    let unconverted = &coverage.unconverted_reasons;
    let warnings = warning_messages(kind, report, coverage, features);

    let conditions = [
        Some(valid(report)),
        superseded(coverage),
        DesiredCondition::problem("FieldsNotActedOn", "NotImplemented", &report.not_acted_on),
        autoscaled_nodes_skipped(coverage),
        waiting_for_history(coverage),
        pool_agents_unreachable(coverage),
        no_memory_eviction(coverage),
        cannot_rebalance(coverage),
        DesiredCondition::problem("PodsNotConverted", "CannotConvert", unconverted),
        DesiredCondition::problem("Warning", "NeedsAttention", &warnings),
    ];
    conditions.into_iter().flatten().collect()
}

fn valid(report: &ValidationReport) -> DesiredCondition {
    let message = report.errors.join("; ");
    let is_valid = message.is_empty();

    let reason = if is_valid {
        ACCEPTED
    } else if report.last_good_in_force {
        LAST_GOOD_IN_FORCE
    } else {
        NOT_IN_FORCE
    };
    DesiredCondition {
        type_: "Valid",
        is_true: is_valid,
        reason,
        message,
    }
}

fn superseded(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    let messages: Vec<_> = coverage
        .superseded_by
        .iter()
        .map(|(winner, &count)| format!("by {winner} on {}", pluralize(count, "node")))
        .collect();
    DesiredCondition::problem("Superseded", "AnotherPolicyWins", &messages)
}

fn autoscaled_nodes_skipped(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    let mut messages = Vec::new();
    push_node_warning(
        &mut messages,
        coverage.skipped_for_karpenter,
        &WarningReason::Autoscaled,
    );
    push_node_warning(
        &mut messages,
        coverage.skipped_for_cluster_autoscaler,
        &WarningReason::ClusterAutoscaler,
    );
    push_node_warning(
        &mut messages,
        coverage.skipped_for_taint_keys,
        &WarningReason::UsualTaintKeys,
    );

    let reason = if coverage.skipped_for_karpenter > 0 {
        "Karpenter"
    } else {
        "ClusterAutoscaler"
    };
    DesiredCondition::problem("AutoscaledNodesSkipped", reason, &messages)
}

fn waiting_for_history(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    coverage.amplification.as_ref()?.autoscaler?;
    let ratio = coverage.pool.as_ref()?.ratio;
    if ![ratio.cpu.limit, ratio.memory.limit].contains(&RatioLimit::ShortHistory) {
        return None;
    }

    let message = "an autoscaled pool's ratio rises once it has a day of history; to start sooner, \
                   set the chart's prometheus.url";
    DesiredCondition::problem("WaitingForHistory", "UnderADay", &[message.into()])
}

fn pool_agents_unreachable(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    let unreachable = coverage.pool.as_ref()?.unreachable_agents;
    if unreachable == 0 {
        return None;
    }

    let message = format!(
        "{} did not answer through the API server's proxy, so the pool's load is not known in \
         full; let the control plane reach the agents' port",
        pluralize(unreachable, "agent")
    );
    DesiredCondition::problem("AgentsUnreachable", "NoAnswer", &[message])
}

/// Whether the policy asks to survive the loss of a zone, and its nodes are all in one.
fn lacks_second_zone(coverage: &PolicyCoverage) -> bool {
    let (Some(rule), Some(pool)) = (&coverage.amplification, &coverage.pool) else {
        return false;
    };
    let covers_zone = pool
        .reserve
        .is_some_and(|reserve| reserve.domain == FailureDomain::Zone);
    rule.survive == Survive::Zone && !covers_zone
}

fn no_memory_eviction(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    let mut messages = Vec::new();
    push_node_warning(
        &mut messages,
        coverage.without_memory_eviction,
        &WarningReason::NoMemoryEviction,
    );
    DesiredCondition::problem("NoMemoryEviction", "NoEvictionPolicy", &messages)
}

fn cannot_rebalance(coverage: &PolicyCoverage) -> Option<DesiredCondition> {
    let lacks_eviction_policy = coverage.without_movable_pods > 0;

    let mut messages = Vec::new();
    if lacks_eviction_policy {
        let nodes = pluralize(coverage.without_movable_pods, "node");
        messages.push(format!(
            "on {nodes} no eviction policy allows any pod to be evicted and moved; add one"
        ));
    }
    if let Some(example) = coverage.unreachable_nodes.first() {
        let agents = pluralize(coverage.unreachable_nodes.len(), "agent");
        messages.push(format!(
            "{agents} did not answer through the API server's proxy, as on {example}; \
             let the control plane reach the agents' port"
        ));
    }

    let reason = if lacks_eviction_policy {
        "NoEvictionPolicy"
    } else {
        "AgentsUnreachable"
    };
    DesiredCondition::problem("CannotRebalance", reason, &messages)
}

/// Lists the problems that have no condition of their own.
fn warning_messages(
    kind: Kind,
    report: &ValidationReport,
    coverage: &PolicyCoverage,
    features: ClusterFeatures,
) -> Vec<String> {
    let amplifies = kind == Kind::NodeOvercommitConfig;
    // A change of size or of batch resources taints too, so only Katalyst's allow list never does.
    let may_taint = kind != Kind::KatalystCustomConfig;

    let mut messages = report.warnings.clone();
    push_node_warning(
        &mut messages,
        coverage.skipped_for_static_cpu_manager,
        &WarningReason::StaticCpuManager,
    );
    messages.extend(coverage.misordered_thresholds.iter().cloned());

    if lacks_second_zone(coverage) {
        let message = "the pool is not in several zones, so it cannot survive the loss of one; \
                       spread it, or set survive to auto";
        messages.push(message.into());
    }
    if features.has_cluster_autoscaler && may_taint && features.taint_keys == TaintKeys::Usual {
        let message = "Cluster Autoscaler runs here, and adds no nodes to a pool that has \
                       Plimsoll's taints; set the chart's autoscalerTaints to auto";
        messages.push(message.into());
    }
    if features.crd_drops_strategy && amplifies {
        let message = "the installed CRD drops overcommitStrategyType, so the ratio is static; \
                       install Plimsoll's CRD";
        messages.push(message.into());
    }
    messages
}

/// Adds a message that the warning applies on this many nodes, unless there are none.
fn push_node_warning(messages: &mut Vec<String>, node_count: usize, reason: &WarningReason) {
    if node_count > 0 {
        messages.push(format!("on {} it {reason}", pluralize(node_count, "node")));
    }
}
