//! Tests of batch conversion.
//!
//! The obstacles are tested in the `api` suite, which has a case for each of them, both with the
//! webhook and with the admission policy.

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::{
    model::{Bytes, ForeignTaint, Millicores, Node, Pod, Qos, Resources, names},
    policy::protection::{LabelRequirement, PodSelection},
};
use serde_json::{Value, json};

use super::{BatchNodes, Conversion};

fn resources(millicores: u64, gibibytes: u64) -> Resources {
    Resources {
        cpu: Millicores(millicores),
        memory: Bytes(gibibytes << 30),
    }
}

/// Returns a conversion of the pods in `jobs` and `kube-system` that are not labelled `tier=web`.
fn conversion() -> Conversion {
    let not_web = LabelRequirement {
        key: "tier".into(),
        values: vec!["web".into()],
        negated: true,
    };

    Conversion {
        pods: PodSelection {
            namespaces: ["jobs".into(), "kube-system".into()].into(),
            labels: vec![not_web],
        },
        observe: false,
        nodes: BatchNodes::of(&[(&Node::default(), resources(4000, 8))], 1),
    }
}

/// Returns a pod that [`conversion`] selects, and that fits its node.
fn worker() -> Value {
    json!({
        "metadata": {"labels": {"tier": "batch"}},
        "spec": {
            "initContainers": [{"name": "init", "resources": {"limits": {"cpu": "2m"}}}],
            "containers": [{
                "name": "main",
                "resources": {
                    "requests": {"cpu": "1.5", "memory": "1Gi"},
                    "limits": {"memory": "2Gi"},
                },
            }],
        },
    })
}

/// Returns the pod as it comes out of admission.
fn admit(conversion: &Conversion, namespace: &str, pod: &Value) -> api::Pod {
    let mut pod = serde_json::from_value(pod.clone()).unwrap();
    conversion.apply("a", namespace, &mut pod);
    pod
}

#[test]
fn a_converted_pod_is_best_effort_and_requests_the_same_amounts_as_batch_resources() {
    let admitted = admit(&conversion(), "jobs", &worker());

    let pod = Pod::from_api(&admitted).unwrap();
    assert_eq!(pod.qos, Qos::BestEffort);
    assert_eq!(pod.requests, Resources::default());

    let batch = pod.batch.unwrap();
    assert_eq!(batch.requests, resources(1500, 1));
    assert!(!batch.cpu_is_in_cores);
}

#[test]
fn a_converted_pod_records_its_original_resources() {
    let admitted = admit(&conversion(), "jobs", &worker());

    let annotation = &admitted.annotations()[names::ORIGINAL_RESOURCES];
    let originals: Value = annotation.parse().unwrap();
    assert_eq!(
        originals["main"],
        worker()["spec"]["containers"][0]["resources"]
    );
}

#[test]
fn a_converted_pod_is_not_converted_again() {
    let admitted_once = admit(&conversion(), "jobs", &worker());

    let admitted_twice = admit(&conversion(), "jobs", &json!(admitted_once));

    assert_eq!(admitted_twice, admitted_once);
}

#[test]
fn an_observing_policy_only_annotates_the_pod() {
    let observing = Conversion {
        observe: true,
        ..conversion()
    };

    let pod = admit(&observing, "jobs", &worker());

    let annotation_keys: Vec<_> = pod.annotations().keys().collect();
    assert_eq!(annotation_keys, [names::WOULD_CONVERT]);
    assert_eq!(json!(pod.spec), worker()["spec"]);
}

#[test]
fn a_pod_that_is_not_selected_is_unchanged() {
    let owners = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"}]);
    let critical = json!("system-cluster-critical");
    let cases = [
        ("web", "metadata", "name", json!("a")),
        ("kube-system", "metadata", "name", json!("a")),
        ("jobs", "metadata", "labels", json!({"tier": "web"})),
        ("jobs", "metadata", "ownerReferences", owners),
        ("jobs", "spec", "priorityClassName", critical),
    ];

    for (namespace, section, field, value) in cases {
        let mut pod = worker();
        pod[section][field] = value;

        let admitted = admit(&conversion(), namespace, &pod);

        let unchanged: api::Pod = serde_json::from_value(pod).unwrap();
        assert_eq!(admitted, unchanged, "{namespace} {field}");
    }
}

#[test]
fn a_stored_status_without_a_summary_of_the_nodes_converts_nothing() {
    let stored = json!({"namespaces": ["jobs"], "labels": [], "observe": false});
    let conversion = serde_json::from_value(stored).unwrap();

    let pod = admit(&conversion, "jobs", &worker());

    assert_eq!(json!(pod.spec), worker()["spec"]);
}

#[test]
fn the_summary_of_the_nodes_is_true_of_one_real_node() {
    let node = |name: &str| Node {
        labels: [("pool".into(), "a".into()), ("name".into(), name.into())].into(),
        ..Node::default()
    };
    let taint = ForeignTaint {
        key: "gpu".into(),
        value: String::new(),
        effect: "NoSchedule".into(),
    };
    let tainted = Node {
        foreign_taints: vec![taint],
        ..node("tainted")
    };
    let offers = [
        (&node("cpu-heavy"), resources(9000, 1)),
        (&node("balanced"), resources(4200, 9)),
        (&tainted, resources(64_000, 256)),
    ];

    let among_three_untainted = BatchNodes::of(&offers, 3).unwrap();
    let among_two_untainted = BatchNodes::of(&offers, 2).unwrap();

    // The amounts are those of the node "balanced", rounded down.
    let expected = BatchNodes {
        labels: ["pool=a".into()].into(),
        taints: Vec::new(),
        cpu_millis: Millicores(4096),
        memory_bytes: Bytes(8 << 30),
        whole_cluster: false,
    };
    assert_eq!(among_three_untainted, expected);
    assert!(among_two_untainted.whole_cluster);
}
