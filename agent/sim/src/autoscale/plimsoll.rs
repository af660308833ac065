//! Plimsoll in a simulated pool: its agents, its controller and admission.
//!
//! The policy is parsed and resolved by the real code, and every decision is the real code's too. This
//! module only carries readings and writes between them.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{
    decide::{
        Decisions, DesiredSize, EvictionOrder, Grant,
        budget::{BudgetLimits, DryRunResult, InMemoryBudget, ModelledCluster},
        drain,
        pool::{NodeSamples, PoolObservation, PoolRecord, UnschedulablePods},
    },
    model::{
        Autoscaler, ForeignTaint, Moment, Node, NodeSize, PerResource, Pod, PoolState, ResizeTurns,
        Resources, Survive, Taint, TaintKeys, names,
    },
    policy::{Amplification, Kind, NodePolicy},
};
use plimsoll_policy::{PolicySet, Target};
use plimsoll_scheduler::api_taint;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use serde_json::json;

use super::{
    agent::SimAgent,
    pool::SimPool,
    remedy::Remedy,
    setup::{PolicyChoice, Setup},
    workloads::Workloads,
};
use crate::autoscalers::{ModelNode, NodeId, NodePhase};

const PASS_INTERVAL: Duration = Duration::from_secs(15);
/// How long after its node an agent is ready, in seconds.
const AGENT_START_SECONDS: RangeInclusive<u64> = 5..=60;
/// The controller lowers a node that has had no agent for this long.
pub(super) const DEAD_AGENT_AFTER: Duration = Duration::from_mins(5);

/// A pod that an agent has evicted.
pub(super) struct Eviction {
    pub(super) node: NodeId,
    /// When Plimsoll evicted one of this pod's predecessors.
    pub(super) previous: Option<Moment>,
}

pub(super) struct Plimsoll {
    policy: NodePolicy,
    /// The guards of a node that is overcommitted and has no policy.
    guards_only: NodePolicy,
    taint_keys: TaintKeys,
    undone: Option<Remedy>,
    rng: SmallRng,

    pub(super) agents: BTreeMap<NodeId, SimAgent>,
    budget: InMemoryBudget,
    record: PoolRecord,
    /// What the controller has published.
    pub(super) pool_state: Option<PoolState>,
    next_pass: Moment,

    pub(super) controller_runs: bool,
    pub(super) new_agents_start: bool,
    pub(super) is_released: bool,
    /// The evictions for load in the last step.
    pub(super) evictions: Vec<Eviction>,
}

impl Plimsoll {
    pub(super) fn install(setup: &Setup, choice: PolicyChoice) -> Result<Self> {
        let uses_status_keys = setup.autoscaler == Autoscaler::ClusterAutoscaler
            && setup.undone != Some(Remedy::StatusTaintKeys);

        let mut guards_only = NodePolicy::default();
        guards_only.set_default_guards(PerResource::from_fn(|_| true));

        Ok(Self {
            policy: resolve_policy(setup, choice)?,
            guards_only,
            taint_keys: if uses_status_keys {
                TaintKeys::Autoscaler
            } else {
                TaintKeys::Usual
            },
            undone: setup.undone,
            rng: SmallRng::seed_from_u64(setup.seed),
            agents: BTreeMap::new(),
            budget: InMemoryBudget::new(BudgetLimits::DEFAULT, setup.seed),
            record: PoolRecord::default(),
            pool_state: None,
            next_pass: Moment::default(),
            controller_runs: true,
            new_agents_start: true,
            is_released: false,
            evictions: Vec::new(),
        })
    }

    pub(super) fn rule(&self) -> Option<&Amplification> {
        Some(&self.policy.amplification.as_ref()?.rule)
    }

    pub(super) fn release(&mut self) {
        self.is_released = true;
        for agent in self.agents.values_mut() {
            agent.wake();
        }
    }

    /// Gives a node its Node, as admission leaves it, and an agent.
    pub(super) fn register(&mut self, id: NodeId, pool: &mut SimPool) {
        let Some(model) = pool.cluster.node(id) else {
            return;
        };
        let real = model.machine.real;
        let mut node = Node {
            name: id.to_string(),
            uid: format!("{:08x}", self.rng.random::<u32>()),
            labels: [(names::ZONE.into(), model.zone.0.to_string())].into(),
            real,
            status: real,
            ..Node::default()
        };

        if let Some(size) = self.size_of_new_node(real) {
            node.status = size;
            node.amplified = Some(size);
            node.computed_for = Some(real.allocatable);
        }
        show_to_scheduler(&node, id, self.taint_keys, pool);

        let delay = Duration::from_secs(self.rng.random_range(AGENT_START_SECONDS));
        let starts_at = self.new_agents_start.then(|| pool.clock.now + delay);
        self.agents.insert(id, SimAgent::new(node, starts_at));
    }

