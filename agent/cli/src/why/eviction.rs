//! Finds why a pod was evicted: from its Events, or once those expire, from its node's journal.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};
use plimsoll_cluster::Access;
use plimsoll_core::{decide::EventReason, report::JournalEntry};
use serde::Serialize;

use super::pod_name::PodName;
use crate::{agent_client::AgentClient, output::wrapped};

/// An eviction that Plimsoll has carried out.
#[derive(Serialize)]
pub(super) struct PastEviction {
    /// The pod, as `namespace/name`.
    pub pod: String,
    node: String,
    time: Timestamp,
    /// The pod's usage and rank, the rule, its measurements and its policy.
    message: String,
}

impl PastEviction {
    /// Returns the latest eviction of a pod with this name. Searches the journal of `journal_node`
    /// if that is given, and otherwise the cluster's Events.
    pub(super) async fn find_latest(
        client: &Client,
        access: &Access,
        pod: &PodName,
        journal_node: Option<&str>,
    ) -> Result<Option<Self>> {
        let evictions: Vec<Self> = if let Some(node) = journal_node {
            let agent = AgentClient::on_node(node, client.clone(), access);
            let journal: Vec<JournalEntry> = agent.get("journal").await?;
            journal
                .into_iter()
                .filter_map(|entry| Self::from_journal(entry, node))
                .collect()
        } else {
            let events = list_eviction_events(client, pod).await?;
            events.into_iter().filter_map(Self::from_event).collect()
        };

        let latest = evictions
            .into_iter()
            .filter(|eviction| pod.matches(&eviction.pod))
            .max_by_key(|eviction| eviction.time);
        Ok(latest)
    }

    fn from_journal(entry: JournalEntry, node: &str) -> Option<Self> {
        if entry.note.reason != EventReason::Evict || entry.note.observed {
            return None;
        }
        Some(Self {
            pod: entry.pod?,
            node: node.into(),
            time: entry.time,
            message: entry.note.to_string(),
        })
    }

    fn from_event(event: api::Event) -> Option<Self> {
        let pod = event.involved_object;
        Some(Self {
            pod: format!("{}/{}", pod.namespace?, pod.name?),
            node: event.source?.host?,
            time: event.last_timestamp?.0,
            message: event.message?,
        })
    }

    /// Describes the eviction. `has_successor` says that another pod runs under the same name.
    pub(super) fn lines(&self, has_successor: bool) -> Vec<String> {
        let Self {
            pod,
            node,
            time,
            message,
        } = self;
        let subject = if has_successor {
            "An earlier pod of this name"
        } else {
            pod
        };

        let mut lines = vec![format!("{subject} was evicted from {node} at {time:.0}:")];
        lines.extend(wrapped(&format!("  {message}"), 2));
        lines.push(format!(
            "`plimsoll explain {node} --since 1h` shows what else happened there."
        ));
        lines
    }
}

/// Lists the `Evict` Events that are attached to pods with this name.
async fn list_eviction_events(client: &Client, pod: &PodName) -> Result<Vec<api::Event>> {
    let api: Api<api::Event> = match &pod.namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };

    let name = &pod.name;
    let selector =
        format!("source=plimsoll,reason=Evict,involvedObject.kind=Pod,involvedObject.name={name}");
    let events = api.list(&ListParams::default().fields(&selector)).await?;
    Ok(events.items)
}

#[cfg(test)]
mod tests {
    use plimsoll_core::decide::Event;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pod_of_an_event_is_its_involved_object() {
        let event = json!({
            "metadata": {},
            "involvedObject": {"kind": "Pod", "namespace": "shop", "name": "web"},
            "source": {"host": "node-1"},
            "lastTimestamp": "2026-01-01T00:00:00Z",
            "message": "any wording",
        });

        let eviction = PastEviction::from_event(serde_json::from_value(event).unwrap()).unwrap();

        assert_eq!(eviction.pod, "shop/web");
        assert_eq!(eviction.node, "node-1");
    }

    #[test]
    fn only_a_real_eviction_in_the_journal_counts() {
        let evicted_pod = |event: Event| {
            let mut entry = JournalEntry::new(Timestamp::UNIX_EPOCH, event);
            entry.pod = Some("shop/web".into());
            PastEviction::from_journal(entry, "node-1").map(|eviction| eviction.pod)
        };
        let eviction = Event::new(EventReason::Evict, "any wording".into());
        let failure = Event::new(EventReason::EvictionFailed, "any wording".into());

        assert_eq!(evicted_pod(eviction.clone()).as_deref(), Some("shop/web"));
        assert_eq!(evicted_pod(eviction.with_observed(true)), None);
        assert_eq!(evicted_pod(failure), None);
    }
}
