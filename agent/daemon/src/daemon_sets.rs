//! Lets a DaemonSet's pod onto a node that Plimsoll keeps tainted.
//!
//! A rollout deletes the old pod whatever the node's taints, and then creates no new one. While
//! such a pod is missing, the agent swaps its taints for a cordon, which only DaemonSets tolerate.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as api};
use kube::{Api, Client, ResourceExt, api::ListParams};
use plimsoll_cluster::{with_timeout, write::NodeWriter};
use plimsoll_core::{
    decide::{Event, EventReason, EventSubject, NodeUpdate},
    model::Taint,
    text::abbreviate_list,
};
use plimsoll_node::state::Recorder;
use plimsoll_scheduler::PodConstraints;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

/// How long the node must have been tainted before anything is done. The taint for a change of size
/// goes by itself in less.
const MIN_TAINT_AGE: Duration = Duration::from_secs(20);
/// How often a tainted node lists the DaemonSets. It lists them at once when one's pod leaves.
const LIST_INTERVAL: Duration = Duration::from_mins(5);
const LIST_RETRY_DELAY: Duration = Duration::from_secs(30);
/// The longest that one cordon lasts. The scheduler may back off for 10 s before it tries a pod.
const CORDON_TIMEOUT: Duration = Duration::from_secs(15);
const INITIAL_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_hours(1);
const MAX_NAMES_IN_EVENT: usize = 5;
/// The DaemonSet controller adds tolerations for the taints with this prefix.
const KUBERNETES_TAINT_PREFIX: &str = "node.kubernetes.io/";

/// A set of DaemonSets, each as `NAMESPACE/NAME`.
pub(crate) type DaemonSetNames = BTreeSet<String>;

/// Finds the DaemonSets whose pods the taints keep off the node, and cordons it for them.
pub(crate) struct DaemonSetAdmitter {
    client: Client,
    recorder: Recorder,
    /// The DaemonSets that have a pod on the node.
    present: watch::Receiver<DaemonSetNames>,
    /// The value of `present` at the last check, which shows when a pod has left.
    previously_present: DaemonSetNames,
    tainted_since: Option<Instant>,
    /// When to list the DaemonSets again. It is `None` until the first list under the present
    /// taint.
    next_list_at: Option<Instant>,
    backoffs: BTreeMap<String, CordonBackoff>,
}

/// The wait before one DaemonSet's next cordon. It may be unable to get its pod at all, so the wait
/// doubles each time.
struct CordonBackoff {
    /// The DaemonSet's generation. A new rollout starts again from the initial backoff.
    generation: Option<i64>,
    delay: Duration,
    until: Instant,
}

impl DaemonSetAdmitter {
    pub(crate) fn new(
        client: &Client,
        recorder: Recorder,
        present: watch::Receiver<DaemonSetNames>,
    ) -> Self {
        Self {
            client: client.clone(),
            recorder,
            present,
            previously_present: DaemonSetNames::new(),
            tainted_since: None,
            next_list_at: None,
            backoffs: BTreeMap::new(),
        }
    }

    /// Swaps the taints for a cordon if a DaemonSet needs it, and waits for its pod.
    ///
    /// Call this after each write of the Node. The taints are back when it returns without an
    /// error. Otherwise the next write puts them back.
    pub(crate) async fn admit_missing_pods(
        &mut self,
        writer: &NodeWriter,
        update: &NodeUpdate,
    ) -> Result<()> {
        let node_name = &update.node.name;
        let desired_taints = &update.intent.taints;

        // These taints are on the Node and are to stay. `Busy` is only a preference.
        let mut blocking_taints = desired_taints & &update.node.taints;
        blocking_taints.remove(&Taint::Busy);
        if blocking_taints.is_empty() {
            self.tainted_since = None;
            self.next_list_at = None;
            return Ok(());
        }
        if !self.should_list() {
            return Ok(());
        }

        let missing = with_timeout(self.find_missing(node_name, &blocking_taints)).await?;
        if missing.is_empty() {
            return Ok(());
        }

        with_timeout(writer.suspend_taints(node_name, &blocking_taints)).await?;
        self.emit_cordon_event(&missing);
        self.wait_for_pods(&missing).await;
        with_timeout(writer.restore_taints(node_name, desired_taints, &update.claimed)).await
    }

    /// Decides whether a node that is tainted lists the DaemonSets now.
    fn should_list(&mut self) -> bool {
        let now = Instant::now();
        let tainted_since = *self.tainted_since.get_or_insert(now);
        if now < tainted_since + MIN_TAINT_AGE {
            return false;
        }

        let present = self.present.borrow().clone();
        let has_lost_pod = !self.previously_present.is_subset(&present);
        self.previously_present = present;

        let is_due = self.next_list_at.is_none_or(|time| now >= time);
        if !has_lost_pod && !is_due {
            return false;
        }

        // This time holds only if the list fails.
        self.next_list_at = Some(now + LIST_RETRY_DELAY);
        true
    }

