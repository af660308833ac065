//! An account from the cluster, and from the node's own agent.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::Client;

use super::{Options, account::Account};
use plimsoll_cluster as cluster;
use plimsoll_cluster::PolicyWatch;
use plimsoll_core::{model::Node, report::AgentReport};
use plimsoll_node::state::JournalEntry;
use plimsoll_policy::InstallOptions;

pub(super) async fn account(
    client: &Client,
    node: &api::Node,
    options: &Options,
) -> Result<Account> {
    let node = Node::from_api(node).context("kubelet has not reported the node's size yet")?;
    let name = &node.name.clone();
    let snapshot = cluster::read_snapshot(client, node, &InstallOptions::default()).await?;
    let report =
        cluster::get_agent_page::<AgentReport>(client, &options.access.namespace, name, "status")
            .await;
    let mut set = PolicyWatch::read(client, options.settings.clone()).await?;
    set.set_cluster_autoscaler(cluster::autoscaler_runs(client, &options.access.namespace).await?);
    let mut account = Account::settled(&snapshot, &set);
    let node = &snapshot.node;
    account.allocatable = node.status.allocatable;
    let remarks = &mut account.remarks;
    remarks.extend(set.reports().iter().flat_map(|report| report.error_lines()));
    remarks.extend(node.taints.iter().map(|taint| {
        let reason = report.as_ref().map_or("", |report| {
            report
                .status
                .taint_reasons
                .get(taint)
                .map_or("the agent does not ask for it", String::as_str)
        });
        format!("the node has the taint {}: {reason}", taint.key())
            .trim_end_matches(": ")
            .into()
    }));
    let lapsed =
        "the amplified size does not reach the status; check the admission policy or webhook";
    let states = [
        (
            node.is_paused() || report.as_ref().is_ok_and(|report| report.status.paused),
            "the node is paused; see `plimsoll resume`",
        ),
        (
            node.is_released(),
            "the node is released, so no policy applies; see `plimsoll resume`",
        ),
        (!node.status_is_in_sync(), lapsed),
    ];
    remarks.extend(
        states
            .into_iter()
            .filter(|state| state.0)
            .map(|state| state.1.into()),
    );

    match report.map_err(|error| cluster::describe_error(&error)) {
        Ok(AgentReport {
            status, degraded, ..
        }) => {
            remarks.extend(status.leftover.map(|leftover| leftover.to_string()));
            for (rule, since) in status
                .halted
                .iter()
                .map(|(cause, since)| (cause.name(), since))
            {
                remarks.push(format!(
                    "{rule} evicts nothing for an hour from {since:.0}, since it did not help"
                ));
            }
            let shared = |name| format!("{name} also governs the node, so the agent only observes");
            remarks.extend(status.other_agent.map(shared));
            remarks.extend(degraded.map(|why| format!("the agent runs without eBPF: {why}")));
            account.breakdown = status.amplification.unwrap_or(account.breakdown);
            (account.ratio, account.policy) = (account.breakdown.ratio, status.policy);
            account.balance = account.policy.balance.clone();
            account.protection = account.policy.protection.clone();
            account.heat = status.heat;
            account.protected = Some(status.protected);
            account.waiting = status.waiting;
            account.best_effort_quota_millis = status.best_effort_quota_millis;
            (account.online_cpu_millis, account.reasons) =
                (status.usage.online_cpu, status.reasons);
        }
        Err(why) => remarks.push(format!(
            "use is unknown, since the agent cannot be asked: {why}"
        )),
    }
    if let Some(since) = options.since {
        let mut journal: Vec<JournalEntry> =
            cluster::get_agent_page(client, &options.access.namespace, name, "journal").await?;
        let from = snapshot.wall.checked_sub(since).unwrap_or(Timestamp::MIN);
        journal.retain(|entry| entry.time >= from);
        account.decisions = Some(journal);
    }
    Ok(account)
}
