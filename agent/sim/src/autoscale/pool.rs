//! A simulated pool without its autoscaler and without Plimsoll: the cloud, the scheduler, and the
//! controllers that boot, drain and delete nodes.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_core::{
    decide::Clock,
    model::{Moment, Resources},
};
use plimsoll_scheduler::{filter, score};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::SliceRandom};

use super::{
    agent::DAEMON_SET_USE,
    setup::{DAEMON_SET_REQUESTS, Setup},
    workloads::Workloads,
};
use crate::{
    autoscalers::{Cluster, ModelNode, ModelPod, NodeId, NodePhase, PodId, Removal},
    timeline::{START, Timeline},
};

/// How long after it registers a node is Ready.
const REGISTRATION_TIME: Duration = Duration::from_secs(15);
/// How long after its machine dies a Node is marked unreachable.
const NODE_GRACE_PERIOD: Duration = Duration::from_secs(45);
/// How long after that its pods are replaced.
const POD_TOLERATION: Duration = Duration::from_mins(5);

/// A pod that the scheduler has just placed.
pub(super) struct Binding {
    pub(super) node: NodeId,
    pub(super) requests: Resources,
    pub(super) waited: Duration,
}

pub(super) struct SimPool {
    pub(super) time: Timeline,
    pub(super) clock: Clock,
    pub(super) cluster: Cluster,
    pub(super) workloads: Workloads,
    pub(super) cloud_has_capacity: bool,
    /// How many pods have been evicted, by an autoscaler or by Plimsoll.
    pub(super) moves: usize,
    /// The pods that were placed in the last step.
    pub(super) bindings: Vec<Binding>,

    /// The boot times come from a generator of their own, so that paired runs have the same ones.
    boot_times: SmallRng,
    max_boot_time: Duration,
    queue_order: SmallRng,
    /// When each ordered machine registers. One that the cloud could not supply has `None`.
    registrations: BTreeMap<NodeId, Option<Moment>>,
    /// When each machine that is doomed dies, or has died.
    deaths: BTreeMap<NodeId, Moment>,
    /// What the pods on each live machine use.
    loads: BTreeMap<NodeId, Resources>,
    /// The cluster's count of changes when the loads were added up.
    loads_as_of: u64,
}

impl SimPool {
    pub(super) fn new(setup: &Setup) -> Self {
        let time = Timeline::new(setup.seed);
        Self {
            clock: time.clock(),
            time,
            cluster: Cluster::new(DAEMON_SET_REQUESTS),
            workloads: Workloads::new(&setup.services, setup.zones()),
            cloud_has_capacity: true,
            moves: 0,
            bindings: Vec::new(),
            boot_times: SmallRng::seed_from_u64(setup.seed),
            max_boot_time: setup.max_boot_time(),
            queue_order: SmallRng::seed_from_u64(setup.seed),
            registrations: BTreeMap::new(),
            deaths: BTreeMap::new(),
            loads: BTreeMap::new(),
            loads_as_of: 0,
        }
    }

    /// The time since the run began.
    pub(super) fn elapsed(&self) -> Duration {
        self.clock.now.since(START)
    }

    pub(super) fn advance_clock(&mut self, step: Duration) {
        self.time.now = self.time.now + step;
        self.clock.now = self.time.now;
        self.clock.wall += step;
    }

    pub(super) fn is_alive(&self, node: NodeId) -> bool {
        self.deaths
            .get(&node)
            .is_none_or(|death| self.clock.now < *death)
    }

    /// Whether the machine is being paid for.
    pub(super) fn is_billed(&self, node: &ModelNode) -> bool {
        let was_not_supplied = self.registrations.get(&node.id) == Some(&None);
        !was_not_supplied && self.is_alive(node.id)
    }

    /// What a node's pods use, if it is Ready and its machine is alive.
    pub(super) fn load_of(&self, node: NodeId) -> Option<Resources> {
        self.loads.get(&node).copied()
    }

    pub(super) fn kill(&mut self, node: NodeId, after: Duration) {
        self.deaths.insert(node, self.clock.now + after);
    }

    /// Evicts a pod, whose Deployment replaces it.
    pub(super) fn move_pod(&mut self, pod: PodId) {
        self.workloads
            .replace(pod, &mut self.cluster, self.clock.now);
        self.moves += 1;
    }

    pub(super) fn evict_for_load(&mut self, pod: PodId, node: NodeId) {
        self.time
            .log(format!("Plimsoll evicts {pod:?} from {node}"));
        self.workloads.evict(pod, &mut self.cluster, self.clock.now);
        self.moves += 1;
    }

    /// Boots, drains and deletes nodes. Returns those that have just registered.
    pub(super) fn advance_nodes(&mut self) -> Vec<NodeId> {
        let is_in_transition =
            |node: &&ModelNode| !node.is_in_service() || self.deaths.contains_key(&node.id);
        let nodes = self.cluster.nodes().filter(is_in_transition);
        let nodes: Vec<_> = nodes
            .map(|node| (node.id, node.phase, node.phase_since, node.removal))
            .collect();

        let mut registered = Vec::new();
        for (id, phase, since, removal) in nodes {
            if !self.is_alive(id) {
                self.handle_dead_machine(id, phase, since);
            } else if phase == NodePhase::Ordered {
                if self.is_booted(id) {
                    self.set_phase(id, NodePhase::Registered);
                    registered.push(id);
                }
            } else if phase == NodePhase::Registered {
                if self.clock.now.since(since) >= REGISTRATION_TIME {
                    self.set_phase(id, NodePhase::Ready);
                }
            } else if removal == Some(Removal::Draining) {
                self.drain(id);
            }
        }
        registered
    }

