//! Tests of each plugin through `filter` and `score`, on pods and Nodes written as JSON.

use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, from_value, json};

use crate::{
    NodeInfo, PodInfo, ResourceName, Unschedulable, UnsupportedConstraint, api_taint, filter, score,
};
use plimsoll_core::model::{Taint, TaintKeys, names::HOSTNAME};

const GPU: &str = "example.com/gpu";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A ready Node `n1` in zone `a`, with 4 cores, 4 GiB, 2 GPUs and a limit of 3 pods.
fn node_with_spec(spec: Value) -> NodeInfo {
    let node = json!({
        "metadata": {"name": "n1", "labels": {"zone": "a"}},
        "spec": spec,
        "status": {
            "allocatable": {"cpu": "4", "memory": "4Gi", "pods": "3", GPU: "2"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    NodeInfo::from_api(&from_value(node).unwrap())
}

fn empty_node() -> NodeInfo {
    node_with_spec(json!({}))
}

fn node_running(pod: &PodInfo) -> NodeInfo {
    let mut node = empty_node();
    node.add_pod(pod);
    node
}

/// A pod in `namespace` with the label `app`.
fn labelled_pod(namespace: &str, app: &str, mut spec: Value) -> PodInfo {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "main"}]);
    }
    let metadata = json!({"name": app, "namespace": namespace, "labels": {"app": app}});
    let pod: api::Pod = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
    PodInfo::from_api(&pod).unwrap()
}

fn pod(spec: Value) -> PodInfo {
    labelled_pod("shop", "web", spec)
}

fn pod_requesting(requests: Value) -> PodInfo {
    pod(json!({"containers": [{"name": "main", "resources": {"requests": requests}}]}))
}

fn pod_with_node_affinity(terms: Value) -> PodInfo {
    pod(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}))
}

fn zone_in(zone: &str) -> Value {
    json!({"key": "zone", "operator": "In", "values": [zone]})
}

fn anti_affinity(term: Value) -> Value {
    json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
}

fn term_against(app: &str, topology_key: &str) -> Value {
    json!({"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn insufficient(resource: ResourceName) -> Result<(), Unschedulable> {
    Err(Unschedulable::Insufficient(resource))
}

#[test]
fn a_cordoned_node_takes_no_pod() {
    let node = node_with_spec(json!({"unschedulable": true}));

    assert_eq!(
        filter(&pod(json!({})), &node),
        Err(Unschedulable::NotReadyOrCordoned)
    );
}

#[test]
fn requests_fit_up_to_the_allocatable_beside_the_pods_on_the_node() {
    let node = node_running(&pod_requesting(
        json!({"cpu": "3", "memory": "3Gi", GPU: "1"}),
    ));

    for (requests, expected) in [
        (json!({"cpu": "1", "memory": "1Gi", GPU: "1"}), Ok(())),
        (json!({"cpu": "1001m"}), insufficient(ResourceName::Cpu)),
        (
            json!({"memory": "1025Mi"}),
            insufficient(ResourceName::Memory),
        ),
        (json!({GPU: "2"}), insufficient(ResourceName::Extended(GPU))),
        (
            json!({"x.io/y": "1"}),
            insufficient(ResourceName::Extended("x.io/y")),
        ),
    ] {
        let pod = pod_requesting(requests.clone());
        assert_eq!(filter(&pod, &node), expected, "{requests}");
    }
}

#[test]
fn a_request_for_no_gpu_fits_a_node_that_is_overcommitted_on_gpus() {
    let node = node_running(&pod_requesting(json!({GPU: "3"})));

    assert_eq!(filter(&pod_requesting(json!({GPU: "0"})), &node), Ok(()));
}

#[test]
fn a_node_at_its_pod_limit_takes_a_pod_once_another_is_removed() {
    let replica = pod(json!({}));
    let mut node = empty_node();

    for _ in 0..3 {
        node.add_pod(&replica);
    }
    assert_eq!(filter(&replica, &node), insufficient(ResourceName::Pods));

    node.remove_pod(&replica);
    assert_eq!(filter(&replica, &node), Ok(()));
}

#[test]
fn the_scarcest_resource_limits_the_replicas() {
    let node = node_running(&pod_requesting(json!({"cpu": "1"})));
    let max_replicas = |requests| {
        node.resources
            .max_replicas(&pod_requesting(requests).requests)
    };

    assert_eq!(max_replicas(json!({"cpu": "2"})), 1);
    assert_eq!(max_replicas(json!({GPU: "2"})), 1);
    assert_eq!(max_replicas(json!({"cpu": "1m"})), 2);
    assert_eq!(max_replicas(json!({"cpu": "4"})), 0);
}

#[test]
fn a_node_selector_must_match_the_labels() {
    let node = empty_node();
    let matching = pod(json!({"nodeSelector": {"zone": "a"}}));
    let other = pod(json!({"nodeSelector": {"zone": "b"}}));

    assert_eq!(filter(&matching, &node), Ok(()));
    assert_eq!(
        filter(&other, &node),
        Err(Unschedulable::NodeSelectorMismatch)
    );
}

#[test]
fn node_affinity_needs_every_requirement_of_one_term() {
    let node = empty_node();
    let mismatch = Err(Unschedulable::NodeAffinityMismatch);

    for (terms, expected) in [
        (
            json!([{"matchExpressions": [zone_in("b")]}, {"matchExpressions": [zone_in("a")]}]),
            Ok(()),
        ),
        (
            json!([{"matchExpressions": [zone_in("a"), zone_in("b")]}]),
            mismatch,
        ),
        (json!([{}]), mismatch),
    ] {
        let pod = pod_with_node_affinity(terms.clone());
        assert_eq!(filter(&pod, &node), expected, "{terms}");
    }
}

#[test]
fn a_daemon_pod_matches_only_its_own_node_until_the_pin_is_removed() {
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["n1"]});
    let pod = pod_with_node_affinity(json!([{"matchFields": [by_name]}]));
    let mut affinity = pod.constraints.node_affinity.clone();
    let labels = empty_node().labels;

    assert!(affinity.filter("n1", &labels).is_ok());
    assert!(affinity.filter("n2", &labels).is_err());

    affinity.remove_node_pin();
    assert!(affinity.filter("n2", &labels).is_ok());
}

