//! Tests of which of a cluster's nodes are counted and kept.

use fastrand::Rng;
use jiff::Timestamp;
use plimsoll_core::model::Node;
use plimsoll_policy::{PolicySet, PolicySettings, Target, files};
use serde_json::{Value, from_value, json};

use super::{
    assert_warns, assess, assess_pool,
    test_cluster::{TestCluster, request},
};
use crate::assess::PoolAssessment;

const STEPS: usize = 4;
const GPU: &str = "nvidia.com/gpu";
const ZONE: &str = "topology.kubernetes.io/zone";

fn assess_idle(change: impl FnOnce(&mut TestCluster)) -> PoolAssessment {
    let mut cluster = TestCluster::idle(STEPS);
    change(&mut cluster);
    assess_pool(cluster.into_pool())
}

fn taint(node: &mut Value, key: &str) {
    node["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}]);
}

#[test]
fn idle_pods_with_no_constraints_fit_two_nodes() {
    let result = assess_idle(|_| {});

    assert_eq!((result.nodes_now, result.nodes_needed), (6, 2));
}

#[test]
fn daemon_sets_count_against_each_nodes_pod_limit() {
    let result = assess_idle(|cluster| {
        for index in 0..12 * 6 {
            let pod = cluster.add_pod(
                "DaemonSet",
                &format!("d{}", index / 6),
                &format!("n{}", index % 6),
            );
            request(pod, "cpu", "0");
        }
    });

    assert_eq!(result.nodes_needed, 3);
    assert_eq!(result.bottleneck.unwrap(), "the pod limit");
}

#[test]
fn exclusive_cores_are_not_amplified() {
    let result = assess_idle(|cluster| cluster.static_cpu_manager = true);

    assert_eq!(result.nodes_needed, 3);
}

#[test]
fn the_nodes_with_the_devices_that_pods_need_are_kept() {
    let result = assess_idle(|cluster| {
        for node in ["x0", "x1", "x2", "x3"] {
            cluster.add_node(node)["status"]["capacity"][GPU] = "4".into();
        }
        for index in 0..6 {
            request(
                cluster.add_pod("StatefulSet", "train", &format!("x{}", index / 2)),
                GPU,
                "2",
            );
        }
    });

    // Twelve GPUs take three nodes, which with their reserve cannot also hold all the other pods.
    assert_eq!(result.nodes_now, 10);
    assert!((3..=4).contains(&result.nodes_needed));
}

#[test]
fn a_resource_that_no_node_lists_is_named_and_not_judged() {
    let result = assess_idle(|cluster| request(&mut cluster.pods[0], GPU, "1"));

    assert_eq!(result.nodes_needed, 2);
    assert_warns(&result, "requests nvidia.com/gpu, which no node lists");
}

#[test]
fn pods_with_anti_affinity_need_a_node_each() {
    let result = assess_idle(|cluster| {
        for index in 0..4 {
            let pod = cluster.add_pod("StatefulSet", "db", &format!("n{index}"));
            pod["spec"]["affinity"] = json!({"podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [{
                    "topologyKey": "kubernetes.io/hostname",
                    "labelSelector": {"matchLabels": {"app": "db"}},
                }],
            }});
        }
    });

    assert_eq!(result.nodes_needed, 4);
}

#[test]
fn a_node_that_one_pod_selects_is_kept_whatever_its_name_and_place() {
    for (seed, name) in [(0, "a"), (1, "z")] {
        let result = assess_idle(|cluster| {
            cluster.add_node(name)["metadata"]["labels"]["disk"] = "ssd".into();
            cluster.add_pod("StatefulSet", "db", name)["spec"]["nodeSelector"] =
                json!({"disk": "ssd"});
            Rng::with_seed(seed).shuffle(&mut cluster.nodes);
        });

        assert_eq!((result.nodes_now, result.nodes_needed), (7, 2), "{name}");
    }
}

#[test]
fn a_pod_that_no_node_would_take_is_named_and_leaves_the_saving() {
    let result =
        assess_idle(|cluster| cluster.pods[0]["spec"]["nodeSelector"] = json!({"gone": "label"}));

    assert_eq!(result.nodes_needed, 2);
    assert_warns(
        &result,
        "a/StatefulSet/s0: could run on none of today's nodes",
    );
}

