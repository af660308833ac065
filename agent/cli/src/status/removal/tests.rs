//! Tests of the advice on which nodes of a fixed pool can go.

use plimsoll_core::model::{Millicores, Node, PerResource, Survive};
use serde_json::{Value, json};

use super::*;

/// A node of 4 real cores that is amplified to 8.
struct TestNode {
    api_node: api::Node,
    row: NodeRow,
    pods: Vec<api::Pod>,
}

/// A pod of a ReplicaSet, with `extra` merged into its spec.
fn pod(name: &str, cores: u64, extra: &Value) -> api::Pod {
    let mut spec = json!({"containers": [{
        "name": "main",
        "resources": {"requests": {"cpu": cores.to_string()}},
    }]});
    for (key, value) in extra.as_object().unwrap() {
        spec[key] = value.clone();
    }

    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "u", "controller": true});
    let metadata = json!({"name": name, "namespace": "shop", "ownerReferences": [owner]});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn node(name: &str, zone: &str, peak_millicores: u64, pods: Vec<api::Pod>) -> TestNode {
    let size = json!({"cpu": "8", "memory": "16Gi", "pods": "110"});
    let api_node: api::Node = serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {names::ZONE: zone},
            "annotations": {"katalyst.kubewharf.io/original_allocatable_cpu": "4"},
        },
        "status": {"allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .unwrap();

    let mut row = NodeRow::new(Node::from_api(&api_node).unwrap(), "web".into(), None);
    row.peak = Some(Resources {
        cpu: Millicores(peak_millicores),
        ..Resources::default()
    });
    TestNode {
        api_node,
        row,
        pods,
    }
}

/// Three nodes in one zone, each with one pod of 3 cores and this peak.
fn three_nodes(peak_millicores: u64) -> Vec<TestNode> {
    let with_one_pod = |name| node(name, "a", peak_millicores, vec![pod(name, 3, &json!({}))]);
    ["one", "two", "three"].map(with_one_pod).into()
}

/// Cordons a node and takes its pods away. Its agent still reports the peak that it had.
fn drain_node(node: &mut TestNode) {
    let cordon = json!({"key": CORDON_TAINT, "effect": "NoSchedule"});
    let resize = json!({"key": Taint::Load.key(), "effect": "NoSchedule"});
    let spec = json!({"unschedulable": true, "taints": [cordon, resize]});

    node.api_node.spec = serde_json::from_value(spec).unwrap();
    node.row.unschedulable = true;
    node.pods.clear();
}

/// A pod with no node, whose condition `PodScheduled` has this reason.
fn unbound_pod(reason: &str, extra: &Value) -> api::Pod {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": reason});
    api::Pod {
        status: serde_json::from_value(json!({"conditions": [condition]})).unwrap(),
        ..pod("waiting", 3, extra)
    }
}

fn advice_for(nodes: &[TestNode], survive: Survive) -> RemovalAdvice {
    advice_with_unbound(nodes, survive, &[])
}

fn advice_with_unbound(
    nodes: &[TestNode],
    survive: Survive,
    unbound: &[api::Pod],
) -> RemovalAdvice {
    let rule = Amplification {
        static_ratio: PerResource {
            cpu: Ratio(2.0),
            memory: Ratio::ONE,
        },
        target_load: PerResource::from_fn(|_| Some(Share(0.7))),
        survive,
        ..Amplification::default()
    };
    let rows: Vec<_> = nodes.iter().map(|node| &node.row).collect();
    let examined = nodes
        .iter()
        .map(|node| ExaminedNode::new(&node.row, &node.api_node, &node.pods));
    let pending: Vec<_> = unbound.iter().filter_map(PendingPod::from_api).collect();
    advise(&rule, &rows, examined.collect(), &pending)
}

fn assert_stops_for(advice: &RemovalAdvice, reason: &str) {
    let why = advice.why_no_more.as_deref().unwrap();
    assert!(why.contains(reason), "{why}");
}

#[test]
fn no_node_goes_while_one_is_paused() {
    let mut nodes = three_nodes(100);
    nodes[2].row.paused = true;

    let advice = advice_for(&nodes, Survive::None);

    assert!(advice.nodes.is_empty());
    assert_stops_for(&advice, "three is paused");
}

