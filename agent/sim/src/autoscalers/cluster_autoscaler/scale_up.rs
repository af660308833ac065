//! Cluster Autoscaler's scale-up, which grows one node group in each loop.

use plimsoll_core::model::{Millicores, Moment, Resource, Resources};

use super::{ClusterAutoscaler, NodeTemplate, is_destination, is_upcoming};
use crate::autoscalers::cluster::{Cluster, ModelPod, Space, Zone};

/// The nodes that one group would need for its waiting pods.
struct ScaleUpOption {
    zone: Zone,
    nodes: usize,
    /// The share of the new nodes' capacity that those pods would leave unrequested.
    waste: f64,
}

impl ClusterAutoscaler {
    pub(super) fn scale_up(&mut self, cluster: &mut Cluster, now: Moment) {
        let waiting = self.pods_without_a_place(cluster);

        // The autoscaler waits for more pods while all of them have only just been created.
        if waiting.iter().all(|pod| pod.created == now) {
            return;
        }

        let is_resting = |zone: &Zone| {
            self.backoff_until
                .get(zone)
                .is_some_and(|until| now < *until)
        };
        let least_waste = self
            .settings
            .zones
            .iter()
            .filter(|zone| !is_resting(zone))
            .filter_map(|zone| self.estimate(cluster, *zone, &waiting))
            .min_by(|a, b| a.waste.total_cmp(&b.waste));

        if let Some(option) = least_waste {
            for _ in 0..option.nodes {
                cluster.order(self.settings.machine, option.zone, now);
            }
            self.last_scale_up = Some(now);
        }
    }

    /// The Pending pods and those of draining nodes that fit no node, existing or upcoming.
    fn pods_without_a_place<'a>(&self, cluster: &'a Cluster) -> Vec<&'a ModelPod> {
        let leaving = cluster.nodes().filter(|node| node.removal.is_some());
        let leaving_pods = leaving.flat_map(|node| node.pods());
        let mut pods: Vec<_> = cluster.pending.iter().chain(leaving_pods).collect();
        if pods.is_empty() {
            return pods;
        }

        let mut spaces = Vec::new();
        for node in cluster.nodes() {
            if is_upcoming(node) {
                spaces.extend(self.new_node(cluster, node.zone, &self.template(node.zone)));
            } else if is_destination(node) {
                spaces.push(Space::of(node));
            }
        }

        pods.retain(|pod| !spaces.iter_mut().any(|space| space.try_add(pod)));
        pods
    }

    /// The space on a copy of the template, unless its taints keep pods off.
    fn new_node(&self, cluster: &Cluster, zone: Zone, template: &NodeTemplate) -> Option<Space> {
        let resources = cluster.empty_node(template.allocatable, self.settings.machine.max_pods);
        template.takes_pods().then_some(Space { zone, resources })
    }

    /// Packs the pods on copies of the group's template, first fit and the largest first.
    fn estimate(
        &self,
        cluster: &Cluster,
        zone: Zone,
        waiting: &[&ModelPod],
    ) -> Option<ScaleUpOption> {
        let template = self.template(zone);
        let empty = self.new_node(cluster, zone, &template)?;

        let in_use: Millicores = cluster.nodes().map(|node| node.capacity.cpu).sum();
        let max_nodes = (self.settings.cpu_limit - in_use).0 / template.capacity.cpu.0.max(1);

        let mut pods = waiting.to_vec();
        let size = |pod: &ModelPod| sum_of_shares(pod.requests(), template.allocatable);
        pods.sort_by(|a, b| size(b).total_cmp(&size(a)));

        let mut nodes: Vec<Space> = Vec::new();
        let mut placed = Resources::default();
        for pod in pods {
            if !nodes.iter_mut().any(|node| node.try_add(pod)) {
                let mut node = empty.clone();
                if nodes.len() as u64 >= max_nodes || !node.try_add(pod) {
                    continue;
                }
                nodes.push(node);
            }
            placed = placed + pod.requests();
        }

        let capacity: Resources = nodes.iter().map(|_| template.capacity).sum();
        (!nodes.is_empty()).then(|| ScaleUpOption {
            zone,
            nodes: nodes.len(),
            waste: 2.0 - sum_of_shares(placed, capacity),
        })
    }
}

fn sum_of_shares(amount: Resources, whole: Resources) -> f64 {
    let share = |resource| amount.get(resource) / whole.get(resource).max(1.0);
    share(Resource::Cpu) + share(Resource::Memory)
}
