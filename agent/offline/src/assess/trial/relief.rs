//! Takes pods off a trial's loaded nodes, by eviction and by rebalancing.
//!
//! The agent's pressure rule chooses a victim, and the controller's rebalancer a move. A pod leaves
//! only after the step has been counted, so even the quickest relief counts as five minutes late.

use std::sync::Arc;

use plimsoll_core::{
    decide::{HistorySlot, MovablePod, NodeLoad, NodeLoads, OfflineGovernor, Rebalancer},
    model::{Millicores, Moment, PodUid, PoolState, Resource, Workload},
    policy::{Balance, NodePolicy, Sourced},
};

use super::{NodeSupply, Sizing, Trial, node::Arrival};
use crate::{assess::history::STEPS_PER_HOUR, replay::UsageSample};

/// The default eviction budget lets one node in this many evict in a step.
const NODES_PER_EVICTING_NODE: usize = 10;
/// A workload has at most one pod moved in an hour, and an autoscaled node that has evicted one
/// takes none for as long.
const COOLDOWN_STEPS: usize = STEPS_PER_HOUR;
/// A node that could not be relieved is looked at again after this many steps.
const RETRY_STEPS: usize = 3;
/// The rebalancer is shown this many of the coolest nodes.
const MAX_TARGETS: usize = 8;

