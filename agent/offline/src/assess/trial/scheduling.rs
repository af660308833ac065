//! Places a trial's pods with the scheduler model, and names the bottleneck when one fits nowhere.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_core::model::{Resource, Resources};
use plimsoll_scheduler::{
    AllocationEstimate, ResourceName, allocated_percent, filter_pod_conflicts, score,
};

use super::{Bottleneck, NodeSupply, Sizing, Trial, node::Arrival};

/// The scheduler of a large cluster stops looking once it has found this many nodes for a pod.
const SCORED_NODES: usize = 100;
/// Pods that arrive together are placed largest first, but each counts as up to this many times its
/// size, by chance.
const MAX_SIZE_NOISE: f64 = 2.0;

impl Trial<'_> {
    /// Places every pod that runs at the trial's first step.
    pub(super) fn place_existing_pods(&mut self) -> Result<(), Bottleneck> {
        let mut pending = self.model.existing_at[&self.step].clone();
        pending.retain(|replica| !self.setup.layout.is_set_aside[*replica]);
        for &replica in &pending {
            let timeline = &self.model.pool.replicas[replica].timeline;
            self.start(replica, timeline.requests_at(self.step));
        }

        self.measure();
        self.place_all(pending, Arrival::Settled)
    }

    /// Ends, resizes and starts the replicas that changed at this step, and measures the nodes.
    pub(super) fn apply_changes(&mut self) -> Result<(), Bottleneck> {
        let mut pending = Vec::new();
        for change in &self.model.changes[self.step] {
            let replica = change.replica;
            if self.setup.layout.is_set_aside[replica] {
                continue;
            }

            match (change.requests, self.cluster.replicas[replica].node()) {
                (None, _) => {
                    self.runs[replica] = None;
                    self.unbind(replica);
                    self.may_shrink = true;
                }
                (Some(requests), Some(node)) => {
                    if !self.resize(replica, node, requests) {
                        pending.push(replica);
                    }
                }
                (Some(requests), None) => {
                    self.start(replica, requests);
                    pending.push(replica);
                }
            }
        }

        self.measure();
        if !pending.is_empty() {
            self.place_all(pending, Arrival::WarmingUp)?;
            self.end_warm_up();
        }
        Ok(())
    }

    /// Begins the replica's run that includes this step.
    fn start(&mut self, replica: usize, requests: Resources) {
        self.runs[replica] = self.model.pool.replicas[replica].timeline.run_at(self.step);
        self.set_requests(replica, requests);
    }

    fn set_requests(&mut self, replica: usize, recorded: Resources) {
        let requests = match self.setup.sizing {
            Sizing::Rightsized => self.model.workloads.rightsized_requests(replica),
            Sizing::Static(_) | Sizing::Plimsoll(_) => recorded,
        };
        self.cluster.set_requests(replica, requests);
    }

    /// Resizes a pod in place. If its node is too full for that, this leaves the pod on no node, and
    /// returns false.
    fn resize(&mut self, replica: usize, node: usize, requests: Resources) -> bool {
        self.publish(node);
        self.unbind(replica);
        self.set_requests(replica, requests);
        self.may_shrink = true;

        let resources = &self.cluster.nodes[node].info.resources;
        let fits = resources
            .filter(&self.cluster.replicas[replica].info.requests)
            .is_ok();
        if fits {
            self.bind(replica, node, Arrival::Settled);
        }
        fits
    }

    fn place_all(&mut self, mut pending: Vec<usize>, arrival: Arrival) -> Result<(), Bottleneck> {
        self.sort_for_placement(&mut pending);

        for replica in pending {
            let node = match (self.schedule(replica), self.setup.supply) {
                (Some(node), _) => node,
                (None, NodeSupply::Autoscaled(_)) => self.scale_up(replica),
                (None, NodeSupply::Fixed(_)) if self.limits.forces_placement => {
                    self.outcome.forced += 1;
                    self.emptiest_node()
                }
                (None, NodeSupply::Fixed(_)) => return Err(self.bottleneck_for(replica)),
            };
            self.bind(replica, node, arrival);
        }
        Ok(())
    }

    /// A random number from 0 to 1 for a replica, or for a replica and a node.
    ///
    /// It depends on nothing else that has happened in the trial. Two histories that are nearly alike
    /// then have nearly the same luck.
    fn chance(&self, replica: usize, node: Option<usize>) -> f64 {
        let of_replica = fastrand::Rng::with_seed(self.draw << 32 | replica as u64).u64(..);
        let offset = node.map_or(0, |node| node as u64 + 1);
        fastrand::Rng::with_seed(of_replica ^ offset).f64()
    }

    /// Puts first the pods that have the least choice of nodes, and then about the largest.
    pub(super) fn sort_for_placement(&self, replicas: &mut [usize]) {
        replicas.sort_by_cached_key(|replica| {
            let info = &self.cluster.replicas[*replica].info;
            let percent = allocated_percent(
                info.requests.cpu_and_memory(),
                self.model.largest_allocatable,
            );
            let noise = 1.0 + (MAX_SIZE_NOISE - 1.0) * self.chance(*replica, None);
            let size = (percent + 1) as f64 * noise;

            let choice = self.model.eligibility.node_count(*replica);
            (
                choice,
                !info.constraints.can_exclude_pods(),
                Reverse(size.to_bits()),
            )
        });
    }

    /// Returns the best node that takes a replica. Like the real scheduler, it goes round the cluster
    /// from where it last stopped, and breaks ties by chance.
    pub(super) fn schedule(&mut self, replica: usize) -> Option<usize> {
        let node_count = self.nodes.len();
        let requests = AllocationEstimate::requests_of(&self.cluster.replicas[replica].info);
        let mut best = None;
        let mut feasible_nodes = 0;
        // A node that would be fuller than this cannot beat the best so far.
        let mut percent_to_beat = f64::INFINITY;

        for _ in 0..node_count {
            if feasible_nodes == SCORED_NODES {
                break;
            }
            let node = self.next_scored_node;
            self.next_scored_node = if node + 1 < node_count { node + 1 } else { 0 };
            if !self.nodes[node].exists {
                continue;
            }

            self.publish(node);
            let percent = self.nodes[node].allocation.with(requests);
            if percent > percent_to_beat {
                feasible_nodes += 1;
            } else if self.takes(node, replica) {
                feasible_nodes += 1;
                let info = &self.cluster.nodes[node].info;
                let score = score(&self.cluster.replicas[replica].info, info);
                best = best.max(Some((
                    score,
                    self.chance(replica, Some(node)).to_bits(),
                    node,
                )));

                // A soft taint counts for more than any percentage.
                if info.taints.is_empty() {
                    percent_to_beat = percent_to_beat.min(percent + AllocationEstimate::MAX_ERROR);
                }
            }
        }
        best.map(|(_, _, node)| node)
    }

    /// Whether a node would take a replica now.
    pub(super) fn takes(&mut self, node: usize, replica: usize) -> bool {
        if !self.nodes[node].exists
            || !self
                .model
                .eligibility
                .allows(replica, self.nodes[node].source)
        {
            return false;
        }
        self.publish(node);

        let pod = &self.cluster.replicas[replica].info;
        let info = &self.cluster.nodes[node].info;
        self.nodes[node].closed_by.is_none()
            && info.resources.filter(&pod.requests).is_ok()
            && filter_pod_conflicts(&pod.constraints, info).is_ok()
    }

    fn emptiest_node(&self) -> usize {
        let fullness = |node: &usize| {
            let node = &self.cluster.nodes[*node];
            allocated_percent(node.requests(), node.real.allocatable)
        };
        (0..self.nodes.len()).min_by_key(fullness).unwrap_or(0)
    }

    /// Returns the most common reason for which the nodes that a replica could run on refuse it.
    fn bottleneck_for(&self, replica: usize) -> Bottleneck {
        let mut refusals = BTreeMap::<Bottleneck, usize>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if self.model.eligibility.allows(replica, node.source) {
                *refusals.entry(self.refusal(replica, index)).or_default() += 1;
            }
        }

        let most_common = refusals.into_iter().max_by_key(|(_, count)| *count);
        most_common.map_or(Bottleneck::Placement, |(bottleneck, _)| bottleneck)
    }

    /// Says why a node refuses a replica. What no amplification changes comes first.
    fn refusal(&self, replica: usize, index: usize) -> Bottleneck {
        let pod = &self.cluster.replicas[replica].info;
        let node = &self.cluster.nodes[index];
        if filter_pod_conflicts(&pod.constraints, &node.info).is_err() {
            return Bottleneck::Placement;
        }

        let mut short_of = self.nodes[index].closed_by;
        for resource in node.info.resources.insufficient(&pod.requests) {
            match resource {
                ResourceName::Cpu => short_of = Some(Resource::Cpu),
                ResourceName::Memory => short_of = Some(Resource::Memory),
                ResourceName::Extended(name) => return Bottleneck::ExtendedResource(name.into()),
                ResourceName::Pods => return Bottleneck::PodLimit,
            }
        }

        let resource = short_of.unwrap_or(Resource::Cpu);
        let wanted = node.requests() + pod.requests.cpu_and_memory();
        let cap = self.setup.sizing.caps()[resource];
        if wanted.get(resource) > node.real.allocatable.get(resource) * cap.0 {
            Bottleneck::RatioCap(resource)
        } else {
            Bottleneck::Usage(resource)
        }
    }
}
