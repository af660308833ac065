//! The `api` suite has a case for each obstacle, on both ways of admission.

use serde_json::{Value, json};

use super::*;
use plimsoll_core::{
    model::{Bytes, ForeignTaint, Millicores, Node, Pod, Qos, Resources},
    policy::protection::LabelRequirement,
};

fn offer(millis: u64, gib: u64) -> Resources {
    Resources {
        cpu: Millicores(millis),
        memory: Bytes(gib << 30),
    }
}

fn conversion() -> Conversion {
    let not_web = LabelRequirement {
        key: "tier".into(),
        values: vec!["web".into()],
        negated: true,
    };
    let namespaces = ["jobs".into(), "kube-system".into()].into();
    Conversion {
        pods: PodSelection {
            namespaces,
            labels: vec![not_web],
        },
        observe: false,
        nodes: BatchNodes::of(&[(&Node::default(), offer(4000, 8))], 1),
    }
}

fn worker() -> Value {
    let resources =
        json!({"requests": {"cpu": "1.5", "memory": "1Gi"}, "limits": {"memory": "2Gi"}});
    json!({
        "metadata": {"labels": {"tier": "batch"}},
        "spec": {
            "initContainers": [{"name": "init", "resources": {"limits": {"cpu": "2m"}}}],
            "containers": [{"name": "main", "resources": resources}],
        },
    })
}

fn admitted(conversion: &Conversion, namespace: &str, pod: &Value) -> api::Pod {
    let mut pod = serde_json::from_value(pod.clone()).unwrap();
    conversion.apply("a", namespace, &mut pod);
    pod
}

#[test]
fn a_converted_pod_is_best_effort_holds_what_it_asked_for_and_records_it() {
    let object = admitted(&conversion(), "jobs", &worker());

    let pod = Pod::from_api(&object).unwrap();
    assert_eq!(pod.qos, Qos::BestEffort);
    assert_eq!(pod.requests, Resources::default());
    let batch = pod.batch.unwrap();
    assert_eq!(batch.requests, offer(1500, 1));
    assert!(!batch.cpu_is_in_cores);

    let original: Value = object.annotations()[names::ORIGINAL_RESOURCES]
        .parse()
        .unwrap();
    assert_eq!(
        original["main"],
        worker()["spec"]["containers"][0]["resources"]
    );
    assert_eq!(admitted(&conversion(), "jobs", &json!(object)), object);
}

#[test]
fn observing_only_annotates() {
    let pod = admitted(
        &Conversion {
            observe: true,
            ..conversion()
        },
        "jobs",
        &worker(),
    );
    assert_eq!(
        Vec::from_iter(pod.annotations().keys()),
        [names::WOULD_CONVERT]
    );
    assert_eq!(json!(pod.spec), worker()["spec"]);
}

#[test]
fn a_pod_that_is_not_selected_is_unchanged() {
    let owners = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"}]);
    for (namespace, section, field, value) in [
        ("web", "metadata", "name", json!("a")),
        ("kube-system", "metadata", "name", json!("a")),
        ("jobs", "metadata", "labels", json!({"tier": "web"})),
        ("jobs", "metadata", "ownerReferences", owners),
        (
            "jobs",
            "spec",
            "priorityClassName",
            json!("system-cluster-critical"),
        ),
    ] {
        let mut pod = worker();
        pod[section][field] = value;
        let expected: api::Pod = serde_json::from_value(pod.clone()).unwrap();
        assert_eq!(
            admitted(&conversion(), namespace, &pod),
            expected,
            "{namespace} {field}"
        );
    }
}

#[test]
fn a_status_from_before_the_nodes_were_described_converts_nothing() {
    let stored = json!({"namespaces": ["jobs"], "labels": [], "observe": false});
    let pod = admitted(&serde_json::from_value(stored).unwrap(), "jobs", &worker());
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
        (&node("cpu-heavy"), offer(9000, 1)),
        (&node("balanced"), offer(4200, 9)),
        (&tainted, offer(64_000, 256)),
    ];

    let summary = BatchNodes::of(&offers, 3).unwrap();
    let expected = BatchNodes {
        labels: ["pool=a".into()].into(),
        taints: Vec::new(),
        cpu_millis: Millicores(4096),
        memory_bytes: Bytes(8 << 30),
        whole_cluster: false,
    };
    assert_eq!(summary, expected);
    assert!(BatchNodes::of(&offers, 2).unwrap().whole_cluster);
}
