//! A way to use a pool's nodes: which are kept longest, and which are set aside for large pods.

use std::ops::Range;

use plimsoll_core::{
    decide::{DailyPeaks, SLOTS_PER_DAY},
    model::{Resource, Resources},
};
use rayon::prelude::*;

use super::{
    PoolModel,
    large_pods::{self, DedicatedNode},
    node_order::NodeOrder,
};
use crate::replay::UsageSample;

/// The nodes of a pool, divided into the dedicated and the shared ones.
pub(crate) struct Layout {
    pub(crate) dedicated: Vec<DedicatedNode>,
    /// For each replica, whether it runs on a dedicated node and so takes no part in a trial.
    pub(crate) is_set_aside: Vec<bool>,
    /// The shared nodes, the most needed first.
    order: NodeOrder,
    /// What the other replicas need of them in each half of the history.
    pub(crate) earlier_demand: Demand,
    pub(crate) later_demand: Demand,
}

/// The peaks of the sum over some pods, which bound the nodes that they need from below.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub(crate) requests: Resources,
    pub(crate) usage: UsageSample,
    pub(crate) daily_cpu: DailyPeaks,
}

impl Layout {
    /// All pods share all nodes.
    pub(crate) fn shared(model: &PoolModel) -> Self {
        Self::new(model, Vec::new())
    }

    /// The layouts that give some large pods nodes of their own, those with the fewest first.
    pub(crate) fn with_dedicated_nodes(model: &PoolModel) -> Vec<Self> {
        let sets = model.large_pods().sets_to_try(model.pool.nodes.len());
        let choices = sets
            .into_par_iter()
            .map(|set| large_pods::dedicate_nodes(model, set));
        let choices = choices.filter(|dedicated| !dedicated.is_empty());
        choices
            .map(|dedicated| Self::new(model, dedicated))
            .collect()
    }

    fn new(model: &PoolModel, dedicated: Vec<DedicatedNode>) -> Self {
        let pool = &model.pool;
        let mut is_set_aside = vec![false; pool.replicas.len()];
        let mut shared_nodes: Vec<usize> = (0..pool.nodes.len()).collect();
        for own in &dedicated {
            shared_nodes.retain(|node| *node != own.node);
            for replica in &own.replicas {
                is_set_aside[*replica] = true;
            }
        }

        let mut requests = vec![Resources::default(); pool.steps];
        let mut usage = pool.untraced.clone();
        usage.resize(pool.steps, UsageSample::default());
        for (replica, is_set_aside) in pool.replicas.iter().zip(&is_set_aside) {
            if *is_set_aside {
                continue;
            }
            for (step, sample) in replica.timeline.samples() {
                requests[step] = requests[step] + replica.timeline.requests_at(step);
                usage[step] += sample;
            }
        }
        let demand_in =
            |steps: &Range<usize>| Demand::of(&requests[steps.clone()], &usage[steps.clone()]);

        Self {
            order: NodeOrder::of(model, shared_nodes, |replica| !is_set_aside[replica]),
            earlier_demand: demand_in(&model.halves.earlier),
            later_demand: demand_in(&model.halves.later),
            dedicated,
            is_set_aside,
        }
    }

    /// The shared node at a position, as an index into the pool's nodes. Past the pool's own nodes
    /// the order repeats, as if more of the same were added.
    pub(crate) fn shared_node(&self, position: usize) -> usize {
        self.order.nodes[position % self.order.nodes.len()]
    }

    /// Counts the shared nodes that the pool has today.
    pub(crate) fn shared_nodes_now(&self) -> usize {
        self.order.nodes.len()
    }

    /// Counts the shared nodes that are needed whatever the pods use.
    pub(crate) fn min_shared_nodes(&self) -> usize {
        self.order.min_nodes
    }

    /// The nodes that a pool of `count` keeps, dedicated ones included.
    pub(crate) fn kept_nodes(&self, count: usize) -> impl Iterator<Item = usize> {
        let dedicated = self.dedicated.iter().map(|own| own.node);
        let shared = (0..).map(|position| self.shared_node(position));
        dedicated.chain(shared).take(count)
    }
}

impl Demand {
    fn of(requests: &[Resources], usage: &[UsageSample]) -> Self {
        let mut daily_cpu = DailyPeaks::default();
        for day in usage.chunks(SLOTS_PER_DAY) {
            daily_cpu.add_day(UsageSample::peak_of(day).get(Resource::Cpu));
        }
        Self {
            requests: requests
                .iter()
                .copied()
                .fold(Resources::default(), Resources::max),
            usage: UsageSample::peak_of(usage),
            daily_cpu,
        }
    }
}