    /// The size that admission gives a new Node, if it amplifies it.
    pub(super) fn size_of_new_node(&self, real: NodeSize) -> Option<NodeSize> {
        let follows_pool = self.rule()?.autoscaler.is_some();
        if self.is_released || !follows_pool || self.undone == Some(Remedy::AmplifiedNewNodes) {
            return None;
        }

        let allocatable = self
            .pool_state
            .as_ref()?
            .new_node_allocatable_for(real.allocatable);
        let capacity = real.capacity;
        (allocatable != real.allocatable).then_some(NodeSize {
            capacity,
            allocatable,
        })
    }

    pub(super) fn step(&mut self, pool: &mut SimPool) {
        self.evictions.clear();
        self.agents.retain(|id, _| pool.cluster.node(*id).is_some());

        if self.controller_runs && pool.clock.now >= self.next_pass {
            self.next_pass = pool.clock.now + PASS_INTERVAL;
            self.run_controller(pool);
        }

        // The agents are taken out, so that each can be changed beside the rest of `self`.
        let mut agents = std::mem::take(&mut self.agents);
        let agent_count = agents.len();
        for (id, agent) in &mut agents {
            self.run_agent(*id, agent, agent_count, pool);
        }
        self.agents = agents;
    }

    fn run_controller(&mut self, pool: &mut SimPool) {
        let now = pool.clock.now;
        for (id, agent) in &mut self.agents {
            if let Some(model) = pool.cluster.node(*id) {
                copy_others_taints(model, &mut agent.snapshot.node);
            }
        }

        let mut samples = None;
        if self.record.needs_samples(pool.clock.wall) {
            let answering = self
                .agents
                .iter()
                .filter(|(id, agent)| agent.is_running(now) && pool.is_alive(**id));
            let by_node = answering.filter_map(|(_, agent)| {
                Some((agent.node().name.clone(), agent.reviewer.pool_sample()?))
            });
            samples = Some(NodeSamples {
                by_node: by_node.collect(),
                unreachable_agents: 0,
            });
        }

        let mut unschedulable = UnschedulablePods::default();
        for pod in &pool.cluster.pending {
            unschedulable.add(now.since(pod.created).try_into().unwrap_or_default());
        }

        let Some(amplification) = &self.policy.amplification else {
            return;
        };
        let nodes: Vec<_> = self.agents.values().map(SimAgent::node).collect();
        let state = self.record.update(&PoolObservation {
            now: pool.clock.wall,
            rule: &amplification.rule,
            nodes: &nodes,
            samples: samples.as_ref(),
            unschedulable,
        });

        if self.undone.is_some() || self.pool_state.as_ref() != Some(state) {
            let state = without_remedy(state.clone(), self.undone);
            self.publish(state, pool);
        }
    }

    fn publish(&mut self, state: PoolState, pool: &mut SimPool) {
        let previous = self.pool_state.as_ref();
        let changes_sizes = previous.is_none_or(|previous| {
            previous.ratios() != state.ratios()
                || previous.new_node_ratios() != state.new_node_ratios()
                || previous.largest_pod != state.largest_pod
        });

        if changes_sizes {
            let PerResource { cpu, memory } = state.ratios();
            pool.time.log(format!("the ratios are {cpu} and {memory}"));

            for agent in self.agents.values_mut() {
                agent.wake();
            }
        }
        self.pool_state = Some(state);
    }

    fn run_agent(
        &mut self,
        id: NodeId,
        agent: &mut SimAgent,
        agent_count: usize,
        pool: &mut SimPool,
    ) {
        let now = pool.clock.now;
        let (Some(model), Some(load)) = (pool.cluster.node(id), pool.load_of(id)) else {
            return;
        };

        // The controller stands in for an agent that never came, with no policy.
        let is_abandoned = agent.starts_at.is_none()
            && self.controller_runs
            && now.since(model.phase_since) >= DEAD_AGENT_AFTER;
        let is_governed = agent.is_running(now) || is_abandoned;
        if !is_governed || !agent.is_due(model.requests(), load, pool.clock) {
            return;
        }

        let no_policy = NodePolicy::default();
        let is_overfull = !model.requests().fits_within(model.machine.real.allocatable);
        let policy = if is_abandoned || (self.is_released && !is_overfull) {
            &no_policy
        } else if self.is_released {
            &self.guards_only
        } else {
            &self.policy
        };

        agent.read(model, &pool.workloads, self.pool_state.as_ref(), pool.clock);
        let mut decisions = agent.review(policy);
        if self.undone == Some(Remedy::LastingTaint) {
            drop_lasting_taint(&mut decisions, agent);
        }
        if agent.write(&decisions) {
            show_to_scheduler(agent.node(), id, self.taint_keys, pool);
        }

        if let Some(order) = &decisions.eviction {
            self.evict(order, id, agent, agent_count, pool);
        } else if self.is_released
            && let Some(order) = drain::order(&agent.snapshot)
        {
            drain_one_pod(&order, agent, pool);
        }
    }

