//! One run of the fleet: pods are rolled out and moved on a [`ModelCluster`], in steps of 20 s.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{
    decide::{
        Clock, EvictionOrder, MoveOption, NodeLoads, Rebalancer, SLOTS_PER_DAY,
        budget::{BudgetLimits, DryRunResult, InMemoryBudget, ModelledCluster},
    },
    model::{
        Amount, Bytes, Millicores, Moment, MoveRequest, NodeSize, Pod, PodUid, Resources, Share,
        Taint, TaintKeys, Workload, names,
    },
    policy::Balance,
};
use plimsoll_offline::cluster::{ModelCluster, ModelNode, Replica};
use plimsoll_scheduler::{NodeInfo, ResourceList, api_taint, filter, score};
use rand::prelude::*;

use super::agent::{FleetAgent, TurnInput};
use crate::overrun::{self, Eviction};

/// The share of a node's CPU above which it is busy.
pub(super) const CPU_THRESHOLD: Share = Share(0.7);

const STEP: Duration = Duration::from_secs(20);
const STEPS_PER_CONTROLLER_PASS: u64 = 2;
const STEPS_PER_TRACE_ROW: u64 = 15;
/// Each further replica of a workload is this many rows, a day and an hour, further into the trace.
const REPLICA_OFFSET: usize = SLOTS_PER_DAY + 12;
/// The window of the default eviction budget.
const BUDGET_WINDOW: Duration = Duration::from_mins(5);
/// The share of the fleet's amplified CPU that its pods request.
const REQUESTED_SHARE: f64 = 0.9;
const MAX_PODS: usize = 110;
/// Memory is not simulated, so each node has plenty.
const NODE_MEMORY: Bytes = Bytes(1 << 40);

/// What each pod of one workload requests and uses.
#[derive(Clone)]
pub(super) struct WorkloadDemand {
    pub(super) request: Millicores,
    /// The use in each five minutes. It repeats when it runs out.
    pub(super) used: Vec<Millicores>,
}

/// The size of the fleet, and the pace of its roll-outs.
#[derive(Clone, Copy)]
pub(super) struct FleetSetup {
    pub(super) nodes: usize,
    pub(super) cores: u64,
    pub(super) ratio: f64,
    pub(super) pod_lifetime: Duration,
    pub(super) seed: u64,
}

impl FleetSetup {
    fn real_size(self) -> NodeSize {
        let allocatable = Resources {
            cpu: Millicores(1000 * self.cores),
            memory: NODE_MEMORY,
        };
        NodeSize {
            capacity: allocatable,
            allocatable,
        }
    }

    fn amplified_cpu(self) -> Millicores {
        self.real_size().allocatable.cpu.scale(self.ratio)
    }
}

/// Where in the trace one replica's use comes from.
struct TracePosition {
    workload: usize,
    first_row: usize,
}

/// The fleet under one policy.
pub(super) struct Fleet<'a> {
    setup: FleetSetup,
    demands: &'a [WorkloadDemand],
    cluster: ModelCluster,
    /// Each replica's position, by the replica's index.
    positions: Vec<TracePosition>,
    /// Each node's agent, by the node's index.
    agents: Vec<FleetAgent>,
    replica_counts: BTreeMap<Workload, usize>,
    rebalancer: Rebalancer,
    budget: InMemoryBudget,
    /// Roll-outs have a generator of their own, so that they are the same under every policy.
    rollouts: SmallRng,
    /// The generator that breaks the scheduler's ties.
    ties: SmallRng,
    clock: Clock,
    pods_created: u64,
    steps: u64,
    /// The sum of every node's load over all steps.
    load_sum: f64,
    node_steps_above_threshold: u64,
    moves: Vec<Eviction>,
}

impl<'a> Fleet<'a> {
    /// Makes the nodes, and schedules pods until the fleet is full.
    pub(super) fn new(
        setup: FleetSetup,
        demands: &'a [WorkloadDemand],
        balance: Option<&Balance>,
    ) -> Result<Self> {
        let clock = Clock {
            now: Moment(Duration::from_hours(1)),
            wall: Timestamp::UNIX_EPOCH,
        };
        let positions = fill(setup, demands);
        let cluster = ModelCluster {
            nodes: (0..setup.nodes).map(|_| empty_node(setup)).collect(),
            replicas: positions
                .iter()
                .map(|position| replica_of(position.workload, demands))
                .collect(),
        };
        let agents = (0..setup.nodes)
            .map(|index| {
                FleetAgent::new(format!("node-{index}"), setup.real_size(), clock, balance)
            })
            .collect();

        let mut replica_counts = BTreeMap::new();
        for replica in &cluster.replicas {
            let workload = replica.pod.workload.clone();
            *replica_counts.entry(workload).or_insert(0) += 1;
        }

        let mut fleet = Self {
            setup,
            demands,
            cluster,
            positions,
            agents,
            replica_counts,
            rebalancer: Rebalancer::default(),
            budget: InMemoryBudget::new(BudgetLimits::DEFAULT, setup.seed),
            rollouts: SmallRng::seed_from_u64(2 * setup.seed),
            ties: SmallRng::seed_from_u64(2 * setup.seed + 1),
            clock,
            pods_created: 0,
            steps: 0,
            load_sum: 0.0,
            node_steps_above_threshold: 0,
            moves: Vec::new(),
        };
        for replica in 0..fleet.pod_count() {
            fleet.replace_pod(replica)?;
        }
        Ok(fleet)
    }

