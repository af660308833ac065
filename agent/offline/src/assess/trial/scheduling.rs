//! Places a trial's pods with the scheduler model, and names the bottleneck when one fits nowhere.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use plimsoll_core::model::{Millicores, Resource};
use plimsoll_scheduler::{
    NodeScore, ResourceName, allocated_percent, filter_node, filter_pod_conflicts, score,
};

use super::{Bottleneck, CpuClaim, Trial};
use crate::assess::loads::ReplicaChange;

/// The scheduler of a large cluster scores this many nodes for a pod.
const SCORED_NODES: usize = 100;

/// A node that is considered for a pod. The greatest is the best, and of equals the first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScoredNode {
    score: NodeScore,
    index: Reverse<usize>,
}

impl Trial<'_> {
    /// Takes each changed replica off its node, and schedules those that go on running.
    pub(super) fn apply_changes(&mut self, changes: Vec<ReplicaChange>) -> Result<(), Bottleneck> {
        // Of two changes to one replica, the later counts.
        let latest: BTreeMap<_, _> = changes
            .into_iter()
            .map(|change| (change.replica, change.requests))
            .collect();

        let mut pending = Vec::new();
        for (replica, requests) in latest {
            if let Some(node) = self.cluster.unbind(replica) {
                self.agents[node].published_at = None;
            }
            if let Some(requests) = requests {
                self.cluster.set_requests(replica, requests);
                pending.push(replica);
            }
        }

        // DaemonSets' and static pods come first, and then the largest.
        let node_size = self.cluster.nodes[0].real.allocatable;
        pending.sort_by_cached_key(|replica| {
            let is_pinned = self.pool.replicas[*replica].pinned_node.is_some();
            let requests = self.cluster.replicas[*replica].pod.requests;
            Reverse((is_pinned, allocated_percent(requests, node_size)))
        });

        for replica in pending {
            self.place(replica)?;
        }
        Ok(())
    }

    fn place(&mut self, replica: usize) -> Result<(), Bottleneck> {
        let node_count = self.cluster.nodes.len();

        let node = match self.pool.replicas[replica].pinned_node {
            // A pinned pod goes with its node.
            Some(node) if node >= node_count => return Ok(()),
            Some(node) => node,
            None => match self.schedule(replica) {
                Ok(node) => node,
                Err(bottleneck) if !self.limits.forces_placement => return Err(bottleneck),
                Err(_) => {
                    self.outcome.forced += 1;
                    let best = (0..node_count).max_by_key(|node| self.scored(replica, *node));
                    best.unwrap_or(0)
                }
            },
        };

        self.cluster.bind(replica, node);
        self.agents[node].published_at = None;

        let node = &self.cluster.nodes[node];
        for resource in Resource::ALL {
            let real = node.real.allocatable.get(resource).max(1.0);
            let ratio = node.requests().get(resource) / real;
            self.outcome.ratio[resource] = self.outcome.ratio[resource].max(ratio);
        }
        Ok(())
    }

    /// Returns the best node for a replica, or the most common reason for which nodes refused it.
    ///
    /// Like the real scheduler, it scores a batch of nodes at a time and goes round the cluster.
    fn schedule(&mut self, replica: usize) -> Result<usize, Bottleneck> {
        let node_count = self.cluster.nodes.len();
        let mut refusals = BTreeMap::<Bottleneck, usize>::new();

        for already_scored in (0..node_count).step_by(SCORED_NODES) {
            let start = self.next_scored_node;
            let end = start + SCORED_NODES.min(node_count - already_scored);
            self.next_scored_node = end % node_count;

            let batch = (start..end).map(|index| self.scored(replica, index % node_count));
            if let Some(node) = self.best_of(batch.collect(), replica, &mut refusals) {
                return Ok(node);
            }
        }

        let most_common = refusals.into_iter().max_by_key(|(_, count)| *count);
        Err(most_common.map_or(Bottleneck::Placement, |(bottleneck, _)| bottleneck))
    }

    /// Returns the best of these nodes that takes the replica, and counts the others' refusals.
    ///
    /// Running an agent is costly, so nodes are scored by what they last published. Only the best
    /// one's agent is asked afresh.
    fn best_of(
        &mut self,
        mut nodes: BinaryHeap<ScoredNode>,
        replica: usize,
        refusals: &mut BTreeMap<Bottleneck, usize>,
    ) -> Option<usize> {
        while let Some(best) = nodes.pop() {
            let Reverse(node) = best.index;
            if let Err(bottleneck) = self.filter_constraints(replica, node) {
                *refusals.entry(bottleneck).or_default() += 1;
                continue;
            }

            let published_at = self.agents[node].published_at;
            if published_at != Some(self.step) {
                self.publish(node);
            }
            // With other pods the node's size may be quite another, so it competes again.
            if published_at.is_none() {
                nodes.push(self.scored(replica, node));
                continue;
            }

            match self.filter_resources(replica, node) {
                Ok(()) => return Some(node),
                Err(bottleneck) => *refusals.entry(bottleneck).or_default() += 1,
            }
        }
        None
    }

    fn scored(&self, replica: usize, node: usize) -> ScoredNode {
        let pod = &self.cluster.replicas[replica].info;
        ScoredNode {
            score: score(pod, &self.cluster.nodes[node].info),
            index: Reverse(node),
        }
    }

    /// Checks what no amplification changes.
    fn filter_constraints(&self, replica: usize, node: usize) -> Result<(), Bottleneck> {
        let replica = &self.cluster.replicas[replica];
        let node = &self.cluster.nodes[node];
        let constraints = &replica.info.constraints;

        let is_placeable = filter_node(constraints, &node.info).is_ok()
            && replica.pod.requests.fits_within(node.real.allocatable)
            && filter_pod_conflicts(constraints, &node.info).is_ok();
        if !is_placeable {
            return Err(Bottleneck::Placement);
        }

        for resource in node.info.resources.insufficient(&replica.info.requests) {
            match resource {
                ResourceName::Cpu | ResourceName::Memory => {}
                ResourceName::Extended(name) => {
                    return Err(Bottleneck::ExtendedResource(name.to_owned()));
                }
                ResourceName::Pods => return Err(Bottleneck::PodLimit),
            }
        }
        Ok(())
    }

    /// Checks what the node's agent decides: the amplified size and the taints.
    fn filter_resources(&self, replica: usize, node: usize) -> Result<(), Bottleneck> {
        let resources = &self.cluster.nodes[node].info.resources;
        for resource in resources.insufficient(&self.cluster.replicas[replica].info.requests) {
            match resource {
                ResourceName::Cpu => return Err(self.why_full(replica, node, Resource::Cpu)),
                ResourceName::Memory => return Err(self.why_full(replica, node, Resource::Memory)),
                ResourceName::Extended(_) | ResourceName::Pods => {}
            }
        }

        if self.lacks_exclusive_cores(replica, node) {
            return Err(Bottleneck::Usage(Resource::Cpu));
        }

        if self.agents[node].has_taint {
            let load = self.load_of(node);
            let fuller = if load.memory > load.cpu {
                Resource::Memory
            } else {
                Resource::Cpu
            };
            return Err(Bottleneck::Usage(fuller));
        }
        Ok(())
    }

    /// Says whether it is the policy's cap or the pods' use that keeps a node too small for a pod.
    fn why_full(&self, replica: usize, node: usize, resource: Resource) -> Bottleneck {
        let node = &self.cluster.nodes[node];
        let wanted = node.requests() + self.cluster.replicas[replica].pod.requests;
        let cap = match &self.policy.amplification {
            Some(amplification) => amplification.rule.static_ratio[resource].0,
            None => 1.0,
        };

        if wanted.get(resource) > node.real.allocatable.get(resource) * cap {
            Bottleneck::RatioCap(resource)
        } else {
            Bottleneck::Usage(resource)
        }
    }

    /// Kubelet has only real cores to give to pods that want their own.
    fn lacks_exclusive_cores(&self, replica: usize, node: usize) -> bool {
        let is_exclusive =
            |replica: usize| matches!(self.cpu_claims[replica], CpuClaim::Exclusive(_));
        if !is_exclusive(replica) {
            return false;
        }

        let node = &self.cluster.nodes[node];
        let requested = |replica: usize| self.cluster.replicas[replica].pod.requests.cpu;
        let others = node.replicas().iter().copied();
        let taken: Millicores = others
            .filter(|other| is_exclusive(*other))
            .map(requested)
            .sum();
        taken + requested(replica) > node.real.allocatable.cpu
    }
}