#[test]
fn nodes_go_while_their_pods_and_those_moved_onto_them_fit_the_others() {
    let advice = advice_for(&three_nodes(100), Survive::None);

    assert_eq!(advice.nodes, ["one"]);
    assert_stops_for(&advice, "fits on no other node");
}

#[test]
fn no_node_goes_if_the_others_would_pass_the_target_or_lose_their_reserve() {
    let too_busy = advice_for(&three_nodes(2000), Survive::None);
    assert!(too_busy.nodes.is_empty());
    assert_stops_for(
        &too_busy,
        "peak at 75% of their cpu, over the target of 70%",
    );

    assert_eq!(advice_for(&three_nodes(1600), Survive::None).nodes, ["one"]);
    let with_reserve = advice_for(&three_nodes(1600), Survive::Node);
    assert!(with_reserve.nodes.is_empty());
    assert_stops_for(&with_reserve, "over the target of 47%");
}

#[test]
fn a_pod_that_may_not_move_keeps_its_node_and_another_goes() {
    let scratch = json!({"volumes": [{"name": "v", "emptyDir": {}}]});
    let claim = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]});
    let elsewhere = json!({"nodeSelector": {"gpu": "yes"}});

    for (extra, reason) in [
        (scratch, "emptyDir"),
        (claim, "volume"),
        (elsewhere, "fits on no other node"),
    ] {
        let mut nodes = three_nodes(100);
        nodes[0].pods = vec![pod("stuck", 3, &extra)];

        let advice = advice_for(&nodes, Survive::None);

        assert_eq!(advice.nodes, ["two"]);
        assert_stops_for(&advice, "one stays, since its pod shop/stuck");
        assert_stops_for(&advice, reason);
    }
}

#[test]
fn the_command_that_deletes_a_node_is_given_only_once_it_is_drained() {
    let mut nodes = three_nodes(100);
    let before = advice_for(&nodes, Survive::None).sentences("").join(" ");
    drain_node(&mut nodes[0]);
    let after = advice_for(&nodes, Survive::None).sentences("").join(" ");

    assert!(before.contains("`kubectl drain one "), "{before}");
    assert!(!before.contains("kubectl delete"), "{before}");
    let only_delete = "one is drained, so run `kubectl delete node one`";
    assert!(after.contains(only_delete), "{after}");
}

#[test]
fn a_drained_nodes_peak_is_not_added_to_that_of_the_nodes_that_took_its_pods() {
    let mut nodes = three_nodes(2000);
    drain_node(&mut nodes[0]);

    assert_eq!(advice_for(&nodes, Survive::None).nodes, ["one"]);
}

#[test]
fn a_high_peak_just_after_a_drain_is_called_an_estimate_and_has_a_next_step() {
    let mut nodes = three_nodes(3200);
    drain_node(&mut nodes[0]);

    let advice = advice_for(&nodes, Survive::None);

    assert!(advice.nodes.is_empty());
    assert_stops_for(
        &advice,
        "one is drained, but the other nodes would peak at 80%",
    );
    assert_stops_for(
        &advice,
        "estimate while the moved pods are under 5 minutes old",
    );
    assert_stops_for(&advice, "`kubectl uncordon one`");
}

#[test]
fn a_drained_node_stays_for_a_pending_pod_only_if_the_pod_would_run_there() {
    let mut nodes = three_nodes(100);
    drain_node(&mut nodes[0]);
    let advice_with = |pod| advice_with_unbound(&nodes, Survive::None, &[pod]);

    let needed = advice_with(unbound_pod("Unschedulable", &json!({})));
    assert!(!needed.nodes.contains(&"one".into()), "{needed:?}");
    assert_stops_for(&needed, "one stays, since the pod shop/waiting is pending");

    let needs_gpu = unbound_pod("Unschedulable", &json!({"nodeSelector": {"gpu": "yes"}}));
    assert_eq!(advice_with(needs_gpu).nodes[0], "one");
    let is_gated = unbound_pod("SchedulingGated", &json!({}));
    assert_eq!(advice_with(is_gated).nodes[0], "one");
}

#[test]
fn each_zone_keeps_a_node() {
    let nodes = [
        node("one", "a", 0, Vec::new()),
        node("two", "b", 0, Vec::new()),
        node("three", "b", 0, Vec::new()),
    ];

    let advice = advice_for(&nodes, Survive::None);

    assert_eq!(advice.nodes, ["two"]);
    assert_stops_for(&advice, "last node in its zone");
}
