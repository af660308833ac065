//! Tests of the checks that decide whether a pod may move to a target node.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{namespace::NamespacePods, placement::MoveCandidate};
use plimsoll_core::model::{Node, names::HOSTNAME};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The objects around one move, as JSON. The move is allowed until a test changes one of them.
///
/// | key | object |
/// | --- | --- |
/// | `pod`, `volume` | The pod `web`, which is to move, and its CSI volume. |
/// | `source`, `neighbour` | Its own Node, and another pod there. |
/// | `target`, `csi_node`, `resident` | The target Node, its drivers, and the pod `other` on it. |
/// | `replica`, `third_labels` | Another replica, and the labels of its node in the target's zone.
/// |
struct MoveScenario(Value);

fn scenario() -> MoveScenario {
    let target = json!({
        "metadata": {"name": "cool", "labels": {"zone": "a", "topology.kubernetes.io/zone": "a"}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "4Gi", "pods": "2"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    let owners = json!([{
        "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "1",
        "controller": true,
    }]);
    let objects = json!({
        "pod": ready_pod("web"),
        "volume": {"spec": {"csi": {"driver": "disk", "volumeHandle": "1"}}},
        "source": {},
        "neighbour": ready_pod("neighbour"),
        "target": target,
        "csi_node": {"spec": {"drivers": [{"name": "disk", "nodeID": "1"}]}},
        "resident": ready_pod("other"),
        "replica": ready_pod("replica"),
        "third_labels": {"zone": "a"},
    });

    MoveScenario(objects)
        .set("pod metadata ownerReferences", owners.clone())
        .set("replica metadata ownerReferences", owners)
        .set("replica spec nodeName", "third")
}

fn ready_pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "uid": name, "namespace": "team", "labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

impl MoveScenario {
    /// Sets the value at a path of keys and indexes, which are separated by spaces.
    fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        let mut field = &mut self.0;
        for step in path.split(' ') {
            field = match step.parse::<usize>() {
                Ok(index) => &mut field[index],
                Err(_) => &mut field[step],
            };
        }
        *field = value.into();
        self
    }

    fn with_node_affinity(self, selector: Value) -> Self {
        self.set(
            &format!("pod spec affinity nodeAffinity {REQUIRED}"),
            selector,
        )
    }

    /// Gives the pod under `owner` anti-affinity against the pods with the label `app`.
    fn with_anti_affinity(self, owner: &str, app: &str, topology_key: &str) -> Self {
        let path = format!("{owner} spec affinity podAntiAffinity {REQUIRED}");
        self.set(&path, pod_affinity_terms(app, topology_key))
    }

    fn with_target_taint(self, effect: &str) -> Self {
        self.set(
            "target spec taints",
            json!([{"key": "gpu", "value": "1", "effect": effect}]),
        )
    }

    fn with_toleration_of(self, value: &str) -> Self {
        self.set(
            "pod spec tolerations",
            json!([{"key": "gpu", "value": value}]),
        )
    }

    /// Gives the pod under `owner` the claim `data`.
    fn with_claim(self, owner: &str) -> Self {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        self.set(&format!("{owner} spec volumes"), volumes)
    }

    fn with_volume_zones(self, zones: &str) -> Self {
        self.set("volume metadata labels topology.kubernetes.io/zone", zones)
    }

    fn parse<T: DeserializeOwned>(&self, key: &str) -> T {
        serde_json::from_value(self.0[key].clone()).unwrap()
    }

    /// Runs the checks in the order of the search, and gives the text of the first obstacle.
    fn check(&self) -> Result<(), String> {
        let pod: api::Pod = self.parse("pod");
        let source: api::Node = self.parse("source");
        let target: api::Node = self.parse("target");
        let csi_node: CSINode = self.parse("csi_node");
        let spec = pod.spec.as_ref().unwrap();
        let candidate = MoveCandidate::new(&pod, spec, vec![self.parse("volume")], &source);

        let mut namespace = NamespacePods::default();
        for key in ["pod", "replica", "neighbour"] {
            namespace.add(&self.parse(key));
        }
        let third = Node {
            labels: self.parse("third_labels"),
            ..Node::default()
        };
        let nodes = BTreeMap::from([("third".to_owned(), third)]);

        as_text(candidate.check_movable(&[pod.clone(), self.parse("neighbour")]))?;
        as_text(namespace.check_other_replica_is_ready(&pod))?;
        as_text(candidate.check_node(&target))?;
        as_text(namespace.check_anti_affinity(&candidate.constraints, &target, &nodes))?;
        as_text(candidate.check_fit(&target, &[self.parse("resident")], Some(&csi_node)))
    }

    #[track_caller]
    fn assert_moves(&self) {
        assert_eq!(self.check(), Ok(()));
    }

    #[track_caller]
    fn assert_stays(&self, expected_reason: &str) {
        let reason = self.check().expect_err("the pod may move");
        assert!(reason.contains(expected_reason), "{reason}");
    }
}

fn as_text(result: Result<(), impl ToString>) -> Result<(), String> {
    result.map_err(|obstacle| obstacle.to_string())
}

fn zone_selector(zone: &str) -> Value {
    let requirement = json!({"key": "zone", "operator": "In", "values": [zone]});
    json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]})
}

