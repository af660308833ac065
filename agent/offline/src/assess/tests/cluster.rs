//! Tests of assessing a cluster from its Nodes, its pods and their past use.

use std::ops::Range;

use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::decide::HistorySlot;
use plimsoll_policy::{Document, Overlay};
use serde_json::{Value, json};

use super::{assess, assess_pool};
use crate::{
    assess::{ClusterInventory, InventoryOptions, NodePrices, PoolHistory, TimelinesByPod},
    plan::catalog,
    replay::{PodTimeline, UsageSample},
    text::DataFile,
};

const NAMESPACE: &str = "a";
const NODES: usize = 6;
const PODS: usize = 24;

fn node(index: usize, labels: &Value) -> api::Node {
    let size = json!({"cpu": "8", "memory": "32Gi", "pods": "20", "nvidia.com/gpu": "5"});
    let node = json!({
        "metadata": {"name": format!("n{index}"), "labels": labels},
        "status": {"capacity": size, "allocatable": size},
    });
    serde_json::from_value(node).unwrap()
}

/// The controller of some pods, and what those pods have in common.
struct TestWorkload {
    kind: &'static str,
    name: String,
    resources: Value,
    affinity: Option<Value>,
}

impl TestWorkload {
    fn new(kind: &'static str, name: &str, resources: Value) -> Self {
        Self {
            kind,
            name: name.into(),
            resources,
            affinity: None,
        }
    }

    fn pod(&self, name: &str, node_index: usize) -> api::Pod {
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": self.kind,
            "name": self.name,
            "uid": "u",
            "controller": true,
        });
        let pod = json!({
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "uid": name,
                "labels": {"app": self.name, "pod-template-hash": "abc"},
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeName": format!("n{node_index}"),
                "affinity": self.affinity,
                "containers": [{"name": "c", "resources": self.resources}],
            },
        });
        serde_json::from_value(pod).unwrap()
    }
}

fn one_core() -> Value {
    json!({"requests": {"cpu": "1"}})
}

fn idle_timeline(steps: Range<usize>) -> PodTimeline {
    let idle = UsageSample {
        millicores: 50.0,
        mib: 100.0,
    };
    let mut timeline = PodTimeline::default();
    timeline.fill_absences(steps, idle);
    timeline
}

/// A pool of six nodes with 24 idle pods. By default it needs two nodes.
struct TestCluster {
    node_labels: Value,
    pod_resources: Value,
    extra_pods: Vec<api::Pod>,
    static_cpu_manager: bool,
}

impl Default for TestCluster {
    fn default() -> Self {
        Self {
            node_labels: json!({}),
            pod_resources: one_core(),
            extra_pods: Vec::new(),
            static_cpu_manager: false,
        }
    }
}

impl TestCluster {
    fn into_pool(self) -> PoolHistory {
        const STEPS: usize = 4;
        const PODS_PER_WORKLOAD: usize = 5;

        let nodes: Vec<_> = (0..NODES)
            .map(|index| node(index, &self.node_labels))
            .collect();
        let options = InventoryOptions {
            static_cpu_manager: self.static_cpu_manager,
            ..InventoryOptions::default()
        };
        let mut inventory = ClusterInventory::new(&nodes, &options);

        let mut pods = Vec::new();
        for index in 0..PODS {
            let name = format!("s{}", index / PODS_PER_WORKLOAD);
            let workload = TestWorkload::new("StatefulSet", &name, self.pod_resources.clone());
            pods.push(workload.pod(&format!("p{index}"), index % NODES));
        }
        pods.extend(self.extra_pods);

        let mut timelines = TimelinesByPod::new();
        for pod in pods {
            timelines.insert(pod.name_any(), idle_timeline(0..STEPS));
            inventory.add_pod(pod);
        }
        inventory.add_usage(
            NAMESPACE,
            timelines,
            &(HistorySlot(0)..HistorySlot(STEPS as i64)),
        );

        let (mut pools, _warnings) = inventory.finish(STEPS);
        pools.remove(0)
    }
}

#[test]
fn idle_pods_with_no_constraints_fit_two_nodes() {
    let result = assess_pool(TestCluster::default().into_pool());

    assert_eq!(result.nodes_needed, 2);
}

#[test]
fn daemon_sets_count_against_each_nodes_pod_limit() {
    let mut cluster = TestCluster::default();
    for index in 0..12 * NODES {
        let name = format!("d{}", index / NODES);
        let daemon_set = TestWorkload::new("DaemonSet", &name, json!({}));
        let pod = daemon_set.pod(&format!("d-{index}"), index % NODES);
        cluster.extra_pods.push(pod);
    }

    let result = assess_pool(cluster.into_pool());

    assert_eq!(result.nodes_needed, 3);
    assert_eq!(result.bottleneck.unwrap(), "the pod limit");
}

