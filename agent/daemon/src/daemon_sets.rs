//! Gets a DaemonSet its pod on a node that Plimsoll keeps tainted.
//!
//! A roll-out deletes the old pod whatever the node's taints, and then creates no new one. While
//! such a pod is due, the agent swaps its taints for a cordon, which only DaemonSets tolerate.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as api};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use plimsoll_cluster::with_timeout;
use plimsoll_cluster::write::NodeWriter;
use plimsoll_core::{
    decide::{Event, EventReason, EventSubject, NodeUpdate},
    model::Taint,
    text::abbreviate_list,
};
use plimsoll_node::state::Recorder;
use plimsoll_scheduler::PodConstraints;

/// The taint for a change of size goes by itself before this.
const LONG_TAINT: Duration = Duration::from_secs(20);
/// How often a tainted node looks for new DaemonSets. It looks at once when one's pod leaves.
const LIST_INTERVAL: Duration = Duration::from_mins(5);
/// The longest that one cordon lasts. The scheduler may back off for 10 s before it tries a pod.
const LONGEST_CORDON: Duration = Duration::from_secs(15);
/// A DaemonSet may be unable to get its pod, so the wait between its cordons doubles up to a bound.
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_hours(1);
/// The DaemonSet controller adds tolerations of the taints with this prefix.
const KUBERNETES_TAINTS: &str = "node.kubernetes.io/";

/// The DaemonSets that have a pod on the node, each as `NAMESPACE/NAME`.
pub(crate) type Present = BTreeSet<String>;

struct Backoff {
    /// A new roll-out starts afresh.
    generation: Option<i64>,
    wait: Duration,
    until: Instant,
}

pub(crate) struct DaemonSets {
    client: Client,
    recorder: Recorder,
    present: watch::Receiver<Present>,
    /// Those that have been present since the last list.
    seen: Present,
    /// Absent while the node is not tainted.
    next_list: Option<Instant>,
    tainted_since: Option<Instant>,
    backoffs: BTreeMap<String, Backoff>,
}

impl DaemonSets {
    pub(crate) fn new(
        client: &Client,
        recorder: Recorder,
        present: watch::Receiver<Present>,
    ) -> Self {
        Self {
            client: client.clone(),
            recorder,
            present,
            seen: Present::new(),
            next_list: None,
            tainted_since: None,
            backoffs: BTreeMap::new(),
        }
    }

    /// Call it after each write of the Node. The taints are back when it returns without an error,
    /// and otherwise the next write puts them back.
    pub(crate) async fn admit(&mut self, writer: &NodeWriter, intended: &NodeUpdate) -> Result<()> {
        let mut taints = &intended.intent.taints & &intended.node.taints;
        taints.remove(&Taint::Busy);
        if !self.should_list(!taints.is_empty()) {
            return Ok(());
        }

        let name = &intended.node.name;
        let due = with_timeout(self.find_due(name, &taints)).await?;
        if due.is_empty() {
            return Ok(());
        }

        with_timeout(writer.suspend_taints(name, &taints)).await?;
        let message = format!(
            "a cordon replaces the taints for up to {LONGEST_CORDON:?}, so that DaemonSet {} gets its pod",
            abbreviate_list(&due, 5)
        );
        self.recorder.note(
            Event::new(EventReason::Untaint, message),
            EventSubject::Node,
        );

        let all_bound = self
            .present
            .wait_for(|present| due.iter().all(|it| present.contains(it)));
        drop(timeout(LONGEST_CORDON, all_bound).await);
        with_timeout(writer.restore_taints(name, &intended.intent.taints, &intended.claimed)).await
    }

    fn should_list(&mut self, is_tainted: bool) -> bool {
        if !is_tainted {
            self.tainted_since = None;
            self.next_list = None;
            return false;
        }
        let now = Instant::now();
        if now < *self.tainted_since.get_or_insert(now) + LONG_TAINT {
            return false;
        }

        let present = self.present.borrow().clone();
        if self.seen.is_subset(&present) && self.next_list.is_some_and(|at| now < at) {
            self.seen = present;
            return false;
        }
        self.seen = present;
        // A list that fails is tried again at this time.
        self.next_list = Some(now + FIRST_BACKOFF);
        true
    }

