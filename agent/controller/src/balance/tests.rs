use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    namespace::NamespacePods,
    placement::{Mover, Verdict, declared_features},
};
use plimsoll_core::model::Node;

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// Judges a pod with one volume for a node with one pod, after `changes` to any of those.
/// The pod has a fellow replica on a third node, in the target's zone.
fn judge(changes: &[(&str, Value)]) -> Verdict {
    let pod = |name: &str| {
        json!({
            "metadata": {"name": name, "uid": name, "namespace": "team", "labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })
    };
    let mut all = json!({
        "pod": pod("web"), "there": pod("other"), "here": pod("neighbour"),
        "volume": {"spec": {"csi": {"driver": "disk", "volumeHandle": "1"}}},
        "drivers": {"spec": {"drivers": [{"name": "disk", "nodeID": "1"}]}},
        "node": {
            "metadata": {"name": "cool", "labels": {"zone": "a", "topology.kubernetes.io/zone": "a"}},
            "status": {
                "allocatable": {"cpu": "4", "memory": "4Gi", "pods": "2"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        },
    });
    all["replica"] = pod("replica");
    all["replica"]["spec"]["nodeName"] = json!("third");
    all["third"] = json!({"zone": "a"});
    all["own"] = json!({});
    let owner = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "1", "controller": true}]);
    for name in ["pod", "replica"] {
        all[name]["metadata"]["ownerReferences"] = owner.clone();
    }
    for (path, value) in changes {
        *path
            .split(' ')
            .fold(&mut all, |at, part| match part.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[part],
            }) = value.clone();
    }
    let (pod, node): (api::Pod, api::Node) = (parse(&all["pod"]), parse(&all["node"]));
    let own_node: api::Node = parse(&all["own"]);
    let mover = Mover {
        pod: &pod,
        spec: pod.spec.as_ref().unwrap(),
        volumes: vec![parse(&all["volume"])],
        features: declared_features(&own_node),
    };
    let mut namespace = NamespacePods::default();
    for name in ["pod", "replica", "here"] {
        namespace.add(&parse(&all[name]));
    }
    let third = Node {
        labels: parse(&all["third"]),
        ..Node::default()
    };

    mover.can_be_judged(&[pod.clone(), parse(&all["here"])])?;
    namespace.can_spare(&pod)?;
    mover.suits(&node)?;
    namespace.allow(&pod, &node, &[("third".into(), third)].into())?;
    mover.fits(
        &node,
        &[parse(&all["there"])],
        Some(&parse::<CSINode>(&all["drivers"])),
    )
}

#[test]
fn a_node_admits_a_pod_only_if_every_constraint_is_known_to_hold() {
    let zone = |zone| json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]});
    let apart =
        |app, key| json!([{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]);
    let [affinity, together, own_anti, their_anti, third_anti] = [
        ("pod", "node"),
        ("pod", "pod"),
        ("pod", "podAnti"),
        ("there", "podAnti"),
        ("replica", "podAnti"),
    ]
    .map(|(who, what)| {
        format!("{who} spec affinity {what}Affinity requiredDuringSchedulingIgnoredDuringExecution")
    });
    let (host, port) = (
        "kubernetes.io/hostname",
        json!([{"containerPort": 1, "hostPort": 80}]),
    );
    let taint = |effect| {
        (
            "node spec taints",
            json!([{"key": "gpu", "value": "1", "effect": effect}]),
        )
    };
    let toleration = |value| {
        (
            "pod spec tolerations",
            json!([{"key": "gpu", "value": value}]),
        )
    };
    let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let gpu = (
        "pod spec containers 0 resources requests example.com/gpu",
        json!("1"),
    );
    let zones = |zones| {
        (
            "volume metadata labels topology.kubernetes.io/zone",
            json!(zones),
        )
    };
    let spread = |when| json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": when}]);
    let feature = |path| (path, json!(["RestartAllContainersOnContainerExits"]));
    let dra = json!({"requestMappings": [], "resourceClaimName": "web-gpu"});
    let cases: Vec<(Vec<(&str, Value)>, &str)> = vec![
        (vec![], ""),
        (
            vec![
                ("pod spec nodeSelector zone", json!("a")),
                (&affinity, zone("a")),
            ],
            "",
        ),
        (
            vec![taint("NoSchedule"), toleration("1"), zones("b__a")],
            "",
        ),
        (
            vec![
                (&own_anti, apart("web", host)),
                ("pod spec volumes", claim.clone()),
            ],
            "",
        ),
        (
            vec![
                gpu.clone(),
                ("node status allocatable example.com/gpu", json!("1")),
            ],
            "",
        ),
        (
            vec![(
                "pod spec topologySpreadConstraints",
                spread("ScheduleAnyway"),
            )],
            "",
        ),
        (
            vec![
                ("there status phase", json!("Failed")),
                ("node status allocatable pods", json!("1")),
            ],
            "",
        ),
        (
            vec![("pod spec nodeSelector zone", json!("b"))],
            "node selector",
        ),
        (vec![(&affinity, zone("b"))], "node affinity"),
        (
            vec![(&affinity, json!({"nodeSelectorTerms": [{}]}))],
            "node affinity",
        ),
        (vec![taint("NoSchedule"), toleration("2")], "has a taint"),
        (vec![taint("PreferNoSchedule")], "has a taint"),
        (vec![("node spec unschedulable", json!(true))], "cordoned"),
        (
            vec![("node status conditions 0 status", json!("Unknown"))],
            "is not ready, or",
        ),
        (
            vec![("node status allocatable cpu", json!("3999m"))],
            "no room",
        ),
        (
            vec![("node status allocatable pods", json!("1"))],
            "pod limit",
        ),
        (vec![gpu], "lacks a resource"),
        (
            vec![
                ("pod spec containers 0 ports", port.clone()),
                ("there spec containers 0 ports", port),
            ],
            "host port",
        ),
        (
            vec![(&own_anti, apart("other", host))],
            "anti-affinity keeps",
        ),
        (
            vec![(&their_anti, apart("web", "zone"))],
            "anti-affinity keeps",
        ),
        (
            vec![("volume spec nodeAffinity required", zone("b"))],
            "cannot reach",
        ),
        (vec![zones("b")], "cannot reach"),
        (
            vec![("drivers spec drivers 0 name", json!("tape"))],
            "cannot attach",
        ),
        (
            vec![
                ("drivers spec drivers 0 allocatable count", json!(1)),
                ("there spec volumes", claim.clone()),
            ],
            "cannot attach",
        ),
        (
            vec![(&together, apart("other", host))],
            "pod affinity cannot",
        ),
        (vec![(&own_anti, apart("web", "zone"))], "beyond one node"),
        (
            vec![(
                "pod spec topologySpreadConstraints",
                spread("DoNotSchedule"),
            )],
            "topology spread",
        ),
        (
            vec![("pod spec schedulerName", json!("volcano"))],
            "another scheduler",
        ),
        (
            vec![("pod spec tolerations", json!([{"operator": "Exists"}]))],
            "might come back",
        ),
        (
            vec![("pod spec resourceClaims", json!([{"name": "gpu"}]))],
            "resource claims",
        ),
        (
            vec![(
                "pod spec volumes",
                json!([{"name": "a", "hostPath": {"path": "/a"}}]),
            )],
            "bound to its node",
        ),
        (
            vec![("volume spec", json!({"hostPath": {"path": "/a"}}))],
            "bound to its node",
        ),
        (
            vec![
                ("pod spec volumes", claim.clone()),
                ("here spec volumes", claim),
            ],
            "shares a volume",
        ),
        (
            vec![(
                "pod metadata managedFields",
                json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]),
            )],
            "names its node",
        ),
        (
            vec![("pod status conditions 0 status", json!("False"))],
            "it is not ready",
        ),
        (
            vec![("replica status conditions 0 status", json!("False"))],
            "only ready pod",
        ),
        (
            vec![(
                "replica metadata deletionTimestamp",
                json!("2026-01-01T00:00:00Z"),
            )],
            "only ready pod",
        ),
        (
            vec![("replica metadata ownerReferences 0 name", json!("other"))],
            "only ready pod",
        ),
        (
            vec![(&third_anti, apart("web", "zone"))],
            "has the same zone as third",
        ),
        (
            vec![
                (&third_anti, apart("web", "zone")),
                ("third zone", json!("b")),
            ],
            "",
        ),
        (vec![(&third_anti, apart("other", "zone"))], ""),
        (vec![(&third_anti, apart("web", "rack"))], ""),
        (
            vec![feature("own status declaredFeatures")],
            "lacks a feature",
        ),
        (
            vec![
                feature("own status declaredFeatures"),
                feature("node status declaredFeatures"),
            ],
            "",
        ),
        (
            vec![("pod status extendedResourceClaimStatus", dra)],
            "DRA provides",
        ),
        (
            vec![(
                "pod spec schedulerName",
                json!("gke.io/optimize-utilization-scheduler"),
            )],
            "",
        ),
    ];
    for (changes, expected) in cases {
        let against = judge(&changes).err().unwrap_or_default();
        assert!(
            against.contains(expected) && against.is_empty() == expected.is_empty(),
            "{changes:?}: {against}"
        );
    }
}