    pub(super) fn pod_count(&self) -> usize {
        self.positions.len()
    }

    pub(super) fn move_count(&self) -> usize {
        self.moves.len()
    }

    pub(super) fn mean_load(&self) -> f64 {
        self.load_sum / self.node_steps()
    }

    /// The share of node-time in which the load was above [`CPU_THRESHOLD`].
    pub(super) fn share_above_threshold(&self) -> f64 {
        self.node_steps_above_threshold as f64 / self.node_steps()
    }

    /// Runs for `span`. Fails if a pod is left Pending, the budget is exceeded, or a workload moves
    /// twice in an hour.
    pub(super) fn run(&mut self, span: Duration) -> Result<()> {
        for _ in 0..span.as_secs() / STEP.as_secs() {
            self.step()?;
        }

        let nodes = self.setup.nodes;
        overrun::check(&self.moves, BUDGET_WINDOW, nodes, &self.replica_counts)?;

        let mut last_moved = BTreeMap::new();
        for Eviction { at, workload, .. } in &self.moves {
            if let Some(before) = last_moved.insert(workload, *at) {
                let is_an_hour_later = *at >= before + Duration::from_hours(1);
                ensure!(is_an_hour_later, "{workload} moves twice in an hour");
            }
        }
        Ok(())
    }

    fn node_steps(&self) -> f64 {
        self.steps as f64 * self.setup.nodes as f64
    }

    fn step(&mut self) -> Result<()> {
        self.clock.now = self.clock.now + STEP;
        self.clock.wall += STEP;
        let used = self.present_use();
        self.steps += 1;

        let rollout_chance = STEP.div_duration_f64(self.setup.pod_lifetime).min(1.0);
        let mut leaving = Vec::new();
        for replica in 0..self.pod_count() {
            if self.rollouts.random_bool(rollout_chance) {
                leaving.push(replica);
            }
        }

        for node in 0..self.setup.nodes {
            if let Some(evicted) = self.run_agent(node, &used)? {
                leaving.push(evicted);
            }
        }
        for replica in leaving {
            self.replace_pod(replica)?;
        }

        if self.steps.is_multiple_of(STEPS_PER_CONTROLLER_PASS) {
            self.run_controller()?;
        }
        Ok(())
    }

    /// Each replica's use in this step.
    fn present_use(&self) -> Vec<Millicores> {
        let row = (self.steps / STEPS_PER_TRACE_ROW) as usize;
        let use_at = |position: &TracePosition| {
            let used = &self.demands[position.workload].used;
            used[(position.first_row + row) % used.len()]
        };
        self.positions.iter().map(use_at).collect()
    }

    /// Counts one node's load and runs its agent. Returns the replica that it evicts, if any.
    fn run_agent(&mut self, node: usize, used: &[Millicores]) -> Result<Option<usize>> {
        let replicas = self.cluster.nodes[node].replicas().iter().copied();
        let pods: Vec<_> = replicas.zip(self.cluster.pods_on(node).cloned()).collect();

        let total: Millicores = pods.iter().map(|(replica, _)| used[*replica]).sum();
        let load = total.cores() / self.setup.cores as f64;
        let is_above_threshold = load > CPU_THRESHOLD.0;
        self.load_sum += load;
        self.node_steps_above_threshold += u64::from(is_above_threshold);

        let agent = &mut self.agents[node];
        let name = agent.node.name.clone();
        let reserve = |order: &EvictionOrder| {
            let cluster = ModelledCluster {
                now: self.clock.wall,
                nodes: self.setup.nodes,
                replicas: &|workload| self.replica_counts[workload],
            };
            self.budget
                .reserve(&name, order, cluster, |_| DryRunResult::Allowed)
        };
        let input = TurnInput {
            clock: self.clock,
            elapsed: STEP,
            pods: &pods,
            used,
        };
        let order = agent.run_turn(&input, reserve);

        // The scheduler sees the agent's taints at once.
        let taints = agent.node.taints.iter();
        self.cluster.nodes[node].info.taints = taints
            .map(|taint| api_taint(*taint, TaintKeys::Usual))
            .collect();

        let Some(order) = order else {
            return Ok(None);
        };
        ensure!(
            is_above_threshold,
            "a pod leaves {name}, which is under the threshold"
        );
        let victim = &order.candidates[0].pod;
        self.moves.push(Eviction {
            at: self.clock.wall,
            node: name,
            workload: victim.workload.clone(),
        });
        Ok(self.replica_with_uid(node, &victim.uid))
    }