impl Trial<'_> {
    pub(super) fn relieve_nodes(&mut self) {
        let Sizing::Plimsoll(policy) = self.setup.sizing else {
            return;
        };
        let mut budget = self.nodes.len().div_ceil(NODES_PER_EVICTING_NODE);
        let mut coolest_nodes = None;

        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            if !node.exists || !node.is_above_steering(policy, 1.0) {
                node.above_threshold_since = None;
                continue;
            }
            node.above_threshold_since.get_or_insert(self.step);
            if budget == 0 || self.step < node.next_relief {
                continue;
            }

            let should_evict = self.should_evict(index, policy);
            let due_move = self.due_move(index, policy);
            if should_evict && self.evict(index, policy) {
                self.outcome.evictions += 1;
                budget -= 1;
            } else if let Some(balance) = due_move
                && self.rebalance(
                    index,
                    balance,
                    coolest_nodes.get_or_insert_with(|| self.coolest_nodes()),
                )
            {
                self.outcome.moves += 1;
                budget -= 1;
            } else if should_evict || due_move.is_some() {
                self.nodes[index].next_relief = self.step + RETRY_STEPS;
            }
        }
    }

    /// Whether the CPU pressure rule could act on a node. Running it costs too much to ask always.
    fn should_evict(&self, index: usize, policy: &NodePolicy) -> bool {
        let node = &self.cluster.nodes[index];
        let load = self.nodes[index].load().cpu;
        let pressure = policy.cpu_pressure.as_ref();

        pressure.is_some_and(|pressure| load >= pressure.rule.upper_bound.0)
            && node.requests().cpu > node.real.allocatable.cpu
            && node
                .replicas()
                .iter()
                .any(|replica| self.may_move(*replica))
    }

    /// Returns the rule by which a node is due to have a pod moved, if it is.
    fn due_move<'p>(&self, index: usize, policy: &'p NodePolicy) -> Option<&'p Sourced<Balance>> {
        let balance = policy.balance.as_ref()?;
        let steps_above = self.step + 1 - self.nodes[index].above_threshold_since?;
        let seconds_above = steps_above as u64 * HistorySlot::SECONDS.unsigned_abs();
        (seconds_above >= balance.rule.rebalance_after?.as_secs()).then_some(balance)
    }

    /// Whether a replica may leave its node, and its workload has had no pod do so in the last hour.
    fn may_move(&self, replica: usize) -> bool {
        let last_move = self.last_moves.get(&self.model.workloads.index_of(replica));
        let has_moved = last_move.is_some_and(|step| self.step < step + COOLDOWN_STEPS);
        self.model.pool.replicas[replica].is_movable && !has_moved
    }

    /// What a replica's node measures of it.
    fn measured_usage(&self, replica: usize, node: usize) -> UsageSample {
        let mut usage = self.usage_of(replica);
        usage.millicores *= self.nodes[node].slowdown();
        usage
    }

    /// Evicts the best victim that finds another node, and returns whether there was one.
    fn evict(&mut self, index: usize, policy: &NodePolicy) -> bool {
        let usage_of = |replica| self.measured_usage(replica, index);
        let mut snapshot = self.cluster.snapshot(index, self.step, usage_of);
        snapshot.usage.online_cpu = self.nodes[index].usage().cpu();
        snapshot.pool = Some(PoolState {
            most_idle_cpu: self.most_idle_cpu(),
            ..PoolState::default()
        });

        let order = OfflineGovernor::default().evaluate_pressure(&mut snapshot, policy);
        for candidate in order.into_iter().flat_map(|order| order.candidates) {
            // A workload's replicas may share one pod, and are then told apart by their use.
            let replicas = self.cluster.nodes[index].replicas().iter().copied();
            let victim = replicas
                .filter(|replica| Arc::ptr_eq(&self.cluster.replicas[*replica].pod, &candidate.pod))
                .max_by_key(|replica| self.usage_of(*replica).cpu());

            if victim.is_some_and(|victim| self.may_move(victim) && self.reschedule(victim, index))
            {
                return true;
            }
        }
        false
    }

    /// What the controller would publish of a fixed pool. An autoscaler can add an idle node.
    fn most_idle_cpu(&self) -> Option<Millicores> {
        if let NodeSupply::Autoscaled(_) = self.setup.supply {
            return None;
        }
        let nodes = self.nodes.iter().zip(&self.cluster.nodes);
        let idle =
            nodes.map(|(node, model)| model.real.allocatable.cpu - node.usage().to_resources().cpu);
        idle.max()
    }

    /// Has the scheduler place a replica that leaves the node `from`. Returns false, and leaves the
    /// replica there, if it would stay Pending.
    fn reschedule(&mut self, replica: usize, from: usize) -> bool {
        // The node's taint outlasts the pod's departure, so its replacement does not come back.
        self.unbind(replica);
        self.nodes[from].exists = false;
        let scheduled = self.schedule(replica);
        self.nodes[from].exists = true;

        let destination = match (scheduled, self.setup.supply) {
            (_, NodeSupply::Autoscaled(_)) => {
                self.nodes[from].closed_until = self.step + COOLDOWN_STEPS;
                scheduled.unwrap_or_else(|| self.scale_up(replica))
            }
            (Some(node), NodeSupply::Fixed(_)) => node,
            (None, NodeSupply::Fixed(_)) => from,
        };
        self.bind(replica, destination, Arrival::Settled);

        if destination == from {
            return false;
        }
        let workload = self.model.workloads.index_of(replica);
        self.last_moves.insert(workload, self.step);
        true
    }

    fn coolest_nodes(&self) -> Vec<usize> {
        let mut nodes: Vec<usize> = (0..self.nodes.len())
            .filter(|node| self.nodes[*node].exists)
            .collect();
        nodes.sort_by_cached_key(|node| self.nodes[*node].load().cpu.abs().to_bits());
        nodes.truncate(MAX_TARGETS);
        nodes
    }

    /// Makes the move that the controller would ask of a node, and returns whether there was one.
    fn rebalance(&mut self, index: usize, balance: &Sourced<Balance>, targets: &[usize]) -> bool {
        // The reports name each node and each pod by its index.
        let report = |node: usize| (node.to_string(), self.report_of(node, balance));
        let reports: NodeLoads = targets
            .iter()
            .copied()
            .filter(|node| *node != index)
            .map(report)
            .collect();
        let overloaded = NodeLoad {
            move_is_due: true,
            movable: self.movable_pods(index),
            ..self.report_of(index, balance)
        };

        let mut rebalancer = Rebalancer::default();
        let options = rebalancer.options(Moment::default(), &overloaded, &reports, |_| false);
        for option in options.unwrap_or_default() {
            let Ok(replica) = option.pod.name.parse() else {
                continue;
            };
            let mut targets = option.targets.iter().filter_map(|name| name.parse().ok());
            if targets.any(|target| self.takes(target, replica)) {
                return self.reschedule(replica, index);
            }
        }
        false
    }

    fn report_of(&self, node: usize, balance: &Sourced<Balance>) -> NodeLoad {
        NodeLoad {
            policy: balance.source.clone(),
            observe: false,
            threshold: balance.rule.threshold,
            real: self.cluster.nodes[node].real.allocatable,
            load: self.nodes[node].usage().to_resources(),
            busy: self.nodes[node].above_threshold_since.is_some(),
            above_seconds: 0,
            move_is_due: false,
            movable: Vec::new(),
        }
    }

    /// The pods that a node may give up, the largest first.
    fn movable_pods(&self, node: usize) -> Vec<MovablePod> {
        let describe = |replica: usize| MovablePod {
            uid: PodUid::default(),
            name: replica.to_string(),
            workload: Workload::default(),
            priority: self.cluster.replicas[replica].pod.priority,
            used: self.measured_usage(replica, node).to_resources(),
        };

        let replicas = self.cluster.nodes[node].replicas().iter().copied();
        let movable = replicas.filter(|replica| self.may_move(*replica));
        let mut pods: Vec<_> = movable.map(describe).collect();
        pods.sort_by(|left, right| {
            right
                .used
                .get(Resource::Cpu)
                .total_cmp(&left.used.get(Resource::Cpu))
        });
        pods
    }
}