#[test]
fn a_toleration_matches_by_key_effect_and_value() {
    let taint = json!({"key": "tier", "value": "5", "effect": "NoSchedule"});
    let node = node_with_spec(json!({"taints": [taint]}));
    let rejected = Err(Unschedulable::UntoleratedTaint(&node.taints[0]));

    for (toleration, expected) in [
        (json!({"operator": "Exists"}), Ok(())),
        (
            json!({"key": "tier", "value": "5", "effect": "NoSchedule"}),
            Ok(()),
        ),
        (
            json!({"key": "tier", "operator": "Gt", "value": "4"}),
            Ok(()),
        ),
        (
            json!({"key": "tier", "operator": "Lt", "value": "10"}),
            Ok(()),
        ),
        (
            json!({"key": "tier", "operator": "Gt", "value": "5"}),
            rejected,
        ),
        (json!({"key": "tier", "value": "6"}), rejected),
        (json!({"key": "other", "operator": "Exists"}), rejected),
        (
            json!({"operator": "Exists", "effect": "NoExecute"}),
            rejected,
        ),
    ] {
        let pod = pod(json!({"tolerations": [toleration]}));
        assert_eq!(filter(&pod, &node), expected, "{toleration}");
    }
}

#[test]
fn host_ports_conflict_by_number_and_protocol() {
    let spec = |port: Value| json!({"containers": [{"name": "main", "ports": [port]}]});
    let node = node_running(&pod(spec(json!({"containerPort": 1, "hostPort": 80}))));
    let mut on_host_network = spec(json!({"containerPort": 80}));
    on_host_network["hostNetwork"] = json!(true);
    let in_use = Err(Unschedulable::HostPortInUse);

    for (spec, expected) in [
        (
            spec(json!({"containerPort": 2, "hostPort": 80, "protocol": "TCP"})),
            in_use,
        ),
        (on_host_network, in_use),
        (
            spec(json!({"containerPort": 2, "hostPort": 80, "protocol": "UDP"})),
            Ok(()),
        ),
        (spec(json!({"containerPort": 80})), Ok(())),
    ] {
        assert_eq!(filter(&pod(spec.clone()), &node), expected, "{spec}");
    }
}

#[test]
fn anti_affinity_works_in_both_directions() {
    let web = labelled_pod("shop", "web", json!({}));
    let cache = labelled_pod(
        "shop",
        "cache",
        anti_affinity(term_against("web", HOSTNAME)),
    );

    assert_eq!(
        filter(&cache, &node_running(&web)),
        Err(Unschedulable::AntiAffinity)
    );
    assert_eq!(
        filter(&web, &node_running(&cache)),
        Err(Unschedulable::AntiAffinity)
    );
}

#[test]
fn anti_affinity_covers_its_own_namespace_unless_it_selects_others() {
    let node = node_running(&labelled_pod("blog", "web", json!({})));
    let conflict = Err(Unschedulable::AntiAffinity);

    for (field, value, expected) in [
        ("namespaces", json!([]), Ok(())),
        ("namespaces", json!(["blog"]), conflict),
        ("namespaceSelector", json!({}), conflict),
    ] {
        let mut term = term_against("web", HOSTNAME);
        term[field] = value;
        let pod = labelled_pod("shop", "cache", anti_affinity(term.clone()));
        assert_eq!(filter(&pod, &node), expected, "{term}");
    }
}

#[test]
fn anti_affinity_by_zone_is_reported_as_unsupported() {
    let by_host = pod(anti_affinity(term_against("web", HOSTNAME)));
    let by_zone = pod(anti_affinity(term_against("web", "zone")));

    assert_eq!(by_host.constraints.unsupported, []);
    assert_eq!(
        by_zone.constraints.unsupported,
        [UnsupportedConstraint::WideAntiAffinity]
    );
}

#[test]
fn the_score_counts_the_incoming_pod() {
    let small_and_empty = empty_node();
    let mut large_and_used = node_running(&pod_requesting(json!({"cpu": "4"})));
    large_and_used.resources.allocatable.cpu.0 = 16_000;
    let light = pod_requesting(json!({"cpu": "100m"}));
    let heavy = pod_requesting(json!({"cpu": "3"}));

    assert!(score(&light, &small_and_empty) > score(&light, &large_and_used));
    assert!(score(&heavy, &small_and_empty) < score(&heavy, &large_and_used));
}

#[test]
fn a_soft_taint_outweighs_allocation_but_does_not_filter() {
    let nearly_full = node_running(&pod_requesting(json!({"cpu": "3900m", "memory": "4000Mi"})));
    let mut tainted = empty_node();
    tainted
        .taints
        .push(api_taint(Taint::Busy, TaintKeys::Usual));
    let plain = pod(json!({}));
    let tolerant = pod(json!({"tolerations": [{"operator": "Exists"}]}));

    assert_eq!(filter(&plain, &tainted), Ok(()));
    assert!(score(&plain, &tainted) < score(&plain, &nearly_full));
    assert!(score(&tolerant, &tainted) > score(&tolerant, &nearly_full));
}
