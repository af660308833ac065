//! [`Mirror`], which makes a controller of an autoscaler's model.
//!
//! It copies the API server's Nodes and pods into the model's cluster, and carries out what the model
//! decides. It also plays the cloud, where a machine is a Node and a real agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    List, api::core::v1 as api, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::ResourceExt;
use plimsoll_core::model::{Bytes, Millicores, Moment, NodeSize, Resources};
use plimsoll_rig::Tree;
use plimsoll_scheduler::{NodeInfo, PodInfo};
use plimsoll_sim::autoscalers::{
    AutoscalerModel, Cluster, MachineType, ModelPod, NodeId, NodePhase, PodId, Removal, WorkloadId,
    Zone,
};
use plimsoll_tests::{ApiLab, HostProcess};
use serde_json::json;

pub(crate) const ZONE: Zone = Zone(0);
pub(crate) const MACHINE: MachineType = MachineType {
    real: NodeSize {
        capacity: MACHINE_SIZE,
        allocatable: MACHINE_SIZE,
    },
    max_pods: 110,
    price: 1.0,
};
const MACHINE_SIZE: Resources = Resources {
    cpu: Millicores(8000),
    memory: Bytes(64 << 30),
};
const AGENT_REQUESTS: Resources = Resources {
    cpu: Millicores(300),
    memory: Bytes(0),
};

/// The model's clock runs this many times as fast as the real one, which shortens its waits.
const CLOCK_SPEED: u32 = 10;
/// The lab takes a Node to be unreachable after ten minutes without a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_mins(2);
/// The taint of a node that is about to be drained. Plimsoll treats Karpenter's own alike.
const REMOVAL_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// What runs for one Node. The agent is dropped before its cgroups.
struct Machine {
    _agent: HostProcess,
    _cgroups: Tree,
}

pub(crate) struct Mirror<'a> {
    lab: &'a ApiLab,
    model: AutoscalerModel,
    cluster: Cluster,
    /// The key of the label that has the value `general` on the pool's nodes.
    pool_label: &'static str,
    started: Instant,
    next_heartbeat: Instant,
    machines: BTreeMap<NodeId, Machine>,
    /// Each pod that has been seen, by its name.
    pods: BTreeMap<String, ModelPod>,
    pub(crate) ordered_nodes: usize,
    pub(crate) moved_pods: usize,
}

impl<'a> Mirror<'a> {
    pub(crate) fn new(lab: &'a ApiLab, model: AutoscalerModel, pool_label: &'static str) -> Self {
        Self {
            lab,
            model,
            cluster: Cluster::new(AGENT_REQUESTS),
            pool_label,
            started: Instant::now(),
            next_heartbeat: Instant::now(),
            machines: BTreeMap::new(),
            pods: BTreeMap::new(),
            ordered_nodes: 0,
            moved_pods: 0,
        }
    }

    pub(crate) fn allocatable_by_node(&self) -> BTreeMap<NodeId, Millicores> {
        let nodes = self.cluster.nodes();
        nodes
            .map(|node| (node.id, node.allocatable().cpu))
            .collect()
    }

    pub(crate) fn has_pending_pods(&self) -> bool {
        !self.cluster.pending.is_empty()
    }

