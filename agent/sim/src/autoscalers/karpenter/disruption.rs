//! Karpenter's removal of nodes: those that are empty, those that have drifted, and consolidation.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_core::model::Moment;

use super::{Planner, homeless_pods, simulation::Simulation};
use crate::autoscalers::cluster::{
    Cluster, MachineType, ModelNode, NodeId, NodePhase, Removal, Zone,
};

const ROUND_INTERVAL: Duration = Duration::from_secs(10);
/// After a fruitless round, the next waits this long unless a pod or a node comes or goes.
const IDLE_TIME: Duration = Duration::from_mins(5);
/// A consolidation is simulated again after this long, and carried out only if it still works.
const VALIDATION_DELAY: Duration = Duration::from_secs(15);
/// A command whose replacements are not Ready after this long is called off.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(10);
/// One node in this many may be disrupted at a time.
const NODES_PER_DISRUPTION: usize = 10;

/// Nodes to remove, and the machines to order in their place.
#[derive(Clone)]
struct Command {
    nodes: Vec<NodeId>,
    replacements: Vec<(MachineType, Zone)>,
}

/// A command whose nodes are tainted, and wait for their replacements.
struct QueuedCommand {
    nodes: Vec<NodeId>,
    replacements: Vec<NodeId>,
    since: Moment,
}

/// The state of the disruption controller.
#[derive(Default)]
pub(super) struct Disruption {
    next_round: Moment,
    /// The time and the cluster's count of changes at the last round that found nothing.
    fruitless_round: Option<(Moment, u64)>,
    /// The consolidation that is to be validated at `next_round`.
    proposed: Option<Command>,
    queue: Vec<QueuedCommand>,
}

impl Disruption {
    pub(super) fn step(
        &mut self,
        planner: Planner,
        nominated: &BTreeMap<NodeId, Moment>,
        cluster: &mut Cluster,
        now: Moment,
    ) {
        self.queue.retain(|command| !command.advance(cluster, now));
        if now < self.next_round {
            return;
        }
        self.next_round = now + ROUND_INTERVAL;

        let is_idle = self.fruitless_round.is_some_and(|(at, changes)| {
            changes == cluster.membership_changes() && now.since(at) < IDLE_TIME
        });
        if is_idle {
            return;
        }

        let round = Round::new(planner, nominated, cluster, now);
        let command = match self.proposed.take() {
            Some(proposed) => round.validate(proposed),
            None => self.propose(&round),
        };
        if let Some(command) = command {
            self.enqueue(command, cluster, now);
        }
    }

    /// Calls off every command, as a restart does.
    pub(super) fn abandon(&mut self, cluster: &mut Cluster) {
        for command in std::mem::take(self).queue {
            command.set_removal(cluster, None);
        }
    }

    /// Returns a command that needs no validation, or keeps one that does for the next round.
    fn propose(&mut self, round: &Round) -> Option<Command> {
        self.proposed = round.remove_empty();
        if self.proposed.is_none() {
            if let Some(command) = round.replace_drifted() {
                return Some(command);
            }
            self.proposed = round
                .consolidate_several()
                .or_else(|| round.consolidate_one());
        }

        if self.proposed.is_some() {
            self.next_round = round.now + VALIDATION_DELAY;
        } else if round.is_complete {
            self.fruitless_round = Some((round.now, round.cluster.membership_changes()));
        }
        None
    }

    fn enqueue(&mut self, command: Command, cluster: &mut Cluster, now: Moment) {
        let order = |(machine, zone)| cluster.order(machine, zone, now);
        let queued = QueuedCommand {
            nodes: command.nodes,
            replacements: command.replacements.into_iter().map(order).collect(),
            since: now,
        };

        queued.set_removal(cluster, Some(Removal::Tainted));
        self.queue.push(queued);
        self.next_round = now;
    }
}

impl QueuedCommand {
    /// Begins the drain once the replacements are Ready. Returns whether the command is over.
    fn advance(&self, cluster: &mut Cluster, now: Moment) -> bool {
        let phases = || {
            self.replacements
                .iter()
                .map(|id| cluster.node(*id).map(|node| node.phase))
        };
        let has_failed = phases().any(|phase| phase.is_none());

        if phases().all(|phase| phase == Some(NodePhase::Ready)) {
            self.set_removal(cluster, Some(Removal::Draining));
        } else if has_failed || now.since(self.since) >= COMMAND_TIMEOUT {
            self.set_removal(cluster, None);
        } else {
            return false;
        }
        true
    }

    fn set_removal(&self, cluster: &mut Cluster, removal: Option<Removal>) {
        for id in &self.nodes {
            cluster.update(*id, |node| node.removal = removal);
        }
    }
}

/// One look at the cluster.
struct Round<'a> {
    planner: Planner<'a>,
    cluster: &'a Cluster,
    now: Moment,
    /// The nodes that may be disrupted, those that save the most for each pod first.
    candidates: Vec<&'a ModelNode>,
    /// How many more nodes may be disrupted now.
    budget: usize,
    /// No node was left out for a reason that passes without a pod or a node coming or going.
    is_complete: bool,
}

