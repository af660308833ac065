//! Explains a node of a running cluster.
//!
//! The explanation is first computed from the Node, its pods and the policies. If the node's agent
//! answers, its report then replaces whatever depends on usage.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::Client;
use plimsoll_cluster::{self as cluster, PolicyWatch};
use plimsoll_core::{
    decide::GovernorStatus,
    model::Node,
    report::{AgentReport, JournalEntry},
};
use plimsoll_policy::InstallOptions;

use super::{ExplainOptions, explanation::NodeExplanation};

pub(super) async fn explain(
    client: &Client,
    api_node: &api::Node,
    options: &ExplainOptions,
) -> Result<NodeExplanation> {
    let namespace = &options.access.namespace;
    let node = Node::from_api(api_node).context("kubelet has not reported the node's size yet")?;
    let agent = cluster::find_agent(client, namespace, &node.name).await;
    let install_options = InstallOptions::of(agent.iter().flatten());
    let snapshot = cluster::read_snapshot(client, node, &install_options).await?;
    let node = &snapshot.node;

    let report: Result<AgentReport> =
        cluster::get_agent_page(client, namespace, &node.name, "status").await;
    let mut policies = PolicyWatch::read(client, options.settings.clone()).await?;
    let autoscaler_runs = cluster::autoscaler_runs(client, namespace).await?;
    policies.set_cluster_autoscaler(autoscaler_runs, install_options.taint_keys(autoscaler_runs));

    let mut explanation = NodeExplanation::of_steady_state(&snapshot, &policies);
    explanation.allocatable = node.status.allocatable;
    for policy_report in policies.reports() {
        explanation.remarks.extend(policy_report.error_lines());
    }

    let status = report.as_ref().ok().map(|report| &report.status);
    explanation.remarks.extend(node_remarks(node, status));

    match report {
        Ok(report) => {
            explanation.remarks.extend(agent_remarks(&report));
            apply_agent_status(&mut explanation, report.status);
        }
        Err(error) => {
            let reason = cluster::describe_error(&error);
            let remark = format!("use is unknown, since the agent cannot be asked: {reason}");
            explanation.remarks.push(remark);
        }
    }

    if let Some(period) = options.since {
        let start = snapshot.wall.checked_sub(period).unwrap_or(Timestamp::MIN);
        let mut journal: Vec<JournalEntry> =
            cluster::get_agent_page(client, namespace, &node.name, "journal").await?;
        journal.retain(|entry| entry.time >= start);
        explanation.decisions = Some(journal);
    }
    Ok(explanation)
}

/// Remarks on the Node's taints and state. `status` is the agent's, if it answered.
fn node_remarks(node: &Node, status: Option<&GovernorStatus>) -> Vec<String> {
    let mut remarks = Vec::new();

    for taint in &node.taints {
        let remark = format!("the node has the taint {}", taint.key());
        let Some(status) = status else {
            remarks.push(remark);
            continue;
        };
        let reason = status.taint_reasons.get(taint);
        let reason = reason.map_or("the agent does not ask for it", String::as_str);
        remarks.push(format!("{remark}: {reason}"));
    }

    if node.is_paused() || status.is_some_and(|status| status.paused) {
        remarks.push("the node is paused; see `plimsoll resume`".into());
    }
    if node.is_released() {
        remarks.push("the node is released, so no policy applies; see `plimsoll resume`".into());
    }
    if !node.status_is_in_sync() {
        let remark =
            "the amplified size does not reach the status; check the admission policy or webhook";
        remarks.push(remark.into());
    }
    remarks
}

/// Remarks on whatever limits the agent.
fn agent_remarks(report: &AgentReport) -> Vec<String> {
    let status = &report.status;
    let mut remarks = Vec::new();

    if let Some(leftover) = status.leftover {
        remarks.push(leftover.to_string());
    }
    for (cause, since) in &status.halted {
        let rule = cause.name();
        remarks.push(format!(
            "the rule {rule} stopped evicting for an hour at {since:.0}, since its last evictions \
             did not help"
        ));
    }
    if let Some(other_agent) = &status.other_agent {
        remarks.push(format!(
            "{other_agent} also governs the node, so the agent only observes"
        ));
    }
    if let Some(reason) = &report.degraded {
        remarks.push(format!("the agent runs without eBPF: {reason}"));
    }
    remarks
}

/// Replaces the computed steady state with what the agent actually does.
fn apply_agent_status(explanation: &mut NodeExplanation, status: GovernorStatus) {
    if let Some(breakdown) = status.amplification {
        explanation.breakdown = breakdown;
    }
    explanation.ratio = explanation.breakdown.ratio;
    explanation.reasons = status.reasons;
    explanation.pool = status.pool;

    explanation.balance = status.policy.balance.clone();
    explanation.protection = status.policy.protection.clone();
    explanation.policy = status.policy;

    explanation.best_effort_quota_millis = status.best_effort_quota_millis;
    explanation.online_cpu_millis = status.usage.online_cpu;
    explanation.load = status.load;
    explanation.protection_status = Some(status.pod_features);
    explanation.waiting = status.waiting;
}
