//! An account from the cluster, and from the node's own agent.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::Api;

use super::{Options, account::Account};
use crate::{
    act::store::Entry,
    cluster::{self, Policies},
    model::{Node, Site},
    run::Report,
};

pub async fn account(name: &str, options: &Options) -> Result<Account> {
    let client = options.access.connect().await?;
    let node = Node::from_api(&Api::<api::Node>::all(client.clone()).get(name).await?);
    let node = node.context("kubelet has not reported the node's size yet")?;
    let snapshot = cluster::snapshot(&client, node, &Site::default()).await?;
    let report =
        cluster::ask_agent::<Report>(&client, &options.access.namespace, name, "status").await;
    let set = Policies::read(&client, options.settings.clone()).await?;
    let mut account =
        Account::settled(&snapshot, set.resolve(&snapshot.node.target(), snapshot.wall));
    let node = &snapshot.node;
    account.allocatable = node.status.allocatable;
    account.remarks.extend(set.reports().iter().flat_map(|report| report.messages().0));
    account.remarks.extend(node.taints.iter().map(|taint| {
        let reason = report.as_ref().map_or("", |report| {
            report.taint_reasons.get(taint).map_or("the agent does not ask for it", String::as_str)
        });
        format!("the node has the taint {}: {reason}", taint.key()).trim_end_matches(": ").into()
    }));
    account
        .remarks
        .extend(node.paused().then(|| "the node is paused; see `plimsoll resume`".into()));
    account.remarks.extend(
        node.released()
            .then(|| "the node is released, so no policy applies; see `plimsoll resume`".into()),
    );
    if !node.is_as_published() {
        account.remarks.push(
            "the amplified size does not reach the status; check the admission policy or webhook"
                .into(),
        );
    }

    match report {
        Ok(Report { status: report, degraded, .. }) => {
            account.remarks.extend(report.leftover.map(|leftover| leftover.to_string()));
            account.remarks.extend(report.halted.iter().map(|(cause, since)| {
                format!(
                    "{} evicts nothing for an hour from {since:.0}, since it did not help",
                    cause.name()
                )
            }));
            account.breakdown = report.amplification.unwrap_or(account.breakdown);
            (account.ratio, account.policy) = (account.breakdown.ratio, report.policy);
            account.best_effort_quota_millis = report.best_effort_quota_millis;
            account.online_cpu_millis = report.usage.online_cpu;
            account.reasons = report.reasons;
            account.remarks.extend(
                report.other_agent.map(|name| {
                    format!("{name} also governs the node, so the agent only observes")
                }),
            );
            account
                .remarks
                .extend(degraded.map(|why| format!("the agent runs without eBPF: {why}")));
        }
        Err(error) => account.remarks.push(format!(
            "use is unknown, since the agent cannot be asked: {}",
            cluster::describe(&error)
        )),
    }
    if let Some(since) = options.since {
        let mut journal: Vec<Entry> =
            cluster::ask_agent(&client, &options.access.namespace, name, "journal").await?;
        let from = snapshot.wall.checked_sub(since).unwrap_or(Timestamp::MIN);
        journal.retain(|entry| entry.time >= from);
        account.decisions = Some(journal);
    }
    Ok(account)
}