    /// Deletes a replica's pod, if it has one, and schedules a new one.
    fn replace_pod(&mut self, replica: usize) -> Result<()> {
        if let Some(node) = self.cluster.unbind(replica) {
            self.agents[node].view_is_stale = true;
        }

        self.pods_created += 1;
        let pod = Arc::make_mut(&mut self.cluster.replicas[replica].pod);
        pod.uid = PodUid(self.pods_created.to_string());
        pod.started = Some(self.clock.wall);

        let pod = &self.cluster.replicas[replica].info;
        let nodes = self.cluster.nodes.iter().enumerate();
        let (best, _) = nodes
            .filter(|(_, node)| filter(pod, &node.info).is_ok())
            .min_by_key(|(_, node)| (Reverse(score(pod, &node.info)), self.ties.next_u32()))
            .context("a pod is left Pending")?;

        self.cluster.bind(replica, best);
        self.agents[best].view_is_stale = true;
        Ok(())
    }

    /// Does what the controller does in one pass: it asks each overloaded node to move one pod.
    fn run_controller(&mut self) -> Result<()> {
        let is_busy = |agent: &FleetAgent| agent.node.taints.contains(&Taint::Busy);
        if !self.agents.iter().any(is_busy) {
            return Ok(());
        }

        let mut loads = NodeLoads::new();
        for agent in &self.agents {
            if let Some(load) = agent.governor.status().load {
                loads.insert(agent.node.name.clone(), load);
            }
        }

        let Clock { now, wall } = self.clock;
        for node in 0..self.setup.nodes {
            let Some(load) = loads.get(&self.agents[node].node.name) else {
                continue;
            };
            let has_moved = |workload: &Workload| self.budget.has_moved(workload, wall);
            let Ok(options) = self.rebalancer.options(now, load, &loads, has_moved) else {
                continue;
            };
            let schedulable = options.iter().find_map(|option| {
                let target = self.schedulable_target(node, option)?;
                Some((option.pod, target))
            });
            let Some((pod, target)) = schedulable else {
                continue;
            };

            let reason = self
                .rebalancer
                .record_move(now, pod, target, &loads[target]);
            let request = serde_json::to_string(&MoveRequest::new(pod.uid.clone(), wall, reason))?;

            let agent = &mut self.agents[node];
            agent.node.annotations.insert(names::MOVE.into(), request);
            agent.view_is_stale = true;
        }
        Ok(())
    }

    /// The first of an option's targets on which the scheduler could place the pod from `node`.
    fn schedulable_target<'o>(&self, node: usize, option: &MoveOption<'o>) -> Option<&'o String> {
        let replica = self.replica_with_uid(node, &option.pod.uid)?;
        let pod = &self.cluster.replicas[replica].info;

        option.targets.iter().copied().find(|name| {
            let mut agents = self.agents.iter();
            let target = agents.position(|agent| agent.node.name == **name);
            target.is_some_and(|target| filter(pod, &self.cluster.nodes[target].info).is_ok())
        })
    }

    fn replica_with_uid(&self, node: usize, uid: &PodUid) -> Option<usize> {
        let mut replicas = self.cluster.nodes[node].replicas().iter().copied();
        replicas.find(|replica| self.cluster.replicas[*replica].pod.uid == *uid)
    }
}

/// Takes the workloads in turn until the fleet is full, and returns their replicas, the largest
/// first. Scheduled later, those would find no node with enough free CPU.
fn fill(setup: FleetSetup, demands: &[WorkloadDemand]) -> Vec<TracePosition> {
    let fleet_share = REQUESTED_SHARE * setup.nodes as f64;
    let mut unrequested = setup.amplified_cpu().scale(fleet_share);

    let mut positions = Vec::new();
    for (workload, demand) in demands.iter().enumerate().cycle() {
        if demand.request > unrequested || positions.len() == MAX_PODS * setup.nodes {
            break;
        }
        unrequested = unrequested - demand.request;

        let round = positions.len() / demands.len();
        positions.push(TracePosition {
            workload,
            first_row: round * REPLICA_OFFSET,
        });
    }

    positions.sort_by_key(|position| Reverse(demands[position.workload].request));
    positions
}

fn empty_node(setup: FleetSetup) -> ModelNode {
    let amplified = Resources {
        cpu: setup.amplified_cpu(),
        memory: NODE_MEMORY,
    };
    let info = NodeInfo::new(ResourceList::new(amplified, MAX_PODS as u64));
    ModelNode::new(setup.real_size(), info)
}

fn replica_of(workload: usize, demands: &[WorkloadDemand]) -> Replica {
    Replica::unconstrained(Pod {
        workload: Workload {
            namespace: "fleet".into(),
            kind: "Deployment".into(),
            name: workload.to_string(),
        },
        requests: Resources {
            cpu: demands[workload].request,
            ..Resources::default()
        },
        volcano_best_effort: true,
        ..Pod::default()
    })
}
