//! Tests of which nodes count as abandoned, and of the headroom for an agent's return.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_core::model::{Bytes, Millicores, Moment, Node, Resources, Taint};
use tokio::sync::watch;

use super::{
    cached_node,
    tracker::{AbandonmentTracker, AgentPod, headroom_for_agent},
};

const GRACE_SECONDS: u64 = 300;
const NODE: &str = "worker";

/// A cluster of one node under test, and of another whose agent is always ready.
struct TrackedCluster {
    tracker: AbandonmentTracker,
    nodes: BTreeMap<String, Node>,
    agent_pods: BTreeMap<String, AgentPod>,
}

impl TrackedCluster {
    /// The node under test starts with no agent.
    fn with(node: Node) -> Self {
        let healthy_agent = AgentPod {
            node: "healthy".into(),
            is_ready: true,
        };
        Self {
            tracker: AbandonmentTracker::new(Duration::from_secs(GRACE_SECONDS)),
            nodes: BTreeMap::from([
                (NODE.into(), node),
                ("healthy".into(), amplified_node("healthy")),
            ]),
            agent_pods: BTreeMap::from([("healthy-agent".into(), healthy_agent)]),
        }
    }

    fn set_agent_ready(&mut self, is_ready: bool) {
        let node = NODE.into();
        self.agent_pods
            .insert("agent".into(), AgentPod { node, is_ready });
    }

    fn delete_agent(&mut self) {
        self.agent_pods.remove("agent");
    }

    fn is_abandoned_at(&mut self, seconds: u64) -> bool {
        let now = Moment(Duration::from_secs(seconds));
        let abandoned = self.tracker.observe(now, &self.nodes, &self.agent_pods);

        assert!(!abandoned.contains("healthy"));
        abandoned.contains(NODE)
    }
}

fn resources(millicores: u64, bytes: u64) -> Resources {
    Resources {
        cpu: Millicores(millicores),
        memory: Bytes(bytes),
    }
}

fn amplified_node(name: &str) -> Node {
    Node {
        name: name.into(),
        computed_for: Some(resources(4000, 8 << 30)),
        ..Node::default()
    }
}

fn node_with_taints(taints: &[Taint]) -> Node {
    Node {
        name: NODE.into(),
        taints: taints.iter().copied().collect(),
        ..Node::default()
    }
}

#[test]
fn a_node_is_abandoned_once_it_has_had_no_ready_agent_for_the_grace_period() {
    let mut cluster = TrackedCluster::with(amplified_node(NODE));
    cluster.set_agent_ready(true);
    assert!(!cluster.is_abandoned_at(0));

    cluster.set_agent_ready(false);
    assert!(!cluster.is_abandoned_at(1000));

    // The loss of a pod that was not ready anyway does not restart the grace period.
    cluster.delete_agent();
    assert!(!cluster.is_abandoned_at(1000 + GRACE_SECONDS - 1));
    assert!(cluster.is_abandoned_at(1000 + GRACE_SECONDS));
}

#[test]
fn an_agent_that_comes_back_takes_its_node_at_once_and_gets_a_new_grace_period() {
    let mut cluster = TrackedCluster::with(amplified_node(NODE));
    assert!(!cluster.is_abandoned_at(0));
    assert!(cluster.is_abandoned_at(1000));

    cluster.set_agent_ready(true);
    assert!(!cluster.is_abandoned_at(1001));

    cluster.set_agent_ready(false);
    assert!(!cluster.is_abandoned_at(1002));
    assert!(!cluster.is_abandoned_at(1002 + GRACE_SECONDS - 1));
    assert!(cluster.is_abandoned_at(1002 + GRACE_SECONDS));
}

#[test]
fn a_node_that_plimsoll_never_touched_is_never_abandoned() {
    let plain = node_with_taints(&[]);
    let tainted_by_katalyst = node_with_taints(&[Taint::CpuPressure]);

    for node in [plain, tainted_by_katalyst] {
        let mut cluster = TrackedCluster::with(node);

        assert!(!cluster.is_abandoned_at(0));
        assert!(!cluster.is_abandoned_at(10 * GRACE_SECONDS));
    }
}

#[test]
fn a_shared_taint_is_plimsolls_on_a_node_that_has_had_an_agent_until_the_node_is_deleted() {
    let node = node_with_taints(&[Taint::CpuPressure]);
    let mut cluster = TrackedCluster::with(node.clone());
    cluster.set_agent_ready(true);
    assert!(!cluster.is_abandoned_at(0));

    cluster.delete_agent();
    assert!(!cluster.is_abandoned_at(1));
    assert!(cluster.is_abandoned_at(1 + GRACE_SECONDS));

    cluster.nodes.remove(NODE);
    assert!(!cluster.is_abandoned_at(1000));

    cluster.nodes.insert(NODE.into(), node);
    assert!(!cluster.is_abandoned_at(1001));
    assert!(!cluster.is_abandoned_at(1001 + GRACE_SECONDS));
}

#[test]
fn headroom_is_kept_for_the_largest_agent_that_could_return() {
    let cluster = TrackedCluster::with(amplified_node(NODE));
    let requests = BTreeMap::from([
        ("more-cpu".into(), resources(50, 32 << 20)),
        ("more-memory".into(), resources(10, 64 << 20)),
    ]);

    let headroom = headroom_for_agent(NODE, &cluster.agent_pods, Some(&requests));
    let before_the_list = headroom_for_agent(NODE, &cluster.agent_pods, None);

    assert_eq!(headroom, Some(resources(50, 64 << 20)));
    assert_eq!(before_the_list, None);
}

#[test]
fn no_headroom_is_kept_for_an_agent_whose_pod_is_still_bound() {
    let mut cluster = TrackedCluster::with(amplified_node(NODE));
    cluster.set_agent_ready(false);
    let requests = BTreeMap::from([("agents".into(), resources(50, 64 << 20))]);

    for requests in [Some(&requests), None] {
        let headroom = headroom_for_agent(NODE, &cluster.agent_pods, requests);

        assert_eq!(headroom, Some(Resources::default()));
    }
}

#[test]
fn no_node_is_lowered_until_it_is_known_whether_the_cluster_is_paused() {
    let listed_nodes = BTreeMap::from([("a".to_owned(), amplified_node("a"))]);
    let (_nodes_sender, nodes) = watch::channel(Some(listed_nodes));
    let (pause_sender, pauses) = watch::channel(None);
    assert!(cached_node(&nodes, &pauses, "a").is_none());

    pause_sender.send_replace(Some(BTreeMap::new()));
    assert!(!cached_node(&nodes, &pauses, "a").unwrap().is_paused());
}
