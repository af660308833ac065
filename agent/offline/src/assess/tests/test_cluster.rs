//! A cluster for tests, made of Kubernetes objects and their recorded use.

use std::ops::Range;

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::decide::HistorySlot;
use serde_json::{Value, from_value, json};

use super::used;
use crate::{
    assess::{ClusterInventory, InventoryOptions, PoolHistory, RecordedPod, RecordedUsage},
    replay::UsageSample,
};

pub(super) const NAMESPACE: &str = "a";

pub(super) struct TestCluster {
    pub(super) nodes: Vec<Value>,
    pub(super) pods: Vec<Value>,
    pub(super) usage: RecordedUsage,
    pub(super) static_cpu_manager: bool,
    pub(super) cluster_autoscaler_runs: Option<bool>,
}

impl TestCluster {
    /// Makes a cluster with a history of so many steps, and no nodes or pods.
    pub(super) fn empty(steps: usize) -> Self {
        Self {
            nodes: Vec::new(),
            pods: Vec::new(),
            usage: RecordedUsage {
                steps,
                ..RecordedUsage::default()
            },
            static_cpu_manager: false,
            cluster_autoscaler_runs: Some(false),
        }
    }

    /// Makes six nodes with 24 idle pods of a core each, which need two nodes.
    pub(super) fn idle(steps: usize) -> Self {
        let mut cluster = Self::empty(steps);
        for index in 0..6 {
            cluster.add_node(&format!("n{index}"));
        }
        for index in 0..24 {
            let workload = format!("s{}", index / 5);
            cluster.add_pod("StatefulSet", &workload, &format!("n{}", index % 6));
        }
        cluster
    }

    /// Adds an Arm node of 8 cores and 32 GiB, and returns it to be changed.
    pub(super) fn add_node(&mut self, name: &str) -> &mut Value {
        let size = json!({"cpu": "8", "memory": "32Gi", "pods": "20"});
        let labels = json!({"kubernetes.io/arch": "arm64", "kubernetes.io/hostname": name});
        self.nodes.push(json!({
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": size, "allocatable": size},
        }));
        self.nodes.last_mut().unwrap()
    }

    pub(super) fn label_all_nodes(&mut self, key: &str, value: &str) {
        for node in &mut self.nodes {
            node["metadata"]["labels"][key] = value.into();
        }
    }

    /// Adds a pod that requests a core and has been idle throughout, and returns it to be changed.
    pub(super) fn add_pod(&mut self, kind: &str, owner: &str, node: &str) -> &mut Value {
        let name = format!("{owner}-{}", self.pods.len());
        self.record(&name, node, 0..self.usage.steps, used(50, 100));

        let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "u", "controller": true});
        self.pods.push(json!({
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "labels": {"app": owner, "pod-template-hash": "5d9c7b"},
                "ownerReferences": [reference],
            },
            "spec": {
                "nodeName": node,
                "containers": [{"name": "c", "resources": {"requests": {"cpu": "1"}}}],
            },
            "status": {"startTime": HistorySlot(0).start()},
        }));
        self.pods.last_mut().unwrap()
    }

    /// Records a pod's use, whether or not the cluster still has the pod.
    pub(super) fn record(
        &mut self,
        name: &str,
        node: &str,
        steps: Range<usize>,
        usage: UsageSample,
    ) -> &mut RecordedPod {
        let pod = self.usage.pod(NAMESPACE, name);
        pod.node = Some(node.into());
        for step in steps {
            pod.timeline.add(step, usage);
        }
        pod
    }

    pub(super) fn into_pools(self) -> Vec<PoolHistory> {
        let nodes: Vec<api::Node> = from_value(self.nodes.into()).unwrap();
        let options = InventoryOptions {
            static_cpu_manager: self.static_cpu_manager,
            ..InventoryOptions::default()
        };

        let mut inventory = ClusterInventory::new(&nodes, &options);
        inventory.cluster_autoscaler_runs = self.cluster_autoscaler_runs;
        for pod in self.pods {
            inventory.add_pod(from_value(pod).unwrap());
        }
        let (pools, _warnings) = inventory.finish(self.usage).unwrap();
        pools
    }

    pub(super) fn into_pool(self) -> PoolHistory {
        self.into_pools().remove(0)
    }
}

/// Sets a pod's requests of one resource.
pub(super) fn request(pod: &mut Value, resource: &str, amount: &str) {
    pod["spec"]["containers"][0]["resources"]["requests"][resource] = amount.into();
}
