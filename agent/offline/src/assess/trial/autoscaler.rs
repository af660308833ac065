//! A plain model of an autoscaler with the settings that Plimsoll advises, and the controller's
//! ratio for its pool.
//!
//! A node is added at once for a pod that fits nowhere, and is removed once its pods fit on the
//! others. New nodes are of the kinds that the pool has today.

use plimsoll_core::{
    decide::{
        HistorySlot,
        pool::{NodeSamples, PoolObservation, PoolRecord, UnschedulablePods},
    },
    model::{
        Autoscaler, DoNotEvict, Node, NodeSample, PoolState, Resource, Resources, names::ZONE,
    },
};

use super::{Sizing, Trial, node::Arrival};

/// Cluster Autoscaler keeps a node that is this much requested, at the advised setting.
pub(crate) const UTILIZATION_THRESHOLD: f64 = 0.85;
/// A node is not removed within this many steps of being added.
const MIN_NODE_AGE: usize = 2;
/// The autoscaler looks at the emptiest nodes, and gives up after this many have had to stay.
const MAX_FAILED_DRAINS: usize = 3;
/// With no change, it looks again after this many steps, since taints come and go.
const RECHECK_STEPS: usize = 12;
/// The controller asks this many agents for their load in each step.
const SAMPLED_NODES: usize = 64;

/// What the controller remembers of a pool, from one trial to the next.
#[derive(Default)]
pub(crate) struct PoolMemory {
    record: PoolRecord,
    /// The steps that all those trials have taken.
    clock: HistorySlot,
    /// The Node objects of a trial's nodes so far, by their index.
    nodes: Vec<Node>,
}

impl PoolMemory {
    pub(super) fn state(&self) -> Option<&PoolState> {
        self.record.state()
    }

    pub(super) fn advance(&mut self) {
        self.clock.0 += 1;
    }
}