#[test]
fn exclusive_cores_are_not_amplified() {
    let whole_core = json!({"cpu": "1", "memory": "1Gi"});
    let guaranteed = json!({"requests": whole_core, "limits": whole_core});
    let shared_cores = TestCluster {
        pod_resources: guaranteed.clone(),
        ..TestCluster::default()
    };
    let exclusive_cores = TestCluster {
        pod_resources: guaranteed,
        static_cpu_manager: true,
        ..TestCluster::default()
    };

    assert_eq!(assess_pool(shared_cores.into_pool()).nodes_needed, 2);
    assert_eq!(assess_pool(exclusive_cores.into_pool()).nodes_needed, 3);
}

#[test]
fn devices_are_not_amplified() {
    let cluster = TestCluster {
        pod_resources: json!({"requests": {"cpu": "1", "nvidia.com/gpu": "1"}}),
        ..TestCluster::default()
    };

    let result = assess_pool(cluster.into_pool());

    assert_eq!(result.nodes_needed, 5);
    assert_eq!(result.bottleneck.unwrap(), "nvidia.com/gpu");
}

#[test]
fn pods_with_anti_affinity_need_a_node_each() {
    let mut database = TestWorkload::new("StatefulSet", "db", one_core());
    database.affinity = Some(json!({"podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [{
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": "db"}},
        }],
    }}));
    let database_pods = (0..4).map(|index| database.pod(&format!("db-{index}"), index));
    let cluster = TestCluster {
        extra_pods: database_pods.collect(),
        ..TestCluster::default()
    };

    let result = assess_pool(cluster.into_pool());

    assert_eq!(result.nodes_needed, 4);
}

/// Returns a price of 0.5 an hour for `m5.2xlarge`, less 20% on nodes with the label `team`.
fn discounted_prices() -> NodePrices {
    let price_list = "name,vcpu,memory_mib,on_demand_usd_hr\nm5.2xlarge,8,32768,0.5\n";
    let price_list = DataFile::read("test", price_list.as_bytes()).unwrap();
    let overlay = Document {
        origin: "test".into(),
        value: json!({
            "apiVersion": "karpenter.sh/v1alpha1",
            "kind": "NodeOverlay",
            "metadata": {"name": "o"},
            "spec": {
                "requirements": [{"key": "team", "operator": "Exists"}],
                "priceAdjustment": "-20%",
            },
        }),
    };

    NodePrices {
        catalog: catalog::read(price_list).unwrap(),
        overlays: Overlay::among(&[overlay]),
    }
}

#[test]
fn a_karpenter_pool_keeps_its_nodes_and_another_is_priced_with_overlays() {
    let pool_with_label = |pool_label: &str| {
        let cluster = TestCluster {
            node_labels: json!({
                pool_label: "web",
                "team": "a",
                "node.kubernetes.io/instance-type": "m5.2xlarge",
            }),
            ..TestCluster::default()
        };
        cluster.into_pool()
    };
    let pools = [
        pool_with_label("eks.amazonaws.com/nodegroup"),
        pool_with_label("karpenter.sh/nodepool"),
    ];

    let assessment = assess(&pools, Some(&discounted_prices()));

    let node_group_cost = assessment.pools[0].monthly_cost.as_ref().unwrap();
    assert_eq!(node_group_cost.now.round(), 1752.0);
    assert_eq!(node_group_cost.needed.round(), 584.0);

    let karpenter = &assessment.pools[1];
    assert_eq!(karpenter.nodes_needed, 6);
    assert_eq!(karpenter.nodes_if_amplified, Some(2));

    // Only the node group gets policies.
    let label_commands = assessment.policies.matches("kubectl label nodes -l");
    assert_eq!(label_commands.count(), 1);
}

#[test]
fn past_pods_join_their_workload_and_unmatched_ones_raise_a_doubt() {
    let nodes = [node(0, &json!({}))];
    let mut inventory = ClusterInventory::new(&nodes, &InventoryOptions::default());
    let replica_set = TestWorkload::new("ReplicaSet", "web-abc", one_core());
    let mut running = replica_set.pod("web-abc-11111", 0);
    running.status =
        Some(serde_json::from_value(json!({"startTime": HistorySlot(50).start()})).unwrap());
    inventory.add_pod(running);

    let timelines = TimelinesByPod::from([
        ("web-abc-11111".into(), idle_timeline(50..100)),
        // The running pod replaced this one.
        ("web-old-22222".into(), idle_timeline(0..51)),
        // A second replica ran for a while.
        ("web-old-33333".into(), idle_timeline(10..30)),
        ("gone-old-44444".into(), idle_timeline(0..100)),
    ]);
    inventory.add_usage(NAMESPACE, timelines, &(HistorySlot(0)..HistorySlot(100)));
    let (pools, _warnings) = inventory.finish(100);

    let replicas = pools[0].replicas.iter();
    let lifetimes: Vec<_> = replicas.map(|replica| replica.timeline.steps()).collect();
    assert_eq!(lifetimes, [0..100, 10..30]);
    assert_eq!(
        pools[0].doubts,
        ["45% of past CPU use was by workloads that are gone, and is not counted"]
    );
}
