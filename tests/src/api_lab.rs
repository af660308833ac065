//! A lab with no guest, in which a test plays the kubelets.

use std::ops::Deref;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::Lab;

use crate::{Cluster, POOL_LABEL, cluster::POLICIES};

const PERMANENT_NAMESPACES: &str =
    "default,katalyst-system,kube-node-lease,kube-public,kube-system,plimsoll-system";
const WORKLOADS: &str =
    "deployments,replicasets,statefulsets,daemonsets,jobs,hpa,limitranges,resourcequotas,pdb";
/// Unlike kubelet, kubectl reads the subresource that it patches.
const KUBELETS_READ_STATUS: &str = "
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

/// A real API server, scheduler and controller manager, with the chart installed and no pod running.
pub struct ApiLab(Cluster);

impl Deref for ApiLab {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl ApiLab {
    /// The lab with no Nodes, policies or workloads, and the chart installed with these values.
    ///
    /// The API server takes a moment to load changed admission policies, so wait for their effect.
    pub fn installed(values: &[&str]) -> Result<Self> {
        let lab = Lab::attach()?;
        ensure!(
            !lab.options().has_guests(),
            "this test needs a lab with no guest: run `cargo xtask lab up --nodes 0`"
        );
        lab.upgrade(values)?;
        lab.apply(KUBELETS_READ_STATUS)?;

        let lab = Self(Cluster(lab));
        lab.remove_leftovers()?;
        Ok(lab)
    }

    fn remove_leftovers(&self) -> Result<()> {
        self.run(&format!("delete {POLICIES} --all --all-namespaces"))?;
        self.run(&format!("delete {WORKLOADS} --all -n default"))?;
        self.run("delete configmaps --all-namespaces --field-selector=metadata.name=volcano-agent-configuration")?;
        self.run("delete configmap plimsoll-pause -n plimsoll-system --ignore-not-found")?;
        self.run("delete leases --all -n plimsoll-system")?;
        self.forget_cluster_autoscaler()?;

        // Admission may refuse to delete a Node that is Ready.
        let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        for node in self.run("get nodes -o name")?.lines() {
            self.patch(&format!("{node} --subresource=status"), &not_ready)?;
            self.run(&format!("delete {node}"))?;
        }

        // No kubelet is there to confirm that a pod has stopped.
        self.run("delete pods --all --all-namespaces --force --wait=false")?;
        let others = format!("kubernetes.io/metadata.name notin ({PERMANENT_NAMESPACES})");
        self.kubectl(&["delete", "namespaces", "--selector", &others])?;
        self.run("delete --raw /api/v1/namespaces/default/events")
            .map(drop)
    }

    /// Registers a Ready Node of this size in the pool `test-pool`. The scheduler binds pods to it.
    pub fn add_node(&self, name: &str, cpu: &str, memory: &str) -> Result<()> {
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            POOL_LABEL: "test-pool",
        });
        let mut status = size(cpu, memory);
        status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": status,
        });
        self.apply(&node.to_string())?;

        // The controller manager would remove this taint too, but only after several seconds.
        self.patch(&format!("node {name}"), &json!({"spec": {"taints": null}}))
    }

    /// The flags with which kubectl acts as this node's kubelet.
    pub fn as_kubelet(node: &str) -> String {
        format!("--as=system:node:{node} --as-group=system:nodes")
    }

    /// Reports the node's real size, as its kubelet does every few seconds.
    pub fn report_size(&self, node: &str, cpu: &str, memory: &str) -> Result<()> {
        let target = format!(
            "node {node} --subresource=status {}",
            Self::as_kubelet(node)
        );
        self.patch(&target, &json!({"status": size(cpu, memory)}))
    }

    /// Reports a pod as running and Ready, as its kubelet would.
    pub fn report_running(&self, namespace: &str, pod: &str) -> Result<()> {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.patch(
            &format!("pod {pod} -n {namespace} --subresource=status"),
            &json!({"status": status}),
        )
    }
}

fn size(cpu: &str, memory: &str) -> Value {
    let resources = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    json!({"capacity": resources, "allocatable": resources})
}
