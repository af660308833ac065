//! One trial of the search: a stretch of a pool's history, replayed under one policy.
//!
//! At each step of five minutes, pods come, go and are resized as they did. `scheduling` places
//! them, `node` has each node's agent publish its size and taints, `relief` evicts and moves pods,
//! and `autoscaler` adds and removes nodes. The trial fails once it is past its [`TrialLimits`].

mod autoscaler;
mod node;
mod outcome;
mod relief;
mod scheduling;

use std::{collections::HashMap, ops::Range};

use plimsoll_core::{
    decide::{
        SLOTS_PER_DAY,
        pool::{MIN_DOMAINS_FOR_AUTO, ReserveShare, reserve_for},
    },
    model::{Autoscaler, PerResource, PoolState, Ratio, Reserve, Resource, Survive},
    policy::NodePolicy,
};

use self::node::TrialNode;
pub(super) use self::{
    autoscaler::{PoolMemory, UTILIZATION_THRESHOLD},
    outcome::{Bottleneck, TrialLimits, TrialOutcome},
};
use super::model::{Layout, PoolModel};
use crate::{
    cluster::{ModelCluster, Replica},
    replay::{Run, UsageSample},
};

/// What decides how many pods a node takes.
#[derive(Clone, Copy)]
pub(super) enum Sizing<'a> {
    /// Every node is amplified by these ratios, and nothing guards it.
    Static(PerResource<Ratio>),
    /// Nodes have their real size, and pods request what a rightsizer would have them.
    Rightsized,
    Plimsoll(&'a NodePolicy),
}

impl Sizing<'_> {
    /// The pool as it is today.
    pub(super) const REAL: Self = Self::Static(PerResource {
        cpu: Ratio::ONE,
        memory: Ratio::ONE,
    });

    /// The highest ratios that a node can have.
    pub(super) fn caps(self) -> PerResource<Ratio> {
        let ones = PerResource::from_fn(|_| Ratio::ONE);
        match self {
            Self::Static(ratios) => ratios,
            Self::Rightsized => ones,
            Self::Plimsoll(policy) => {
                let amplification = policy.amplification.as_ref();
                amplification.map_or(ones, |policy| policy.rule.static_ratio)
            }
        }
    }
}

/// The nodes that a trial has.
#[derive(Clone, Copy)]
pub(super) enum NodeSupply {
    /// So many, dedicated ones included.
    Fixed(usize),
    Autoscaled(Autoscaler),
}

/// What a trial replays the history on.
#[derive(Clone, Copy)]
pub(super) struct TrialSetup<'a> {
    pub(super) model: &'a PoolModel,
    pub(super) layout: &'a Layout,
    pub(super) sizing: Sizing<'a>,
    pub(super) supply: NodeSupply,
}

impl TrialSetup<'_> {
    /// The shared nodes that the trial begins with, as indices into the pool's.
    pub(super) fn initial_nodes(&self) -> impl Iterator<Item = usize> {
        let count = match self.supply {
            NodeSupply::Fixed(count) => count.saturating_sub(self.layout.dedicated.len()),
            NodeSupply::Autoscaled(_) => self.layout.min_shared_nodes(),
        };
        (0..count.max(1)).map(|position| self.layout.shared_node(position))
    }

    /// The reserve that those nodes keep, if pods are spread over them by their size.
    pub(super) fn reserve(&self, survive: Survive) -> Option<Reserve> {
        let share_of = |node: usize| {
            let node = &self.model.pool.nodes[node];
            ReserveShare {
                zone: node.zone(),
                weight: node.size.allocatable.get(Resource::Cpu),
            }
        };
        let shares: Vec<_> = self.initial_nodes().map(share_of).collect();

        // Setting nodes aside must not save a node merely by making the pool too small for a reserve.
        let is_small_by_dedication = survive == Survive::Auto
            && shares.len() < MIN_DOMAINS_FOR_AUTO
            && shares.len() + self.layout.dedicated.len() >= MIN_DOMAINS_FOR_AUTO;
        let survive = if is_small_by_dedication {
            Survive::Node
        } else {
            survive
        };
        reserve_for(survive, &shares)
    }
}

/// The time that the nodes were there and were short of something, in steps of one node.
#[derive(Default)]
struct NodeSteps {
    all: usize,
    overloaded: usize,
    short_of: PerResource<usize>,
}

/// The state of one trial.
pub(super) struct Trial<'a> {
    setup: TrialSetup<'a>,
    model: &'a PoolModel,
    limits: TrialLimits,
    /// The seed of the scheduler's ties, and of the order in which pods arrive within a step.
    draw: u64,

    cluster: ModelCluster,
    /// What the trial knows of each of the cluster's nodes, by its index.
    nodes: Vec<TrialNode<'a>>,
    /// The present run of each replica that exists, by its index.
    runs: Vec<Option<&'a Run>>,
    /// What the controller has published about the pool.
    pool_state: PoolState,
    step: usize,

    /// The node at which the scheduler goes on looking.
    next_scored_node: usize,
    /// The step at which each workload last had a pod moved.
    last_moves: HashMap<usize, usize>,
    /// A pod has left, or the nodes have grown, since the autoscaler last found no node to remove.
    may_shrink: bool,

    node_steps: NodeSteps,
    pod_steps: usize,
    outcome: TrialOutcome,
}