impl<'a> Round<'a> {
    fn new(
        planner: Planner<'a>,
        nominated: &BTreeMap<NodeId, Moment>,
        cluster: &'a Cluster,
        now: Moment,
    ) -> Self {
        let mut candidates: Vec<_> = cluster
            .nodes()
            .filter(|node| node.is_in_service() && !nominated.contains_key(&node.id))
            .filter(|node| !cluster.has_blocked_pod(node))
            .collect();
        let saving_per_pod = |node: &ModelNode| node.machine.price / (1 + node.pods().len()) as f64;
        candidates.sort_by(|a, b| saving_per_pod(b).total_cmp(&saving_per_pod(a)));

        let is_initialized =
            |node: &&ModelNode| matches!(node.phase, NodePhase::Ready | NodePhase::Unreachable);
        let initialized = || cluster.nodes().filter(is_initialized);
        let disrupted = initialized().filter(|node| !node.is_in_service()).count();
        let allowed = initialized().count().div_ceil(NODES_PER_DISRUPTION);

        Self {
            planner,
            cluster,
            now,
            candidates,
            budget: allowed.saturating_sub(disrupted),
            is_complete: nominated.is_empty() && cluster.exhausted_budgets.is_empty(),
        }
    }

    /// Whether the node has had no pod event for `consolidateAfter`.
    fn is_quiet(&self, node: &ModelNode) -> bool {
        self.now.since(node.last_pod_event()) >= self.planner.settings.consolidate_after
    }

    fn consolidatable(&self) -> Vec<&'a ModelNode> {
        let candidates = self.candidates.iter().copied();
        candidates.filter(|node| self.is_quiet(node)).collect()
    }

    fn remove_empty(&self) -> Option<Command> {
        let empty = self
            .consolidatable()
            .into_iter()
            .filter(|node| node.pods().is_empty());
        let nodes: Vec<_> = empty.take(self.budget).map(|node| node.id).collect();

        let replacements = Vec::new();
        (!nodes.is_empty()).then_some(Command {
            nodes,
            replacements,
        })
    }

    /// Replaces one drifted node, by as many as its pods need.
    fn replace_drifted(&self) -> Option<Command> {
        if self.budget == 0 {
            return None;
        }
        let mut drifted = self.candidates.iter().filter(|node| node.is_drifted);
        drifted.find_map(|node| self.simulate(&[node], &[]))
    }

    /// Searches for the most of the first candidates that can go together.
    fn consolidate_several(&self) -> Option<Command> {
        let candidates = self.consolidatable();

        let mut best = None;
        let mut fewest = 2;
        let mut most = candidates.len().min(self.budget);
        while fewest <= most {
            let count = fewest.midpoint(most);
            if let Some(command) = self.consolidate(&candidates[..count]) {
                best = Some(command);
                fewest = count + 1;
            } else {
                most = count - 1;
            }
        }
        best
    }

    fn consolidate_one(&self) -> Option<Command> {
        if self.budget == 0 {
            return None;
        }
        let mut candidates = self.consolidatable().into_iter();
        candidates.find_map(|node| self.consolidate(&[node]))
    }

    /// Returns the command that deletes these nodes, or replaces them by one cheaper node.
    fn consolidate(&self, nodes: &[&ModelNode]) -> Option<Command> {
        let restless = self
            .cluster
            .nodes()
            .filter(|node| node.is_in_service() && !self.is_quiet(node));
        let restless: Vec<_> = restless.map(|node| node.id).collect();
        let command = self.simulate(nodes, &restless)?;

        match command.replacements[..] {
            [] => Some(command),
            [(machine, _)] => {
                let price: f64 = nodes.iter().map(|node| node.machine.price).sum();
                let is_same_type = nodes.iter().any(|node| node.machine == machine);
                (machine.price < price && !is_same_type).then_some(command)
            }
            _ => None,
        }
    }

    /// Returns `None` unless each pod of `nodes` has a place on a Ready node or on a new one.
    fn simulate(&self, nodes: &[&ModelNode], no_destinations: &[NodeId]) -> Option<Command> {
        let ids: Vec<_> = nodes.iter().map(|node| node.id).collect();
        let moving = || nodes.iter().flat_map(|node| node.pods());
        let pods = homeless_pods(self.cluster).chain(moving()).collect();

        let excluded = [&ids, no_destinations].concat();
        let simulation = Simulation::run(self.planner, self.cluster, &excluded, pods);
        if moving().any(|pod| simulation.unsettled.contains(&pod.id)) {
            return None;
        }

        let replacements = simulation.new_nodes.iter();
        Some(Command {
            nodes: ids,
            replacements: replacements
                .map(|node| (node.cheapest(), node.zone))
                .collect(),
        })
    }

    /// Returns the command again if its nodes are still candidates, and it still comes out alike.
    fn validate(&self, proposed: Command) -> Option<Command> {
        let mut nodes = self.consolidatable();
        nodes.retain(|node| proposed.nodes.contains(&node.id));
        if nodes.len() != proposed.nodes.len() || nodes.len() > self.budget {
            return None;
        }

        let are_empty = nodes.iter().all(|node| node.pods().is_empty());
        if are_empty && proposed.replacements.is_empty() {
            return Some(proposed);
        }
        let command = self.consolidate(&nodes)?;
        (command.replacements.len() == proposed.replacements.len()).then_some(command)
    }
}
