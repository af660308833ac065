//! Karpenter's own simulation of the scheduler, which provisioning and disruption both use.
//!
//! It is first fit, where the real scheduler spreads. So its plan may not come true.

use std::{cmp::Reverse, collections::BTreeSet};

use plimsoll_core::model::{Millicores, Resources};

use super::Planner;
use crate::autoscalers::cluster::{
    Cluster, MachineType, ModelNode, ModelPod, NodeId, NodePhase, PodId, Space, Zone,
};

/// A node that a simulation would order.
pub(super) struct PlannedNode {
    pub(super) zone: Zone,
    /// The machine types that hold all of its pods, each with the space that would be left. There is
    /// always at least one.
    options: Vec<(MachineType, Space)>,
    pods: usize,
}

impl PlannedNode {
    pub(super) fn cheapest(&self) -> MachineType {
        let (first, _) = self.options[0];
        let machines = self.options.iter().map(|(machine, _)| *machine);
        machines.fold(first, |best, machine| {
            if machine.price < best.price {
                machine
            } else {
                best
            }
        })
    }

    /// Adds the pod if any of the machine types still holds it, and drops the types that do not.
    fn try_add(&mut self, pod: &ModelPod) -> bool {
        let holds_pod =
            |(_, space): &(MachineType, Space)| space.resources.filter(&pod.info.requests).is_ok();
        if self.zone != pod.zone || !self.options.iter().any(holds_pod) {
            return false;
        }

        self.options.retain_mut(|(_, space)| space.try_add(pod));
        self.pods += 1;
        true
    }

    fn largest_capacity(&self) -> Millicores {
        let capacities = self
            .options
            .iter()
            .map(|(machine, _)| machine.real.capacity.cpu);
        capacities.max().unwrap_or_default()
    }
}

/// Where a simulation has put its pods.
#[derive(Default)]
pub(super) struct Simulation {
    pub(super) new_nodes: Vec<PlannedNode>,
    /// The existing nodes that were given a pod.
    pub(super) used_nodes: BTreeSet<NodeId>,
    /// The pods that found no place, or only one on a node that is still starting.
    pub(super) unsettled: BTreeSet<PodId>,
}

impl Simulation {
    /// Places the pods, the largest first, on any node but the `excluded`.
    pub(super) fn run(
        planner: Planner,
        cluster: &Cluster,
        excluded: &[NodeId],
        mut pods: Vec<&ModelPod>,
    ) -> Self {
        pods.sort_by_key(|pod| Reverse((pod.requests().cpu, pod.requests().memory)));

        let mut existing: Vec<_> = cluster
            .nodes()
            .filter(|node| is_destination(node) && !excluded.contains(&node.id))
            .map(|node| (node, Space::of(node)))
            .collect();
        existing.sort_by_key(|(node, _)| node.phase != NodePhase::Ready);

        let counted = cluster
            .nodes()
            .filter(|node| node.removal.is_none() && !excluded.contains(&node.id));
        let capacity: Millicores = counted.map(|node| node.capacity.cpu).sum();

        let mut simulation = Self::default();
        for pod in pods {
            let mut candidates = existing.iter_mut();
            if let Some(node) =
                candidates.find_map(|(node, space)| space.try_add(pod).then_some(*node))
            {
                simulation.used_nodes.insert(node.id);
                if node.phase != NodePhase::Ready {
                    simulation.unsettled.insert(pod.id);
                }
            } else if !simulation.plan(planner, cluster, capacity, pod) {
                simulation.unsettled.insert(pod.id);
            }
        }
        simulation
    }

    /// Puts the pod on a planned node, or plans another. `capacity` is that of the existing nodes.
    fn plan(
        &mut self,
        planner: Planner,
        cluster: &Cluster,
        capacity: Millicores,
        pod: &ModelPod,
    ) -> bool {
        self.new_nodes.sort_by_key(|node| node.pods);
        if self.new_nodes.iter_mut().any(|node| node.try_add(pod)) {
            return true;
        }

        let planned: Millicores = self
            .new_nodes
            .iter()
            .map(PlannedNode::largest_capacity)
            .sum();
        let within_limit = planner.settings.cpu_limit - capacity - planned;

        let mut options = Vec::new();
        for (index, machine) in planner.settings.machine_types.iter().enumerate() {
            if machine.real.capacity.cpu <= within_limit {
                let allocatable = planner.expected_allocatable(index);
                let resources = cluster.empty_node(allocatable, machine.max_pods);
                let zone = pod.zone;
                options.push((*machine, Space { zone, resources }));
            }
        }

        let mut node = PlannedNode {
            zone: pod.zone,
            options,
            pods: 0,
        };
        let fits = node.try_add(pod);
        if fits {
            self.new_nodes.push(node);
        }
        fits
    }
}

impl Planner<'_> {
    /// The allocatable of a machine type, given the memory capacity that has been learned of it.
    fn expected_allocatable(self, index: usize) -> Resources {
        let real = self.settings.machine_types[index].real;
        let capacity = self
            .learned_memory
            .get(&index)
            .unwrap_or(&real.capacity.memory);
        let overhead = real.capacity.memory - real.allocatable.memory;

        Resources {
            cpu: real.allocatable.cpu,
            memory: *capacity - overhead,
        }
    }
}

/// Karpenter takes even a `PreferNoSchedule` taint as hard.
fn is_destination(node: &ModelNode) -> bool {
    node.removal.is_none() && node.phase != NodePhase::Unreachable && node.info.taints.is_empty()
}
