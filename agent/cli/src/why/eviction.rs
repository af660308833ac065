//! Why a pod was evicted: from its Events, or from its node's journal once those have expired.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client, api::ListParams};
use serde::Serialize;

use crate::{agent::Agent, output::wrapped};
use plimsoll_cluster::Access;
use plimsoll_core::decide::EventReason;
use plimsoll_node::state::JournalEntry;

#[derive(Serialize)]
pub(super) struct Eviction {
    pub pod: String,
    node: String,
    time: Timestamp,
    /// The pod's use and rank, the rule, its figures and its policy.
    message: String,
}

impl Eviction {
    /// The latest of a pod with this name.
    pub(super) async fn find(
        client: &Client,
        access: &Access,
        (namespace, name): (Option<&str>, &str),
        node: Option<&str>,
    ) -> Result<Option<Self>> {
        let mut found = Vec::new();
        if let Some(node) = node {
            let journal: Vec<JournalEntry> = Agent::on(node, client.clone(), access)
                .ask("journal")
                .await?;
            let evictions = journal
                .into_iter()
                .filter(|it| it.note.reason == EventReason::Evict);
            found.extend(evictions.map(|it| (it.time, node.to_owned(), it.note.to_string())));
        } else {
            let events = namespace.map_or_else(
                || Api::all(client.clone()),
                |it| Api::namespaced(client.clone(), it),
            );
            let fields = format!(
                "source=plimsoll,reason=Evict,involvedObject.kind=Pod,involvedObject.name={name}"
            );
            let read = |it: Event| Some((it.last_timestamp?.0, it.source?.host?, it.message?));
            found.extend(
                events
                    .list(&ListParams::default().fields(&fields))
                    .await?
                    .into_iter()
                    .filter_map(read),
            );
        }
        let own = found.into_iter().filter_map(|(time, node, message)| {
            let pod = message
                .strip_prefix("evicted ")?
                .split(',')
                .next()?
                .to_owned();
            let (its_namespace, its_name) = pod.split_once('/')?;
            let is_it = its_name == name && namespace.is_none_or(|it| it == its_namespace);
            is_it.then_some(Self {
                pod,
                node,
                time,
                message,
            })
        });
        Ok(own.max_by_key(|it| it.time))
    }

    pub(super) fn lines(&self, has_successor: bool) -> Vec<String> {
        let Self {
            pod,
            node,
            time,
            message,
        } = self;
        let who = if has_successor {
            "An earlier pod of this name"
        } else {
            pod
        };
        let mut lines = vec![format!("{who} was evicted from {node} at {time:.0}:")];
        lines.extend(wrapped(&format!("  {message}"), 2));
        lines.push(format!(
            "`plimsoll explain {node} --since 1h` shows what else happened there."
        ));
        lines
    }
}