    /// Returns the DaemonSets that only these taints keep off the node, and whose backoff is over.
    /// Each of them gets its next backoff.
    async fn find_missing(
        &mut self,
        node_name: &str,
        taints: &BTreeSet<Taint>,
    ) -> Result<Vec<String>> {
        let nodes = Api::<api::Node>::all(self.client.clone());
        let node = nodes.get(node_name).await?;
        let daemon_sets = Api::<DaemonSet>::all(self.client.clone())
            .list(&ListParams::default().match_any())
            .await?;

        let now = Instant::now();
        self.backoffs
            .retain(|_, backoff| now < backoff.until + MAX_BACKOFF);

        let mut missing = Vec::new();
        let mut next_list_at = now + LIST_INTERVAL;
        for daemon_set in daemon_sets {
            let namespace = daemon_set.namespace().unwrap_or_default();
            let name = format!("{namespace}/{}", daemon_set.name_any());
            let has_pod = self.present.borrow().contains(&name);
            if has_pod || !is_blocked_only_by(taints, &daemon_set, &node) {
                continue;
            }

            let generation = daemon_set.metadata.generation;
            let previous = self
                .backoffs
                .get(&name)
                .filter(|backoff| backoff.generation == generation);
            let delay = match previous {
                Some(backoff) if now < backoff.until => {
                    next_list_at = next_list_at.min(backoff.until);
                    continue;
                }
                Some(backoff) => MAX_BACKOFF.min(2 * backoff.delay),
                None => INITIAL_BACKOFF,
            };

            let backoff = CordonBackoff {
                generation,
                delay,
                until: now + delay,
            };
            next_list_at = next_list_at.min(backoff.until);
            self.backoffs.insert(name.clone(), backoff);
            missing.push(name);
        }

        self.next_list_at = Some(next_list_at);
        Ok(missing)
    }

    fn emit_cordon_event(&self, missing: &[String]) {
        let message = format!(
            "a cordon replaces the taints for up to {CORDON_TIMEOUT:?}, so that DaemonSet {} gets its pod",
            abbreviate_list(missing, MAX_NAMES_IN_EVENT)
        );
        let event = Event::new(EventReason::Untaint, message);
        self.recorder.note(event, EventSubject::Node);
    }

    /// Waits until each of the DaemonSets has a pod on the node, or the cordon's time is up.
    async fn wait_for_pods(&mut self, missing: &[String]) {
        let all_bound = self
            .present
            .wait_for(|present| missing.iter().all(|name| present.contains(name)));
        let _ = timeout(CORDON_TIMEOUT, all_bound).await;
    }
}

/// Whether the DaemonSet would have a pod on the node, but for these taints of Plimsoll's.
fn is_blocked_only_by(taints: &BTreeSet<Taint>, daemon_set: &DaemonSet, node: &api::Node) -> bool {
    let template = daemon_set.spec.as_ref().map(|spec| &spec.template);
    let Some(pod_spec) = template.and_then(|template| template.spec.clone()) else {
        return false;
    };

    let node_name = node.name_any();
    let names_another_node = pod_spec
        .node_name
        .as_ref()
        .is_some_and(|name| *name != node_name);
    if names_another_node || daemon_set.metadata.deletion_timestamp.is_some() {
        return false;
    }

    let node_taints = node.spec.as_ref().and_then(|spec| spec.taints.clone());
    let (given_taints, other_taints): (Vec<_>, Vec<_>) = node_taints
        .unwrap_or_default()
        .into_iter()
        .filter(|taint| !taint.key.starts_with(KUBERNETES_TAINT_PREFIX))
        .partition(|taint| Taint::from_key(&taint.key).is_some_and(|own| taints.contains(&own)));

    let pod = PodConstraints::from_api(&api::Pod {
        spec: Some(pod_spec),
        ..api::Pod::default()
    });
    pod.node_affinity.filter(&node_name, node.labels()).is_ok()
        && pod.tolerations.filter(&other_taints).is_ok()
        && pod.tolerations.filter(&given_taints).is_err()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const LOAD_TAINT: &str = "plimsoll.dev/load";
    /// Every DaemonSet's pod tolerates this taint.
    const BUILT_IN_TAINT: &str = "node.kubernetes.io/memory-pressure";

    /// Whether the load taint alone keeps a DaemonSet off a node that has one more taint.
    fn is_blocked(mut pod_spec: Value, other_taint: &str) -> bool {
        pod_spec["containers"] = json!([]);
        let daemon_set = json!({"spec": {"selector": {}, "template": {"spec": pod_spec}}});
        let daemon_set = serde_json::from_value(daemon_set).unwrap();

        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let node = json!({
            "metadata": {"name": "a", "labels": {"pool": "general"}},
            "spec": {"taints": [taint(LOAD_TAINT), taint(other_taint)]},
        });
        let node = serde_json::from_value(node).unwrap();

        is_blocked_only_by(&[Taint::Load].into(), &daemon_set, &node)
    }

    fn tolerating(key: &str) -> Value {
        json!({"tolerations": [{"key": key, "operator": "Exists"}]})
    }

    fn selecting_pool(pool: &str) -> Value {
        json!({"nodeSelector": {"pool": pool}})
    }

    #[test]
    fn a_daemon_set_needs_a_cordon_only_if_nothing_but_our_taints_keeps_it_off() {
        assert!(is_blocked(selecting_pool("general"), BUILT_IN_TAINT));
        assert!(is_blocked(tolerating("gpu"), "gpu"));

        // Something else keeps these off as well.
        assert!(!is_blocked(json!({}), "gpu"));
        assert!(!is_blocked(json!({}), Taint::CpuPressure.key()));
        assert!(!is_blocked(selecting_pool("other"), BUILT_IN_TAINT));
        assert!(!is_blocked(json!({"nodeName": "b"}), BUILT_IN_TAINT));

        // Nothing keeps this one off.
        assert!(!is_blocked(tolerating(LOAD_TAINT), BUILT_IN_TAINT));
    }
}