    fn is_booted(&mut self, id: NodeId) -> bool {
        let now = self.clock.now;
        let registration = self.registrations.entry(id).or_insert_with(|| {
            let boot_time = self
                .max_boot_time
                .mul_f64(self.boot_times.random_range(0.4..=1.0));
            self.time.log(format!("{id} is ordered"));
            self.cloud_has_capacity
                .then(|| now + (boot_time - REGISTRATION_TIME))
        });

        let is_booted = registration.is_some_and(|time| time <= now);
        if is_booted {
            self.registrations.remove(&id);
        }
        is_booted
    }

    /// Evicts the pods that their disruption budgets let go, and deletes the node once it is empty.
    fn drain(&mut self, id: NodeId) {
        let pods = self.pods_on(id);
        if pods.is_empty() {
            self.delete(id);
        }

        for pod in pods {
            if self.workloads.may_evict(pod) {
                self.move_pod(pod);
            }
        }
    }

    /// Takes a dead machine's traffic away at once, and its pods and its Node as Kubernetes does.
    fn handle_dead_machine(&mut self, id: NodeId, phase: NodePhase, since: Moment) {
        let now = self.clock.now;

        if phase != NodePhase::Unreachable {
            for pod in self.pods_on(id) {
                self.workloads.set_unready(pod);
            }
            if self
                .deaths
                .get(&id)
                .is_some_and(|death| now.since(*death) >= NODE_GRACE_PERIOD)
            {
                self.set_phase(id, NodePhase::Unreachable);
            }
        } else if now.since(since) >= POD_TOLERATION {
            for pod in self.pods_on(id) {
                self.workloads.replace(pod, &mut self.cluster, now);
            }
            self.delete(id);
        }
    }

    fn delete(&mut self, id: NodeId) {
        self.time.log(format!("{id} is deleted"));
        self.cluster.delete(id);
        self.deaths.remove(&id);
    }

    fn set_phase(&mut self, id: NodeId, phase: NodePhase) {
        let now = self.clock.now;
        self.cluster.update(id, |node| {
            node.phase = phase;
            node.phase_since = now;
        });
    }

    fn pods_on(&self, id: NodeId) -> Vec<PodId> {
        let pods = self.cluster.node(id).into_iter().flat_map(ModelNode::pods);
        pods.map(|pod| pod.id).collect()
    }

    /// Places each Pending pod by the scheduler's own filter and score, not by an autoscaler's plan.
    pub(super) fn schedule(&mut self) {
        self.bindings.clear();

        // The order of a trace's rows must not decide which pods share a node.
        let mut queue = std::mem::take(&mut self.cluster.pending);
        queue.shuffle(&mut self.queue_order);

        for pod in queue {
            let Some(node) = self.best_node_for(&pod) else {
                self.cluster.pending.push(pod);
                continue;
            };

            self.bindings.push(Binding {
                node,
                requests: pod.requests(),
                waited: self.clock.now.since(pod.created),
            });
            self.workloads
                .bind(pod, node, &mut self.cluster, self.clock);
        }
    }

    fn best_node_for(&self, pod: &ModelPod) -> Option<NodeId> {
        let feasible = self.cluster.nodes().filter(|node| {
            node.zone == pod.zone && node.is_in_service() && filter(&pod.info, &node.info).is_ok()
        });
        let best = feasible
            .max_by_key(|node| (!node.is_deletion_candidate, score(&pod.info, &node.info)))?;
        Some(best.id)
    }

    /// Adds up each node's load again, if anything has changed. Returns whether something had.
    pub(super) fn update_loads(&mut self) -> bool {
        let changes = self.cluster.changes();
        if !self.workloads.has_changed && self.loads_as_of == changes {
            return false;
        }
        self.workloads.has_changed = false;
        self.loads_as_of = changes;

        let mut loads = BTreeMap::new();
        for node in self.cluster.nodes() {
            if node.phase == NodePhase::Ready && self.is_alive(node.id) {
                let used: Resources = node
                    .pods()
                    .iter()
                    .map(|pod| self.workloads.use_of(pod))
                    .sum();
                loads.insert(node.id, used + DAEMON_SET_USE);
            }
        }
        self.loads = loads;
        true
    }

    /// Describes a node in one line, for the report of a failure.
    pub(super) fn describe(&self, node: &ModelNode) -> String {
        let taints = node.info.taints.iter().map(|taint| taint.key.as_str());
        format!(
            "{} in zone {}: real {}; allocatable {}; requests {}; use {}; {} pods; taints [{}]",
            node.id,
            node.zone.0,
            node.machine.real.allocatable,
            node.allocatable(),
            node.requests(),
            self.load_of(node.id).unwrap_or_default(),
            node.pods().len(),
            taints.collect::<Vec<_>>().join(", ")
        )
    }
}