    /// The DaemonSets that only these taints keep off the node, and whose backoff is over.
    async fn find_due(&mut self, node: &str, taints: &BTreeSet<Taint>) -> Result<Vec<String>> {
        let node = Api::<api::Node>::all(self.client.clone()).get(node).await?;
        let all = Api::<DaemonSet>::all(self.client.clone());
        let all = all.list(&ListParams::default().match_any()).await?;

        let now = Instant::now();
        self.backoffs
            .retain(|_, backoff| now < backoff.until + LONGEST_BACKOFF);
        let mut next_list = now + LIST_INTERVAL;
        let mut due = Vec::new();
        for set in all {
            let name = format!("{}/{}", set.namespace().unwrap_or_default(), set.name_any());
            if self.present.borrow().contains(&name) || !is_kept_off(&set, &node, taints) {
                continue;
            }

            let generation = set.metadata.generation;
            let earlier = self
                .backoffs
                .get(&name)
                .filter(|it| it.generation == generation);
            if let Some(backoff) = earlier.filter(|backoff| now < backoff.until) {
                next_list = next_list.min(backoff.until);
                continue;
            }
            let wait = earlier.map_or(FIRST_BACKOFF, |it| LONGEST_BACKOFF.min(2 * it.wait));
            next_list = next_list.min(now + wait);
            self.backoffs.insert(
                name.clone(),
                Backoff {
                    generation,
                    wait,
                    until: now + wait,
                },
            );
            due.push(name);
        }
        self.next_list = Some(next_list);
        Ok(due)
    }
}

/// Whether the DaemonSet would have a pod on the node, but for these taints of Plimsoll's.
fn is_kept_off(set: &DaemonSet, node: &api::Node, own: &BTreeSet<Taint>) -> bool {
    let Some(spec) = set
        .spec
        .as_ref()
        .and_then(|spec| spec.template.spec.clone())
    else {
        return false;
    };
    let name = node.name_any();
    let names_another_node = spec.node_name.as_ref().is_some_and(|it| *it != name);
    if names_another_node || set.metadata.deletion_timestamp.is_some() {
        return false;
    }

    let mut taints = node
        .spec
        .as_ref()
        .and_then(|spec| spec.taints.clone())
        .unwrap_or_default();
    taints.retain(|taint| !taint.key.starts_with(KUBERNETES_TAINTS));
    let is_own = |it: &api::Taint| Taint::from_key(&it.key).is_some_and(|it| own.contains(&it));
    let (own, foreign): (Vec<_>, Vec<_>) = taints.into_iter().partition(is_own);

    let pod = PodConstraints::from_api(&api::Pod {
        spec: Some(spec),
        ..api::Pod::default()
    });
    pod.node_affinity.filter(&name, node.labels()).is_ok()
        && pod.tolerations.filter(&foreign).is_ok()
        && pod.tolerations.filter(&own).is_err()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_daemon_set_is_due_only_if_nothing_but_our_taints_keeps_it_off() {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let tolerating = |key: &str| json!({"tolerations": [{"key": key, "operator": "Exists"}]});
        let is_due = |mut spec: Value, other_taint: &str| {
            spec["containers"] = json!([]);
            let set = json!({"spec": {"selector": {}, "template": {"spec": spec}}});
            let node = json!({
                "metadata": {"name": "a", "labels": {"pool": "general"}},
                "spec": {"taints": [taint("plimsoll.dev/load"), taint(other_taint)]},
            });
            let set = serde_json::from_value(set).unwrap();
            is_kept_off(
                &set,
                &serde_json::from_value(node).unwrap(),
                &[Taint::Load].into(),
            )
        };
        let harmless = "node.kubernetes.io/memory-pressure";

        assert!(is_due(
            json!({"nodeSelector": {"pool": "general"}}),
            harmless
        ));
        assert!(is_due(tolerating("gpu"), "gpu"));
        assert!(!is_due(json!({}), "gpu"));
        assert!(!is_due(json!({}), Taint::CpuPressure.key()));
        assert!(!is_due(
            json!({"nodeSelector": {"pool": "other"}}),
            harmless
        ));
        assert!(!is_due(json!({"nodeName": "b"}), harmless));
        assert!(!is_due(tolerating("plimsoll.dev/load"), harmless));
    }
}
