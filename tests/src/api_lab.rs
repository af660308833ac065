//! [`ApiLab`], a lab that is only a control plane, in which the test plays the kubelets.
//!
//! No container ever runs in such a lab. To run the controller or an agent, see `host_process`.

use std::ops::Deref;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::{Lab, ready_node};

use crate::{Cluster, NAMESPACE, POOL_LABEL, objects::TEST_POOL};

/// The namespaces that belong to the lab. Any other was created by a test.
const PERMANENT_NAMESPACES: &str =
    "default,katalyst-system,kube-node-lease,kube-public,kube-system,plimsoll-system";

/// The kinds of object that tests create in the namespace `default`, apart from pods.
const WORKLOAD_KINDS: &str =
    "deployments,replicasets,statefulsets,daemonsets,jobs,hpa,limitranges,resourcequotas,pdb";

/// RBAC that lets kubelets read the `status` subresources. A test needs this to act as a kubelet,
/// because kubectl, unlike kubelet, reads the subresource that it patches.
const KUBELET_STATUS_RBAC: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-kubelets}
rules: [{apiGroups: [''], resources: [nodes/status, pods/status], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-kubelets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-kubelets}
subjects: [{kind: Group, name: 'system:nodes'}]
";

/// A real API server, scheduler and controller manager, with the chart installed and no pod
/// running.
pub struct ApiLab(Cluster);

impl Deref for ApiLab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl ApiLab {
    /// Attaches to the lab, installs the chart with these values, and removes every Node, policy
    /// and workload.
    ///
    /// The API server takes a moment to load changed admission policies, so wait for their effect.
    pub fn installed(values: &[&str]) -> Result<Self> {
        let lab = Lab::attach()?;
        ensure!(
            !lab.options().has_guests(),
            "this test needs a lab with no guest: run `cargo xtask lab up --nodes 0`"
        );

        lab.upgrade(values)?;
        lab.apply(KUBELET_STATUS_RBAC)?;

        let lab = Self(Cluster(lab));
        lab.remove_leftovers()?;
        Ok(lab)
    }

    /// Removes what earlier tests have created.
    fn remove_leftovers(&self) -> Result<()> {
        self.delete_policies()?;
        self.run(&format!("delete {WORKLOAD_KINDS} --all -n default"))?;
        self.delete_config_maps_named("volcano-agent-configuration")?;
        self.delete_cluster_pause()?;
        self.run(&format!("delete leases --all -n {NAMESPACE}"))?;
        self.forget_cluster_autoscaler()?;
        self.forget_pools()?;

        let nodes = self.run("get nodes -o jsonpath={.items[*].metadata.name}")?;
        for node in nodes.split_whitespace() {
            self.delete_node(node)?;
        }

        // The deletion is forced, since no kubelet is there to confirm that a pod has stopped.
        self.run("delete pods --all --all-namespaces --force --wait=false")?;

        let test_namespaces = format!("kubernetes.io/metadata.name notin ({PERMANENT_NAMESPACES})");
        self.kubectl(&["delete", "namespaces", "--selector", &test_namespaces])?;

        self.delete_events()
    }

    /// Registers a Ready Node of this size in the pool `test-pool`. The scheduler binds pods to it.
    pub fn add_node(&self, name: &str, cpu: &str, memory: &str) -> Result<()> {
        self.register(&Self::node_manifest(name, cpu, memory))
    }

    /// Returns the Node that [`ApiLab::add_node`] registers.
    pub fn node_manifest(name: &str, cpu: &str, memory: &str) -> Value {
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            POOL_LABEL: TEST_POOL,
        });
        ready_node(name, &labels, &node_size(cpu, memory))
    }

    pub fn register(&self, node: &Value) -> Result<()> {
        self.apply(&node.to_string())?;
        let name = node["metadata"]["name"].as_str().unwrap_or_default();

        // A new Node gets the `not-ready` taint. The controller manager would remove that too, but
        // only after several seconds.
        self.patch(&format!("node {name}"), &json!({"spec": {"taints": null}}))
    }

    /// Returns the flags with which kubectl acts as this node's kubelet.
    pub fn as_kubelet(node: &str) -> String {
        format!("--as=system:node:{node} --as-group=system:nodes")
    }

    /// Reports the node's real size, as its kubelet does every few seconds.
    pub fn report_size(&self, node: &str, cpu: &str, memory: &str) -> Result<()> {
        let as_kubelet = Self::as_kubelet(node);
        let target = format!("node {node} --subresource=status {as_kubelet}");
        let size = node_size(cpu, memory);
        let status = json!({"capacity": size, "allocatable": size});
        self.patch(&target, &json!({"status": status}))
    }

    /// Reports a pod as running and Ready, as its kubelet would.
    pub fn report_running(&self, namespace: &str, pod: &str) -> Result<()> {
        let target = format!("pod {pod} -n {namespace} --subresource=status");
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.patch(&target, &json!({"status": status}))
    }
}

/// Returns the capacity of a made-up Node, all of which is allocatable.
fn node_size(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory, "pods": "110"})
}
