//! Tests of how nodes are sorted into pools, of the table of new nodes, and of the stored format.

use jiff::SignedDuration;
use plimsoll_core::{
    model::{PoolState, Ratio, RatioLimit},
    policy::Kind,
};
use plimsoll_policy::PolicySet;
use serde_json::Value;

use super::*;

const POOL: &str = "OvercommitPolicy general";
const NOW: &str = "2026-03-04T12:00:00Z";
/// The value of `pools` in the ConfigMap `plimsoll-pool-history`, in version 1.
const HISTORY_VERSION_1: &str = include_str!("history-v1.json");

fn now() -> Timestamp {
    NOW.parse().unwrap()
}

/// The policy `general`, for the NodePool of that name.
fn policies(annotations: &Value) -> PolicySet {
    let policy = json!({
        "metadata": {"name": "general", "annotations": annotations},
        "spec": {"nodeSelector": {"matchLabels": {names::NODE_POOL: "general"}}},
    });
    let mut policies = PolicySet::default();
    policies.replace(Kind::OvercommitPolicy, vec![policy]);
    policies
}

fn node_of(node_pool: &str) -> Node {
    let labels = [(names::NODE_POOL, node_pool), (names::ZONE, "a")];
    Node {
        labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        ..Node::default()
    }
}

/// The lines for nodes in the table of new nodes, when the pool's CPU ratio is 1.5. Each has the
/// labels, the CPU ratio, the memory ratio, and the largest pod's millicores and bytes.
fn table_entries(labels: &KnownLabels, policies: &PolicySet) -> Vec<String> {
    let mut state = PoolState::default();
    state.ratio.cpu.value = Ratio(1.5);

    let table = labels.new_node_table(policies, &[(POOL.into(), state)].into(), now());
    let text = table.to_string();
    text.lines().skip(2).map(String::from).collect()
}

#[test]
fn a_pool_has_the_nodes_of_its_policy_and_stays_for_a_week_after_the_last() {
    let policies = policies(&json!({}));
    let nodes = [node_of("general"), node_of("gpu"), node_of("general")];
    let mut labels = KnownLabels::default();

    let pools = labels.find_pools(&policies, nodes.iter(), now());
    assert_eq!(Vec::from_iter(pools.keys()), [POOL]);
    assert_eq!(pools[POOL].nodes.len(), 2);

    let days_later = |days: i64| now() + SignedDuration::from_hours(24 * days);
    let pools = labels.find_pools(&policies, [].iter(), days_later(7));
    assert!(pools[POOL].nodes.is_empty());
    let entries = table_entries(&labels, &policies);
    assert_eq!(entries.len(), 1);
    assert!(entries[0].ends_with("karpenter.sh/nodepool=general 1.5 1 0 0"));

    let pools = labels.find_pools(&policies, [].iter(), days_later(9));
    assert!(pools.is_empty());
}

#[test]
fn a_label_that_no_policy_selects_by_does_not_keep_new_nodes_out_of_the_table() {
    let policies = policies(&json!({}));
    let mut old_node = node_of("general");
    let katalyst_pool = names::OVERCOMMIT_POOL.into();
    old_node.labels.insert(katalyst_pool, "old".into());

    let mut labels = KnownLabels::default();
    labels.find_pools(&policies, [old_node].iter(), now());

    let entries = table_entries(&labels, &policies);
    assert_eq!(entries, ["karpenter.sh/nodepool=general 1.5 1 0 0"]);
}

#[test]
fn no_new_node_is_amplified_for_a_policy_that_observes_or_a_pool_that_is_released() {
    let observing = policies(&json!({"plimsoll.dev/observe": "true"}));
    let mut labels = KnownLabels::default();
    labels.find_pools(&observing, [node_of("general")].iter(), now());
    assert!(table_entries(&labels, &observing).is_empty());

    let enforced = policies(&json!({}));
    assert_eq!(table_entries(&labels, &enforced).len(), 1);

    let mut released = node_of("general");
    let annotations = &mut released.annotations;
    annotations.insert("plimsoll.dev/released".into(), "true".into());
    labels.find_pools(&enforced, [released].iter(), now());
    assert!(table_entries(&labels, &enforced).is_empty());
}

#[test]
fn version_1_of_the_history_opens_whole() {
    let data = [("version", "1"), ("pools", HISTORY_VERSION_1)];
    let data = data.map(|(key, value)| (key.into(), value.into())).into();

    let stored: StoredPools = cluster::parse_pools(&data).unwrap();

    let ratio = stored.states()[POOL].ratio.cpu;
    assert_eq!(ratio.value, Ratio(1.75));
    assert_eq!(ratio.limit, RatioLimit::PeakLoad);
    let original: Value = serde_json::from_str(HISTORY_VERSION_1).unwrap();
    assert_eq!(json!(stored), original);
}