impl<'a> Trial<'a> {
    /// Prepares a trial whose nodes begin empty, as after a drain. Each `draw` places the pods in
    /// another way.
    pub(super) fn new(setup: TrialSetup<'a>, limits: TrialLimits, draw: u64) -> Self {
        let model = setup.model;
        let replicas = model.pool.replicas.iter();
        let replicas =
            replicas.map(|replica| Replica::new(replica.pod.clone(), replica.scheduling.clone()));

        let mut pool_state = PoolState::default();
        if let Sizing::Plimsoll(policy) = setup.sizing
            && let Some(amplification) = &policy.amplification
        {
            pool_state.reserve = setup.reserve(amplification.rule.survive);
        }

        let mut trial = Self {
            setup,
            model,
            limits,
            draw,
            cluster: ModelCluster {
                nodes: Vec::new(),
                replicas: replicas.collect(),
            },
            nodes: Vec::new(),
            runs: vec![None; model.pool.replicas.len()],
            pool_state,
            step: 0,
            next_scored_node: 0,
            last_moves: HashMap::new(),
            may_shrink: true,
            node_steps: NodeSteps::default(),
            pod_steps: 0,
            outcome: TrialOutcome {
                steps_by_node: vec![0; model.pool.nodes.len()],
                ..TrialOutcome::default()
            },
        };
        for source in setup.initial_nodes() {
            trial.add_node(source);
        }
        trial
    }

    /// Replays `steps`, and returns what went wrong how often, or what made the trial fail.
    ///
    /// `memory` is the controller's, which outlasts the trial. Only an autoscaled pool needs it.
    pub(super) fn run(
        mut self,
        steps: Range<usize>,
        memory: &mut PoolMemory,
    ) -> Result<TrialOutcome, Bottleneck> {
        let read_steps = steps
            .clone()
            .filter(|step| self.model.has_reading(*step))
            .count();
        if let Some(state) = memory.state() {
            self.pool_state = state.clone();
        }

        for step in steps.clone() {
            self.step = step;
            if step == steps.start {
                self.place_existing_pods()?;
            } else if self.model.has_reading(step) || !self.model.changes[step].is_empty() {
                self.apply_changes()?;
            }
            memory.advance();
            if !self.model.has_reading(step) {
                continue;
            }

            self.count_overload();
            self.relieve_nodes();
            match self.setup.supply {
                // The final number of node-steps is known, so a hopeless trial can end early.
                NodeSupply::Fixed(count) => self.check_overload(count * read_steps)?,
                NodeSupply::Autoscaled(autoscaler) => {
                    self.update_pool_ratio(memory);
                    self.remove_spare_nodes(autoscaler);
                }
            }
        }

        self.check_overload(self.node_steps.all)?;
        self.check_disruption(read_steps)?;

        let share = |steps: usize| steps as f64 / self.node_steps.all.max(1) as f64;
        Ok(TrialOutcome {
            overloaded: share(self.node_steps.overloaded),
            out_of_memory: share(self.node_steps.short_of.memory),
            ..self.outcome
        })
    }

    /// What a replica uses in this step.
    fn usage_of(&self, replica: usize) -> UsageSample {
        let Some(run) = self.runs[replica] else {
            return UsageSample::default();
        };
        let recorded = run.samples[self.step - run.first_step];
        (recorded * self.limits.growth).min(self.model.max_usage)
    }

    fn count_overload(&mut self) {
        let mut node_count = 0;
        for (node, cluster_node) in self.nodes.iter().zip(&self.cluster.nodes) {
            if !node.exists {
                continue;
            }
            node_count += 1;
            self.outcome.steps_by_node[node.source] += 1;
            self.pod_steps += cluster_node.replicas().len();

            let is_short = node.is_short();
            self.node_steps.overloaded += usize::from(is_short.any());
            for resource in Resource::ALL {
                self.node_steps.short_of[resource] += usize::from(is_short[resource]);
            }
        }

        // An autoscaler keeps a dedicated node only while its pod runs.
        let is_fixed = matches!(self.setup.supply, NodeSupply::Fixed(_));
        for own in &self.setup.layout.dedicated {
            if is_fixed || own.is_in_use(self.model, self.step) {
                node_count += 1;
                self.outcome.steps_by_node[own.node] += 1;
            }
        }

        self.node_steps.all += node_count;
        self.outcome.nodes_by_step.push(node_count);
    }

    fn check_overload(&self, all_node_steps: usize) -> Result<(), Bottleneck> {
        for resource in Resource::ALL {
            let allowed = self.limits.overloaded[resource] * all_node_steps as f64;
            if self.node_steps.short_of[resource] as f64 > allowed {
                return Err(match resource {
                    Resource::Cpu => Bottleneck::Usage(resource),
                    Resource::Memory => Bottleneck::OutOfMemory,
                });
            }
        }
        Ok(())
    }

    fn check_disruption(&self, read_steps: usize) -> Result<(), Bottleneck> {
        // Less than a day counts as a day.
        let mean_pods = self.pod_steps as f64 / read_steps.max(1) as f64;
        let days = (read_steps as f64 / SLOTS_PER_DAY as f64).max(1.0);
        let pod_days = mean_pods.max(1.0) * days;

        let evicts_too_often =
            self.outcome.evictions as f64 > self.limits.evictions_per_pod_day * pod_days;
        let moves_too_often = self.outcome.moves as f64 > self.limits.moves_per_pod_day * pod_days;
        if evicts_too_often || moves_too_often {
            return Err(Bottleneck::Usage(Resource::Cpu));
        }
        Ok(())
    }
}