impl Trial<'_> {
    /// Adds the first node in the pool's order that is not there and could run a replica.
    pub(super) fn scale_up(&mut self, replica: usize) -> usize {
        let eligibility = &self.model.eligibility;
        let is_suitable = |source| eligibility.allows(replica, source);

        let mut removed = self
            .nodes
            .iter()
            .map(|node| !node.exists && is_suitable(node.source));
        let mut position = removed.position(|is_usable| is_usable);

        // One round of the order has a node for any pod, unless a large pod has taken it.
        for left in (0..self.setup.layout.shared_nodes_now()).rev() {
            if position.is_some() {
                break;
            }
            let source = self.setup.layout.shared_node(self.nodes.len());
            let index = self.add_node(source);
            self.nodes[index].exists = false;
            if is_suitable(source) || left == 0 {
                position = Some(index);
            }
        }

        let index = position.unwrap_or(0);
        let node = &mut self.nodes[index];
        node.exists = true;
        node.added_at = self.step;
        node.closed_until = 0;
        index
    }

    /// Runs one pass of the controller's own code, which publishes the pool's ratio and reserve.
    pub(super) fn update_pool_ratio(&mut self, memory: &mut PoolMemory) {
        let Sizing::Plimsoll(policy) = self.setup.sizing else {
            return;
        };
        let Some(amplification) = &policy.amplification else {
            return;
        };

        for index in memory.nodes.len()..self.nodes.len() {
            memory.nodes.push(self.node_object(index));
        }
        let existing: Vec<usize> = (0..self.nodes.len())
            .filter(|node| self.nodes[*node].exists)
            .collect();
        let nodes: Vec<&Node> = existing.iter().map(|node| &memory.nodes[*node]).collect();

        // The nodes are in order of age, so a sample takes some of every age.
        let stride = existing.len().div_ceil(SAMPLED_NODES);
        let mut samples = NodeSamples::default();
        for &node in existing.iter().skip(self.step % stride).step_by(stride) {
            let name = memory.nodes[node].name.clone();
            samples.by_node.insert(name, self.sample_of(node));
        }

        let state = memory.record.update(&PoolObservation {
            now: memory.clock.start(),
            rule: &amplification.rule,
            nodes: &nodes,
            samples: Some(&samples),
            unschedulable: UnschedulablePods::default(),
        });
        self.may_shrink |= state.ratios() != self.pool_state.ratios();
        self.pool_state = state.clone();
    }

    fn node_object(&self, index: usize) -> Node {
        let pool_node = &self.model.pool.nodes[self.nodes[index].source];
        let zone = pool_node.zone().map(|zone| (ZONE.into(), zone.into()));
        Node {
            name: index.to_string(),
            labels: zone.into_iter().collect(),
            real: pool_node.size,
            status: pool_node.size,
            ..Node::default()
        }
    }

    fn sample_of(&self, node: usize) -> NodeSample {
        let requests = self.cluster.nodes[node].requests();
        let pod_requests = self.cluster.pods_on(node).map(|pod| pod.requests);
        NodeSample {
            requests,
            shared_requests: requests,
            usage: self.nodes[node].usage().to_resources(),
            largest_pod: pod_requests.fold(Resources::default(), Resources::max),
            ..NodeSample::default()
        }
    }

    /// Drains and removes the emptiest nodes, for as long as their pods fit on the others.
    pub(super) fn remove_spare_nodes(&mut self, autoscaler: Autoscaler) {
        if !self.may_shrink && !self.step.is_multiple_of(RECHECK_STEPS) {
            return;
        }
        self.may_shrink = false;

        let mut free = Resources::default();
        let mut candidates = Vec::new();
        for index in 0..self.nodes.len() {
            if !self.nodes[index].exists {
                continue;
            }
            self.publish(index);
            let node = &self.cluster.nodes[index];
            free = free + (node.info.resources.allocatable.cpu_and_memory() - node.requests());

            let is_new = self.step < self.nodes[index].added_at + MIN_NODE_AGE;
            self.may_shrink |= is_new;
            if !is_new && index >= self.setup.layout.min_shared_nodes() {
                candidates.push((self.utilization(index), index));
            }
        }
        candidates.sort_by(|left, right| left.0.total_cmp(&right.0));

        let mut failed_drains = 0;
        for (utilization, index) in candidates {
            let is_too_full =
                autoscaler == Autoscaler::ClusterAutoscaler && utilization >= UTILIZATION_THRESHOLD;
            if is_too_full || failed_drains == MAX_FAILED_DRAINS {
                return;
            }

            let size = self.cluster.nodes[index]
                .info
                .resources
                .allocatable
                .cpu_and_memory();
            let is_empty = self.cluster.nodes[index].replicas().is_empty();
            if !is_empty && !size.fits_within(free + self.daemon_requests(index)) {
                failed_drains += 1;
            } else if self.may_drain(index, autoscaler) {
                if self.drain(index) {
                    free = free + self.daemon_requests(index) - size;
                } else {
                    failed_drains += 1;
                }
            }
        }
    }

    /// The greater of the shares of a node's CPU and memory that are requested.
    fn utilization(&self, index: usize) -> f64 {
        let node = &self.cluster.nodes[index];
        let allocatable = node.info.resources.allocatable.cpu_and_memory();
        let share = |resource| node.requests().get(resource) / allocatable.get(resource).max(1.0);
        share(Resource::Cpu).max(share(Resource::Memory))
    }

    fn daemon_requests(&self, index: usize) -> Resources {
        let of_replicas: Resources = self.cluster.pods_on(index).map(|pod| pod.requests).sum();
        self.cluster.nodes[index].requests() - of_replicas
    }

    /// Whether the autoscaler would evict all of a node's pods.
    fn may_drain(&self, index: usize, autoscaler: Autoscaler) -> bool {
        self.cluster
            .pods_on(index)
            .all(|pod| match (pod.do_not_evict, autoscaler) {
                (Some(DoNotEvict::Annotated(_)), _) => false,
                (Some(DoNotEvict::NoController), Autoscaler::ClusterAutoscaler) => false,
                (_, Autoscaler::ClusterAutoscaler) => !pod.has_local_data,
                (_, Autoscaler::Karpenter) => true,
            })
    }

    /// Moves all of a node's pods to other nodes and removes it, or else changes nothing.
    fn drain(&mut self, index: usize) -> bool {
        let mut replicas = self.cluster.nodes[index].replicas().to_vec();
        self.sort_for_placement(&mut replicas);
        self.nodes[index].exists = false;

        for (moved, &replica) in replicas.iter().enumerate() {
            let Some(destination) = self.schedule(replica) else {
                self.nodes[index].exists = true;
                for &replica in &replicas[..moved] {
                    self.unbind(replica);
                    self.bind(replica, index, Arrival::Settled);
                }
                return false;
            };
            self.unbind(replica);
            self.bind(replica, destination, Arrival::Settled);
        }
        true
    }
}