fn pod_affinity_terms(app: &str, topology_key: &str) -> Value {
    json!([{"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app}}}])
}

#[test]
fn a_ready_replica_moves_to_a_node_that_it_fits() {
    scenario().assert_moves();
}

#[test]
fn the_target_must_be_ready_and_not_cordoned() {
    scenario()
        .set("target spec unschedulable", true)
        .assert_stays("cordoned");
    scenario()
        .set("target status conditions 0 status", "Unknown")
        .assert_stays("is not ready, or");
}

#[test]
fn the_target_must_match_the_node_selector_and_affinity() {
    scenario()
        .set("pod spec nodeSelector zone", "a")
        .with_node_affinity(zone_selector("a"))
        .assert_moves();

    scenario()
        .set("pod spec nodeSelector zone", "b")
        .assert_stays("node selector");
    scenario()
        .with_node_affinity(zone_selector("b"))
        .assert_stays("node affinity");
    scenario()
        .with_node_affinity(json!({"nodeSelectorTerms": [{}]}))
        .assert_stays("node affinity");
}

#[test]
fn the_pod_must_tolerate_every_taint_of_the_target_even_a_soft_one() {
    scenario()
        .with_target_taint("NoSchedule")
        .with_toleration_of("1")
        .assert_moves();

    scenario()
        .with_target_taint("NoSchedule")
        .with_toleration_of("2")
        .assert_stays("has a taint");
    scenario()
        .with_target_taint("PreferNoSchedule")
        .assert_stays("has a taint");
}

#[test]
fn the_requests_must_fit_beside_those_on_the_target() {
    scenario()
        .set("target status allocatable cpu", "3999m")
        .assert_stays("no room");
}

#[test]
fn the_target_must_have_the_extended_resources() {
    let wants_gpu = scenario().set(
        "pod spec containers 0 resources requests example.com/gpu",
        "1",
    );

    wants_gpu.assert_stays("lacks a resource");
    wants_gpu
        .set("target status allocatable example.com/gpu", "1")
        .assert_moves();
}

#[test]
fn only_unfinished_pods_count_against_the_pod_limit() {
    let full = scenario().set("target status allocatable pods", "1");

    full.assert_stays("pod limit");
    full.set("resident status phase", "Failed").assert_moves();
}

#[test]
fn the_host_port_must_be_free_on_the_target() {
    let ports = json!([{"containerPort": 1, "hostPort": 80}]);

    scenario()
        .set("pod spec containers 0 ports", ports.clone())
        .set("resident spec containers 0 ports", ports)
        .assert_stays("host port");
}

#[test]
fn anti_affinity_with_a_pod_on_the_target_counts_in_both_directions() {
    scenario()
        .with_anti_affinity("pod", "web", HOSTNAME)
        .assert_moves();

    scenario()
        .with_anti_affinity("pod", "other", HOSTNAME)
        .assert_stays("anti-affinity keeps");
    scenario()
        .with_anti_affinity("resident", "web", "zone")
        .assert_stays("anti-affinity keeps");
}

#[test]
fn anti_affinity_on_a_third_node_closes_that_nodes_domain() {
    let same_zone = scenario().with_anti_affinity("replica", "web", "zone");
    same_zone.assert_stays("has the same zone as third");

    same_zone.set("third_labels zone", "b").assert_moves();
    scenario()
        .with_anti_affinity("replica", "other", "zone")
        .assert_moves();
    scenario()
        .with_anti_affinity("replica", "web", "rack")
        .assert_moves();
}

#[test]
fn the_volume_must_be_reachable_from_the_target() {
    scenario().with_volume_zones("b__a").assert_moves();

    scenario()
        .with_volume_zones("b")
        .assert_stays("cannot reach");
    scenario()
        .set("volume spec nodeAffinity required", zone_selector("b"))
        .assert_stays("cannot reach");
}

#[test]
fn the_target_needs_the_volumes_driver_and_a_free_attachment() {
    scenario()
        .set("csi_node spec drivers 0 name", "tape")
        .assert_stays("cannot attach");
    scenario()
        .set("csi_node spec drivers 0 allocatable count", 1)
        .with_claim("resident")
        .assert_stays("cannot attach");
}

#[test]
fn a_pod_with_a_host_path_stays() {
    scenario()
        .set(
            "pod spec volumes",
            json!([{"name": "a", "hostPath": {"path": "/a"}}]),
        )
        .assert_stays("bound to its node");
    scenario()
        .set("volume spec", json!({"hostPath": {"path": "/a"}}))
        .assert_stays("bound to its node");
}

#[test]
fn a_pod_that_shares_a_claim_with_a_neighbour_stays() {
    let with_claim = scenario().with_claim("pod");

    with_claim.assert_moves();
    with_claim
        .with_claim("neighbour")
        .assert_stays("shares a volume");
}

#[test]
fn a_pod_with_constraints_beyond_one_node_stays() {
    let pod_affinity = format!("pod spec affinity podAffinity {REQUIRED}");

    scenario()
        .set(&pod_affinity, pod_affinity_terms("other", HOSTNAME))
        .assert_stays("pod affinity cannot");
    scenario()
        .with_anti_affinity("pod", "web", "zone")
        .assert_stays("beyond one node");
}

#[test]
fn only_a_required_topology_spread_keeps_a_pod() {
    let with_spread = |when: &str| {
        let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": when}]);
        scenario().set("pod spec topologySpreadConstraints", spread)
    };

    with_spread("ScheduleAnyway").assert_moves();
    with_spread("DoNotSchedule").assert_stays("topology spread");
}

#[test]
fn a_pod_with_devices_from_dra_stays() {
    let claim_status = json!({"requestMappings": [], "resourceClaimName": "web-gpu"});

    scenario()
        .set("pod spec resourceClaims", json!([{"name": "gpu"}]))
        .assert_stays("resource claims");
    scenario()
        .set("pod status extendedResourceClaimStatus", claim_status)
        .assert_stays("DRA provides");
}

#[test]
fn only_a_pod_of_a_stock_scheduler_moves() {
    let with_scheduler = |name: &str| scenario().set("pod spec schedulerName", name);

    with_scheduler("gke.io/optimize-utilization-scheduler").assert_moves();
    with_scheduler("volcano").assert_stays("another scheduler");
}

#[test]
fn a_pod_whose_replacement_might_return_stays() {
    let managed_fields = json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);

    scenario()
        .set("pod spec tolerations", json!([{"operator": "Exists"}]))
        .assert_stays("might come back");
    scenario()
        .set("pod metadata managedFields", managed_fields)
        .assert_stays("names its node");
}

#[test]
fn the_pod_and_another_replica_must_be_ready() {
    scenario()
        .set("pod status conditions 0 status", "False")
        .assert_stays("it is not ready");
    scenario()
        .set("replica status conditions 0 status", "False")
        .assert_stays("only ready pod");
    scenario()
        .set("replica metadata deletionTimestamp", "2026-01-01T00:00:00Z")
        .assert_stays("only ready pod");
    scenario()
        .set("replica metadata ownerReferences 0 name", "other")
        .assert_stays("only ready pod");
}

#[test]
fn the_target_must_declare_the_features_of_the_source() {
    let features = json!(["RestartAllContainersOnContainerExits"]);
    let newer_source = scenario().set("source status declaredFeatures", features.clone());

    newer_source.assert_stays("lacks a feature");
    newer_source
        .set("target status declaredFeatures", features)
        .assert_moves();
}