    pub(crate) fn add_nodes(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let id = self.cluster.order(MACHINE, ZONE, self.now());
            self.boot(id)?;
        }
        Ok(())
    }

    /// Shows the model the cluster, lets it decide, and carries that out.
    pub(crate) fn step(&mut self) -> Result<()> {
        self.send_heartbeats()?;
        self.copy_nodes()?;
        self.copy_pods()?;

        let now = self.now();
        self.model.step(&mut self.cluster, now);

        let nodes: Vec<_> = self.cluster.nodes().cloned().collect();
        for node in nodes.iter().filter(|node| node.removal.is_some()) {
            let id = node.id;
            self.lab.run(&format!(
                "taint node {id} --overwrite {REMOVAL_TAINT}:NoSchedule"
            ))?;
        }
        for node in nodes {
            if node.phase == NodePhase::Ordered {
                self.boot(node.id)?;
            } else if node.removal == Some(Removal::Draining) {
                self.moved_pods += node.pods().len();
                self.remove(node.id)?;
            }
        }
        Ok(())
    }

    /// Renews each Node's Lease, as its kubelet would.
    fn send_heartbeats(&mut self) -> Result<()> {
        if Instant::now() < self.next_heartbeat {
            return Ok(());
        }
        self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        self.renew_leases(self.machines.keys())
    }

    fn renew_leases<'n>(&self, nodes: impl IntoIterator<Item = &'n NodeId>) -> Result<()> {
        let lease_of = |id: &NodeId| {
            json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": id.to_string(), "namespace": "kube-node-lease"},
                "spec": {"renewTime": MicroTime(Timestamp::now())},
            })
        };
        let leases: Vec<_> = nodes.into_iter().map(lease_of).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": leases});
        self.lab.apply(&list.to_string())?;
        Ok(())
    }

    fn now(&self) -> Moment {
        Moment(self.started.elapsed() * CLOCK_SPEED)
    }

    fn boot(&mut self, id: NodeId) -> Result<()> {
        // The controller manager remembers the last heartbeat of an earlier Node of this name.
        self.renew_leases([&id])?;

        let name = id.to_string();
        let cpu = MACHINE_SIZE.cpu.to_string();
        let mut node = ApiLab::node_manifest(&name, &cpu, &MACHINE_SIZE.memory.0.to_string());
        node["metadata"]["labels"][self.pool_label] = "general".into();
        self.lab.register(&node)?;

        let cgroups = Tree::create(&name)?;
        let machine = Machine {
            _agent: self.lab.start_agent(&name, &cgroups)?,
            _cgroups: cgroups,
        };
        self.machines.insert(id, machine);
        self.ordered_nodes += 1;

        let now = self.now();
        self.cluster.update(id, |node| {
            node.phase = NodePhase::Ready;
            node.phase_since = now;
        });
        Ok(())
    }

    fn remove(&mut self, id: NodeId) -> Result<()> {
        // No kubelet would ever end a grace period.
        self.lab
            .run(&format!("drain {id} --ignore-daemonsets --grace-period=0"))?;
        self.machines.remove(&id);
        self.lab.delete_node(&id.to_string())?;

        self.cluster.delete(id);
        Ok(())
    }

    fn copy_nodes(&mut self) -> Result<()> {
        let nodes = self.lab.run("get --raw /api/v1/nodes")?;
        let nodes: List<api::Node> = serde_json::from_str(&nodes)?;

        for node in nodes.items {
            let id = self.id_of(&node.name_any()).context("an unknown node")?;
            let info = NodeInfo::from_api(&node);
            self.cluster.update(id, |model| {
                model.info.resources.allocatable = info.resources.allocatable;
                model.info.taints = info.taints;
            });
        }
        Ok(())
    }

    fn copy_pods(&mut self) -> Result<()> {
        let now = self.now();
        let pods = self.lab.run("get --raw /api/v1/namespaces/default/pods")?;
        let pods: List<api::Pod> = serde_json::from_str(&pods)?;

        let bound = self.cluster.nodes().flat_map(|node| node.pods());
        let bound: BTreeSet<_> = bound.map(|pod| pod.id).collect();
        self.cluster.pending.clear();

        for pod in pods.items {
            let new_pod = ModelPod {
                id: PodId(self.pods.len().try_into()?),
                workload: WorkloadId(0),
                info: PodInfo::from_api(&pod).context("a pod has ended")?,
                zone: ZONE,
                created: now,
            };
            let model = self.pods.entry(pod.name_any()).or_insert(new_pod).clone();

            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
            match node.and_then(|name| self.id_of(name)) {
                Some(id) if !bound.contains(&model.id) => self.cluster.bind(model, id, now),
                None if is_unschedulable(&pod) => self.cluster.pending.push(model),
                Some(_) | None => {}
            }
        }
        Ok(())
    }

    fn id_of(&self, name: &str) -> Option<NodeId> {
        let mut ids = self.machines.keys().copied();
        ids.find(|id| id.to_string() == name)
    }
}

fn is_unschedulable(pod: &api::Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    conditions
        .flatten()
        .any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}
