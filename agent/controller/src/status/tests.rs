//! Tests of the statuses that come of a set of policies and nodes.

use jiff::Timestamp;
use plimsoll_core::{
    model::{Node, TaintKeys},
    policy::Kind,
};
use plimsoll_policy::{PolicySet, PolicySettings};
use serde_json::{Value, json};

use super::{
    conditions::{ClusterFeatures, policy_conditions},
    coverage::{PolicyCoverage, compute_coverage},
    fields::PolicyStatus,
};

const KIND: Kind = Kind::NodeOvercommitConfig;
const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
const KARPENTER_LABEL: &str = "karpenter.sh/nodepool";
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn overcommit_config(name: &str, created_in: u32, cpu_ratio: &str) -> Value {
    json!({
        "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1",
        "kind": "NodeOvercommitConfig",
        "metadata": {
            "name": name,
            "generation": 3,
            "creationTimestamp": format!("{created_in}-01-01T00:00:00Z"),
        },
        "spec": {
            "nodeOvercommitSelectorVal": "pool",
            "resourceOvercommitRatio": {"cpu": cpu_ratio},
            "timeBounds": [],
        },
    })
}

fn policy_set(configs: Vec<Value>) -> PolicySet {
    let mut policies = PolicySet::new(PolicySettings::default());
    policies.replace(KIND, configs);
    policies
}

/// Returns three policies for one pool. The newest is invalid, so the one named "new" wins.
fn competing_policies() -> PolicySet {
    policy_set(vec![
        overcommit_config("bad", 2027, "9"),
        overcommit_config("new", 2026, "2"),
        overcommit_config("old", 2025, "2"),
    ])
}

fn node(name: &str, label_keys: &[&str]) -> Node {
    Node {
        name: name.into(),
        labels: label_keys
            .iter()
            .map(|&key| (key.into(), "pool".into()))
            .collect(),
        ..Node::default()
    }
}

fn mixed_nodes() -> [Node; 3] {
    [
        node("a", &[POOL_LABEL]),
        node("b", &[POOL_LABEL, KARPENTER_LABEL]),
        node("c", &[]),
    ]
}

/// Returns the status of one of the [`competing_policies`].
fn status_of(name: &str, nodes: &[Node]) -> PolicyStatus {
    let policies = competing_policies();
    let mut coverages = compute_coverage(&policies, nodes.iter(), NOW);

    let mut reports = policies.reports().into_iter();
    let report = reports
        .find(|report| report.source.object().unwrap().name == name)
        .unwrap();
    PolicyStatus {
        coverage: coverages.remove(&report.source).unwrap_or_default(),
        report,
    }
}

fn first_written(status: &PolicyStatus) -> Value {
    status.to_json(KIND, ClusterFeatures::default(), &Value::Null, NOW)
}

fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().unwrap().iter();
    conditions
        .find(|condition| condition["type"] == type_)
        .unwrap()
}

fn message<'a>(status: &'a Value, type_: &str) -> &'a str {
    condition(status, type_)["message"].as_str().unwrap()
}

#[test]
fn each_policy_says_what_it_governs_and_why_not_more() {
    let nodes = mixed_nodes();

    let [bad, new, old] = ["bad", "new", "old"].map(|name| first_written(&status_of(name, &nodes)));

    assert_eq!(condition(&bad, "Valid")["status"], "False");
    assert!(message(&bad, "Valid").starts_with("spec.resourceOvercommitRatio.cpu"));

    assert_eq!(new["matchedNodeList"], json!(["a"]));
    assert!(message(&new, "AutoscaledNodesSkipped").contains("on 1 node it"));
    assert!(message(&new, "FieldsNotActedOn").contains("spec.timeBounds"));

    assert_eq!(old["matchedNodes"], 0);
    assert!(message(&old, "Superseded").contains("by NodeOvercommitConfig new"));
}

#[test]
fn conditions_that_have_not_changed_keep_their_transition_times() {
    let status = status_of("new", &mixed_nodes());
    let stored = first_written(&status);

    let much_later = status.to_json(KIND, ClusterFeatures::default(), &stored, Timestamp::MAX);

    assert_eq!(much_later, stored);
}

#[test]
fn the_status_stays_small_in_a_large_cluster() {
    let nodes: Vec<_> = (0..5000)
        .map(|number| node(&format!("node-{number}"), &[POOL_LABEL]))
        .collect();

    let status = first_written(&status_of("new", &nodes));

    assert_eq!(status["matchedNodes"], 5000);
    assert!(status.to_string().len() < 2000, "{status}");
}

#[test]
fn each_kind_that_taints_warns_of_cluster_autoscaler_until_the_keys_are_changed() {
    let reports = policy_set(vec![overcommit_config("any", 2026, "2")]).reports();
    let warns = |kind, taint_keys| {
        let features = ClusterFeatures {
            has_cluster_autoscaler: true,
            taint_keys,
            ..ClusterFeatures::default()
        };
        policy_conditions(kind, &reports[0], &PolicyCoverage::default(), features)
            .iter()
            .any(|condition| condition.message.contains("autoscalerTaints"))
    };

    for kind in Kind::ALL {
        let may_taint = kind != Kind::KatalystCustomConfig;
        assert_eq!(warns(kind, TaintKeys::Usual), may_taint, "{kind}");
        assert!(!warns(kind, TaintKeys::Autoscaler), "{kind}");
    }
}
