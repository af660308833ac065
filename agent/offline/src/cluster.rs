//! The model of a cluster whose pods' use comes from a trace.
//!
//! It records which replica runs on which node, in the form that the scheduler model filters and
//! scores, and shows each node to the agent's decision code. `plimsoll replay` is this cluster with
//! one node, `plimsoll assess` searches over its size, and the fleet simulator rebalances it.

use std::{sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{HistorySlot, PodUsage, Snapshot, Usage},
    model::{Moment, Node, NodeSize, Pod, Qos, Resources},
};
use plimsoll_scheduler::{NodeInfo, PodInfo};

use crate::replay::UsageSample;

/// One pod of a workload. It keeps its index when it is replaced, or moves to another node.
pub struct Replica {
    /// The pod as the agent sees it.
    pub pod: Arc<Pod>,
    /// The pod as the scheduler sees it.
    pub info: PodInfo,
    node: Option<usize>,
}

impl Replica {
    /// Makes a replica that is not on a node yet.
    pub fn new(pod: Arc<Pod>, info: PodInfo) -> Self {
        Self {
            pod,
            info,
            node: None,
        }
    }

    /// Makes a replica that can run on any node with enough CPU and memory.
    pub fn unconstrained(pod: Pod) -> Self {
        let info = PodInfo::unconstrained(pod.requests);
        Self::new(Arc::new(pod), info)
    }

    pub fn node(&self) -> Option<usize> {
        self.node
    }

    /// The replica's requests, if it is on a node.
    pub fn bound_requests(&self) -> Option<Resources> {
        self.node.map(|_| self.pod.requests)
    }
}

/// One node of the model.
pub struct ModelNode {
    /// Kubelet's own capacity and allocatable.
    pub real: NodeSize,
    /// The node as the scheduler sees it, with its amplified allocatable.
    pub info: NodeInfo,
    replicas: Vec<usize>,
}

impl ModelNode {
    /// Makes an empty node.
    pub fn new(real: NodeSize, info: NodeInfo) -> Self {
        Self {
            real,
            info,
            replicas: Vec::new(),
        }
    }

    /// The indices of the replicas on this node, in the order of their arrival.
    pub fn replicas(&self) -> &[usize] {
        &self.replicas
    }

    /// The CPU and memory that the node's pods request.
    pub fn requests(&self) -> Resources {
        self.info.resources.requested.cpu_and_memory()
    }
}

/// Nodes and replicas, each known by its index.
pub struct ModelCluster {
    pub nodes: Vec<ModelNode>,
    pub replicas: Vec<Replica>,
}

impl ModelCluster {
    /// Puts a replica that is on no node on this one, whether or not it fits.
    pub fn bind(&mut self, replica: usize, node: usize) {
        self.replicas[replica].node = Some(node);

        let node = &mut self.nodes[node];
        node.replicas.push(replica);
        node.info.add_pod(&self.replicas[replica].info);
    }

    /// Takes a replica off its node, and returns that node if it had one.
    pub fn unbind(&mut self, replica: usize) -> Option<usize> {
        let index = self.replicas[replica].node.take()?;

        let node = &mut self.nodes[index];
        node.replicas.retain(|other| *other != replica);
        node.info.remove_pod(&self.replicas[replica].info);
        Some(index)
    }

    /// Changes the requests of a replica that is on no node.
    pub fn set_requests(&mut self, replica: usize, requests: Resources) {
        let replica = &mut self.replicas[replica];
        replica.info.requests.set_cpu_and_memory(requests);

        // The pod may be shared with other runs, and is copied only if it has to change.
        if replica.pod.requests != requests {
            Arc::make_mut(&mut replica.pod).requests = requests;
        }
    }

    /// The pods on one node, in the order of [`ModelNode::replicas`].
    pub fn pods_on(&self, node: usize) -> impl Iterator<Item = &Arc<Pod>> {
        let replicas = self.nodes[node].replicas.iter();
        replicas.map(|replica| &self.replicas[*replica].pod)
    }

    /// Returns what a node's agent would read in one step of the trace.
    ///
    /// `usage_of` gives a replica's use from its index. A total is unknown if one of its pods has no
    /// reading.
    pub fn snapshot(
        &self,
        node: usize,
        step: usize,
        usage_of: impl Fn(usize) -> UsageSample,
    ) -> Snapshot {
        let node = &self.nodes[node];
        let pods: Vec<_> = node
            .replicas
            .iter()
            .map(|replica| PodUsage {
                cpu: usage_of(*replica).cpu(),
                memory: usage_of(*replica).memory(),
                ..PodUsage::unread(self.replicas[*replica].pod.clone())
            })
            .collect();

        let is_best_effort = |usage: &&PodUsage| usage.pod.qos == Qos::BestEffort;
        let best_effort = || pods.iter().filter(is_best_effort);
        let online = || pods.iter().filter(|usage| !is_best_effort(usage));
        let totals = Usage {
            online_cpu: online().map(|usage| usage.cpu).sum(),
            best_effort_cpu: best_effort().map(|usage| usage.cpu).sum(),
            online_memory: online().map(|usage| usage.memory).sum(),
            best_effort_memory: best_effort().map(|usage| usage.memory).sum(),
        };

        let wall = HistorySlot(step as i64).start();
        Snapshot {
            now: Moment(Duration::from_secs(wall.as_second().unsigned_abs())),
            wall,
            node: Node {
                real: node.real,
                status: node.real,
                ..Node::default()
            },
            pods,
            usage: totals,
            ..Snapshot::default()
        }
    }
}
