//! A model of Karpenter, with one NodePool.
//!
//! Karpenter believes a Node's own size, and plans new nodes at their real size. It treats every taint
//! as hard, and copies none.

mod disruption;
mod simulation;

use std::{collections::BTreeMap, time::Duration};

use plimsoll_core::model::{Bytes, Millicores, Moment};

use self::{disruption::Disruption, simulation::Simulation};
use super::cluster::{Cluster, MachineType, ModelPod, NodeId, NodePhase};

/// How often pods that still wait are looked at again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// A machine that has not registered after this long is given up.
const LAUNCH_TIMEOUT: Duration = Duration::from_mins(5);
/// A node that a pass has promised to a pod is no candidate for removal for this long.
const NOMINATION_TIME: Duration = Duration::from_secs(20);

/// The fields of a NodePool.
#[derive(Clone, Debug)]
pub struct KarpenterSettings {
    pub machine_types: Vec<MachineType>,
    /// The most CPU capacity that the pool's nodes may have together.
    pub cpu_limit: Millicores,
    pub consolidate_after: Duration,
}

/// Karpenter's state.
pub struct Karpenter {
    settings: KarpenterSettings,
    /// The least memory capacity that has been seen of each machine type, by its index. The AWS
    /// provider learns this from registered Nodes, and plans with it.
    learned_memory: BTreeMap<usize, Bytes>,
    /// The cluster's count of changes when new nodes were last looked for.
    learned_at_changes: u64,
    last_pass: Option<Moment>,
    nominated_at: BTreeMap<NodeId, Moment>,
    disruption: Disruption,
}

impl Karpenter {
    pub fn new(settings: KarpenterSettings) -> Self {
        Self {
            settings,
            learned_memory: BTreeMap::new(),
            learned_at_changes: 0,
            last_pass: None,
            nominated_at: BTreeMap::new(),
            disruption: Disruption::default(),
        }
    }

    pub(super) fn step(&mut self, cluster: &mut Cluster, now: Moment) {
        self.learn_from_new_nodes(cluster);
        give_up_failed_launches(cluster, now);
        self.provision(cluster, now);

        self.nominated_at
            .retain(|_, at| now.since(*at) < NOMINATION_TIME);
        let planner = Planner {
            settings: &self.settings,
            learned_memory: &self.learned_memory,
        };
        self.disruption
            .step(planner, &self.nominated_at, cluster, now);
    }

    pub(super) fn restart(&mut self, cluster: &mut Cluster) {
        self.disruption.abandon(cluster);
        self.learned_memory.clear();
        self.learn_memory(cluster, |phase| phase != NodePhase::Ordered);
    }

    /// Whether some machine type is believed to have more memory than it has.
    pub fn overestimates_memory(&self) -> bool {
        self.learned_memory.iter().any(|(index, learned)| {
            *learned > self.settings.machine_types[*index].real.capacity.memory
        })
    }

    fn learn_from_new_nodes(&mut self, cluster: &Cluster) {
        if self.learned_at_changes != cluster.membership_changes() {
            self.learned_at_changes = cluster.membership_changes();
            self.learn_memory(cluster, |phase| phase == NodePhase::Registered);
        }
    }

    fn learn_memory(&mut self, cluster: &Cluster, is_read: impl Fn(NodePhase) -> bool) {
        for node in cluster.nodes().filter(|node| is_read(node.phase)) {
            let mut machine_types = self.settings.machine_types.iter();
            if let Some(index) = machine_types.position(|machine| *machine == node.machine) {
                let seen = node.capacity.memory;
                let learned = self.learned_memory.entry(index).or_insert(seen);
                *learned = seen.min(*learned);
            }
        }
    }

    /// Orders nodes for the pods that wait, and for those of nodes that are being removed.
    fn provision(&mut self, cluster: &mut Cluster, now: Moment) {
        let has_new_pod = cluster
            .pending
            .iter()
            .any(|pod| self.last_pass.is_none_or(|pass| pod.created > pass));
        let is_retry_due = self
            .last_pass
            .is_none_or(|pass| now.since(pass) >= RETRY_INTERVAL);
        if !has_new_pod && !is_retry_due {
            return;
        }

        let pods: Vec<_> = homeless_pods(cluster).collect();
        if pods.is_empty() {
            return;
        }
        self.last_pass = Some(now);

        let planner = Planner {
            settings: &self.settings,
            learned_memory: &self.learned_memory,
        };
        let simulation = Simulation::run(planner, cluster, &[], pods);

        for id in &simulation.used_nodes {
            self.nominated_at.insert(*id, now);
        }
        for planned in simulation.new_nodes {
            cluster.order(planned.cheapest(), planned.zone, now);
        }
    }
}

/// What a simulation needs to know of the NodePool.
#[derive(Clone, Copy)]
struct Planner<'a> {
    settings: &'a KarpenterSettings,
    learned_memory: &'a BTreeMap<usize, Bytes>,
}

/// The pods that wait for a node, or are about to.
fn homeless_pods(cluster: &Cluster) -> impl Iterator<Item = &ModelPod> {
    let leaving = cluster.nodes().filter(|node| node.removal.is_some());
    cluster
        .pending
        .iter()
        .chain(leaving.flat_map(|node| node.pods()))
}

fn give_up_failed_launches(cluster: &mut Cluster, now: Moment) {
    let failed: Vec<_> = cluster
        .nodes()
        .filter(|node| node.phase == NodePhase::Ordered)
        .filter(|node| now.since(node.phase_since) >= LAUNCH_TIMEOUT)
        .map(|node| node.id)
        .collect();

    for id in failed {
        cluster.delete(id);
    }
}