#[test]
fn a_tainted_node_is_kept_for_its_own_pods_and_left_out_if_it_has_none() {
    let result = assess_idle(|cluster| {
        taint(cluster.add_node("dedicated"), "team");
        taint(cluster.add_node("unused"), "nobody");

        let pod = cluster.add_pod("StatefulSet", "own", "dedicated");
        pod["spec"]["tolerations"] = json!([{"key": "team", "operator": "Exists"}]);
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "dedicated"});
    });

    assert_eq!((result.nodes_now, result.nodes_needed), (7, 3));
    assert_warns(&result, "unused: is left out");
}

#[test]
fn a_tainted_control_plane_is_no_part_of_the_pool() {
    for role in ["control-plane", "master", "controlplane", "etcd"] {
        let result = assess_idle(|cluster| {
            taint(
                cluster.add_node("a-master"),
                &format!("node-role.kubernetes.io/{role}"),
            );
            cluster.add_pod("StatefulSet", "etcd", "a-master")["spec"]["tolerations"] =
                json!([{"operator": "Exists"}]);
        });

        assert_eq!((result.nodes_now, result.nodes_needed), (6, 2), "{role}");
    }
}

#[test]
fn nodes_that_cannot_be_removed_and_the_last_of_each_zone_stay() {
    let control_planes = assess_idle(|cluster| {
        for node in &mut cluster.nodes[2..5] {
            node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
        }
    });
    let zones = assess_idle(|cluster| {
        for (index, node) in cluster.nodes.iter_mut().enumerate() {
            node["metadata"]["labels"][ZONE] = index.min(3).to_string().into();
        }
    });

    assert_eq!(control_planes.nodes_needed, 3);
    assert_eq!(zones.nodes_needed, 4);
}

#[test]
fn a_node_that_takes_no_pods_is_no_saving_but_its_pods_count() {
    let changes: [fn(&mut Value); 4] = [
        |node| node["spec"]["unschedulable"] = true.into(),
        |node| node["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]),
        |node| taint(node, "ToBeDeletedByClusterAutoscaler"),
        |node| taint(node, "karpenter.sh/disrupted"),
    ];

    for change in changes {
        let result = assess_idle(|cluster| change(&mut cluster.nodes[0]));

        assert_eq!(result.nodes_now, 5);
        assert_eq!(result.requests.cpu.0, 24_000);
        assert_warns(&result, "n0: is cordoned, not ready or being removed");
    }
}

#[test]
fn x86_nodes_count_as_having_hardware_threads_unless_their_type_has_none() {
    for (instance_type, expected) in [
        ("m6i.2xlarge", 1.25),
        ("m7a.2xlarge", 2.0),
        ("t2d-standard-8", 2.0),
    ] {
        let result = assess_idle(|cluster| {
            cluster.label_all_nodes("kubernetes.io/arch", "amd64");
            cluster.label_all_nodes("node.kubernetes.io/instance-type", instance_type);
        });

        assert_eq!(result.smt_yield, expected, "{instance_type}");
    }
}

#[test]
fn each_policy_selects_its_own_pools_nodes_and_no_others() {
    let mut cluster = TestCluster::idle(STEPS);
    let labels = [
        ("n0", "eks.amazonaws.com/nodegroup", "Web_1", Some("web-1")),
        (
            "n1",
            "eks.amazonaws.com/nodegroup",
            "web.1",
            Some("web-1.2"),
        ),
        ("n2", "some", "label", Some("default")),
        ("n3", "kubernetes.io/os", "windows", None),
        ("n4", "node-role.kubernetes.io/master", "", None),
    ];
    for (node, (_, key, value, _)) in cluster.nodes.iter_mut().zip(labels) {
        node["metadata"]["labels"][key] = value.into();
    }
    taint(&mut cluster.nodes[4], "node-role.kubernetes.io/master");
    let nodes = cluster.nodes.clone();

    let assessment = assess(cluster.into_pools());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &assessment.policies).unwrap();
    let mut policies = PolicySet::new(PolicySettings::default());
    policies.load(&files::read(&[file.path().into()]).unwrap());

    for (object, (name, _, _, expected)) in nodes.into_iter().zip(labels) {
        let node = Node::from_api(&from_value(object).unwrap()).unwrap();
        let policy = policies
            .resolve(&Target::of(&node), Timestamp::UNIX_EPOCH)
            .policy;

        let source = policy.amplification.map(|rule| rule.source.to_string());
        assert_eq!(
            source,
            expected.map(|name| format!("OvercommitPolicy {name}")),
            "{name}"
        );
    }
}