    /// Carries an order out, if the eviction budget and the pod's own allow it.
    fn evict(
        &mut self,
        order: &EvictionOrder,
        id: NodeId,
        agent: &mut SimAgent,
        agent_count: usize,
        pool: &mut SimPool,
    ) {
        let workloads = &pool.workloads;
        let cluster = ModelledCluster {
            now: pool.clock.wall,
            nodes: agent_count,
            replicas: &|workload| workloads.replicas_of(workload),
        };
        let dry_run = |pod: &Pod| match Workloads::id_of(pod) {
            Some(pod) if workloads.may_evict(pod) && workloads.has_other_ready_replica(pod) => {
                DryRunResult::Allowed
            }
            Some(_) | None => DryRunResult::Denied,
        };

        let Grant::Go(uid) = self
            .budget
            .reserve(&agent.node().name, order, cluster, dry_run)
        else {
            return;
        };
        let mut candidates = order.candidates.iter();
        let victim = candidates.find(|candidate| candidate.pod.uid == uid);
        let Some(pod) = victim.and_then(|victim| Workloads::id_of(&victim.pod)) else {
            return;
        };

        let previous = workloads.record(pod).evicted_at;
        self.evictions.push(Eviction { node: id, previous });
        agent.reviewer.record_eviction(order.cause, pool.clock.now);
        pool.evict_for_load(pod, id);
    }
}

fn drain_one_pod(order: &EvictionOrder, agent: &mut SimAgent, pool: &mut SimPool) {
    let mut pods = order
        .candidates
        .iter()
        .filter_map(|candidate| Workloads::id_of(&candidate.pod));
    let allowed = pods.find(|pod| pool.workloads.may_evict(*pod));

    if let Some(pod) = allowed {
        pool.move_pod(pod);
    }
    if !order.candidates.is_empty() {
        agent.wake();
    }
}

/// Resolves the pool's `OvercommitPolicy` for one of its nodes.
fn resolve_policy(setup: &Setup, choice: PolicyChoice) -> Result<NodePolicy> {
    let survive = if setup.undone == Some(Remedy::Reserve) {
        Survive::None
    } else {
        choice.survive
    };
    let object = json!({
        "metadata": {"name": "general"},
        "spec": {
            "nodeSelector": {},
            "cpu": {"maxRatio": choice.max_cpu_ratio, "targetPercent": choice.cpu_target_percent},
            "memory": {"maxRatio": choice.max_memory_ratio},
            "survive": survive,
        },
    });

    let mut policies = PolicySet::default();
    policies.replace(Kind::OvercommitPolicy, vec![object]);
    let mut node = Node::default();
    match setup.autoscaler {
        Autoscaler::Karpenter => {
            node.labels
                .insert(names::NODE_POOL.into(), "general".into());
        }
        Autoscaler::ClusterAutoscaler => {
            policies.set_cluster_autoscaler(true, TaintKeys::Autoscaler);
        }
    }

    let resolution = policies.resolve(&Target::of(&node), Timestamp::UNIX_EPOCH);
    ensure!(resolution.warnings.is_empty(), "{:?}", resolution.warnings);
    let mut policy = resolution.policy;

    let amplification = policy.amplification.as_mut();
    let rule = &mut amplification.context("the policy is not valid")?.rule;
    match setup.undone {
        Some(Remedy::RealCapacity) => rule.allocatable_only = false,
        Some(Remedy::PoolRatio) => rule.autoscaler = None,
        _ => {}
    }
    Ok(policy)
}

/// Takes from a pool's state what the undone remedy has put there.
fn without_remedy(mut state: PoolState, undone: Option<Remedy>) -> PoolState {
    match undone {
        Some(Remedy::ResizeTurns) => state.turns = ResizeTurns::default(),
        Some(Remedy::ControllerAllowsRises) => state.rises_until = Some(Timestamp::MAX),
        Some(Remedy::LargestPod) => state.largest_pod = Resources::default(),
        _ => {}
    }
    state
}

/// Clears the load taint unless a resize or the restart floor needs it, as on a fixed pool.
fn drop_lasting_taint(decisions: &mut Decisions, agent: &SimAgent) {
    let Some(breakdown) = &decisions.amplification else {
        return;
    };
    let published = agent.node().status.allocatable;
    let is_resizing = decisions.node.size != DesiredSize::Keep
        || !published.fits_within(breakdown.size().allocatable);

    if !is_resizing {
        decisions.node.taints.remove(&Taint::Load);
    }
}

/// Shows the Node's size and taints to the scheduler and the autoscaler.
fn show_to_scheduler(node: &Node, id: NodeId, keys: TaintKeys, pool: &mut SimPool) {
    pool.cluster.update(id, |model| {
        model.capacity = node.status.capacity;
        model
            .info
            .resources
            .allocatable
            .set_cpu_and_memory(node.status.allocatable);
        model.info.taints = node
            .taints
            .iter()
            .map(|taint| api_taint(*taint, keys))
            .collect();
    });
}

/// Shows the controller what the autoscaler and Kubernetes have done to a Node.
fn copy_others_taints(model: &ModelNode, node: &mut Node) {
    node.unschedulable = model.phase != NodePhase::Ready;

    if model.removal.is_none() {
        node.foreign_taints.clear();
    } else if node.foreign_taints.is_empty() {
        node.foreign_taints.push(ForeignTaint {
            key: "ToBeDeletedByClusterAutoscaler".into(),
            value: String::new(),
            effect: "NoSchedule".into(),
        });
    }
}
