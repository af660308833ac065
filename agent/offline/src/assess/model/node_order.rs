//! Orders a pool's nodes by how much they are needed. A trial on fewer nodes keeps the first ones.
//!
//! The nodes that must stay come first. Then each next node goes to the group of pods that is
//! shortest of nodes, so a few pods that need a GPU or a label keep theirs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_core::model::{Resource, Resources};
use plimsoll_scheduler::{ResourceList, ResourceName};

use super::PoolModel;
use crate::{assess::history::PoolNode, replay::UsageSample};

/// A node is about full once its pods use this share of it, or request this multiple of it. The
/// figures only weigh groups against each other, and the trials decide how many nodes are enough.
const FULL_AT_USE: f64 = 0.6;
const FULL_AT_CPU_REQUESTS: f64 = 2.5;
const FULL_AT_MEMORY_REQUESTS: f64 = 1.5;

/// The nodes in order, as indices into the pool's.
pub(super) struct NodeOrder {
    pub(super) nodes: Vec<usize>,
    /// How many of the first are needed whatever the pods use.
    pub(super) min_nodes: usize,
}

/// The pods that can run on the same nodes, with what they need and what they have so far.
struct Group {
    /// Any one of the pods.
    example: usize,
    peak_requests: ResourceList,
    peak_usage: UsageSample,
    /// The most pods that each need a node of their own, by anti-affinity or a host port.
    pods_apart: usize,
    nodes: usize,
    allocatable: ResourceList,
}

impl Group {
    fn of(model: &PoolModel, replicas: &[usize]) -> Option<Self> {
        let steps = model.pool.steps;
        let mut usage = vec![UsageSample::default(); steps];
        let mut arrivals = BTreeMap::<usize, ResourceList>::new();
        let mut departures = BTreeMap::<usize, ResourceList>::new();
        let mut pods_apart = 1;

        for &replica in replicas {
            let history = &model.pool.replicas[replica];
            for (step, sample) in history.timeline.samples() {
                usage[step] += sample;
            }

            let requests = history.highest_requests();
            for steps in history.timeline.runs().iter().map(|run| run.steps()) {
                arrivals
                    .entry(steps.start)
                    .or_default()
                    .add_multiple(&requests, 1);
                departures
                    .entry(steps.end)
                    .or_default()
                    .add_multiple(&requests, 1);
            }

            let constraints = &history.scheduling.constraints;
            if constraints.filter_neighbour(constraints).is_err() {
                pods_apart = pods_apart.max(model.workloads.replica_count(replica));
            }
        }

        let mut peak_requests = ResourceList::default();
        let mut requests = ResourceList::default();
        let mut departures = departures.into_iter().peekable();
        for (step, arriving) in arrivals {
            while let Some((_, leaving)) = departures.next_if(|(end, _)| *end <= step) {
                requests.subtract(&leaving);
            }
            requests.add_multiple(&arriving, 1);
            peak_requests.raise_to(&requests);
        }

        Some(Self {
            example: *replicas.first()?,
            peak_requests,
            peak_usage: UsageSample::peak_of(&usage),
            pods_apart,
            nodes: 0,
            allocatable: ResourceList::default(),
        })
    }

    /// Whether the group lacks something that no amplification gives.
    fn is_unschedulable(&self) -> bool {
        let is_short = |name| {
            let is_amplified = matches!(name, ResourceName::Cpu | ResourceName::Memory);
            !is_amplified && self.peak_requests.get(name) > self.allocatable.get(name)
        };
        self.nodes < self.pods_apart || self.peak_requests.names().any(is_short)
    }

    /// How full the group's nodes would be, where 1 is about full.
    fn fullness(&self) -> f64 {
        let allocatable = self.allocatable.cpu_and_memory();
        let share = |amount: f64, resource| amount / allocatable.get(resource).max(1.0);
        let used = |resource| share(self.peak_usage.get(resource), resource);
        let requested =
            |resource| share(self.peak_requests.cpu_and_memory().get(resource), resource);

        let by_use = used(Resource::Cpu).max(used(Resource::Memory)) / FULL_AT_USE;
        by_use
            .max(requested(Resource::Cpu) / FULL_AT_CPU_REQUESTS)
            .max(requested(Resource::Memory) / FULL_AT_MEMORY_REQUESTS)
    }
}

/// The nodes of one zone and size, of which the order keeps about the same share.
#[derive(Default)]
struct MixPart {
    nodes: usize,
    kept: usize,
}

struct OrderBuilder<'a> {
    model: &'a PoolModel,
    groups: Vec<Group>,
    remaining: Vec<usize>,
    order: Vec<usize>,
    mix: Vec<MixPart>,
    part_by_node: Vec<usize>,
    kept_zones: BTreeSet<Option<&'a str>>,
}

impl NodeOrder {
    /// Orders `nodes` for the replicas that are `included`.
    pub(super) fn of(
        model: &PoolModel,
        nodes: Vec<usize>,
        included: impl Fn(usize) -> bool,
    ) -> Self {
        let mut groups = model.eligibility.groups();
        for replicas in &mut groups {
            replicas.retain(|replica| included(*replica));
        }
        let groups = groups
            .iter()
            .filter_map(|replicas| Group::of(model, replicas));
        let mut builder = OrderBuilder::new(model, groups.collect(), nodes);
        let pool_nodes = &model.pool.nodes;

        while builder.keep_best(|node| pool_nodes[node].must_stay) {}
        builder.serve_groups(Group::is_unschedulable);
        loop {
            let kept_zones = builder.kept_zones.clone();
            if !builder.keep_best(|node| !kept_zones.contains(&pool_nodes[node].zone())) {
                break;
            }
        }
        let min_nodes = builder.order.len();

        builder.serve_groups(|_| true);
        while builder.keep_best(|_| true) {}
        Self {
            nodes: builder.order,
            min_nodes,
        }
    }
}

impl<'a> OrderBuilder<'a> {
    fn new(model: &'a PoolModel, groups: Vec<Group>, nodes: Vec<usize>) -> Self {
        let mut part_by_kind = BTreeMap::new();
        let mut part_by_node = Vec::new();
        for node in &model.pool.nodes {
            let Resources { cpu, memory } = node.size.capacity;
            let kind = (node.zone(), cpu, memory.gib().round() as u64);
            let next_part = part_by_kind.len();
            part_by_node.push(*part_by_kind.entry(kind).or_insert(next_part));
        }

        let mut mix = Vec::new();
        mix.resize_with(part_by_kind.len(), MixPart::default);
        for node in &nodes {
            mix[part_by_node[*node]].nodes += 1;
        }

        Self {
            model,
            groups,
            remaining: nodes,
            order: Vec::new(),
            mix,
            part_by_node,
            kept_zones: BTreeSet::new(),
        }
    }

    /// Keeps nodes for the fullest of the groups that `want` one, until none does or can have one.
    fn serve_groups(&mut self, wants_node: impl Fn(&Group) -> bool) {
        let eligibility = &self.model.eligibility;
        let mut is_exhausted = vec![false; self.groups.len()];

        loop {
            let waiting = self
                .groups
                .iter()
                .enumerate()
                .filter(|(index, group)| !is_exhausted[*index] && wants_node(group));
            // Of groups that have no node yet, the one with the least choice goes first.
            let neediest = waiting.max_by_key(|(_, group)| {
                let choice = eligibility.node_count(group.example);
                let lacks_node = (group.nodes == 0).then_some(Reverse(choice));
                (lacks_node, group.fullness().to_bits())
            });
            let Some((index, &Group { example, .. })) = neediest else {
                return;
            };

            if !self.keep_best(|node| eligibility.allows(example, node)) {
                is_exhausted[index] = true;
            }
        }
    }

    /// Keeps the best of the remaining nodes that are `suitable`. Returns false if there is none.
    fn keep_best(&mut self, is_suitable: impl Fn(usize) -> bool) -> bool {
        let pool_nodes = &self.model.pool.nodes;
        let suitable = self
            .remaining
            .iter()
            .enumerate()
            .filter(|(_, node)| is_suitable(**node));
        let best = suitable.min_by_key(|(_, node)| {
            let part = &self.mix[self.part_by_node[**node]];
            let pool_node = &pool_nodes[**node];

            // The share is in fixed point, since a float cannot be a key.
            let kept_share = (part.kept << 32) / part.nodes;
            let zone_is_kept = self.kept_zones.contains(&pool_node.zone());
            (has_devices(pool_node), zone_is_kept, kept_share)
        });
        let Some((position, &node)) = best else {
            return false;
        };

        self.remaining.remove(position);
        self.order.push(node);
        self.mix[self.part_by_node[node]].kept += 1;
        self.kept_zones.insert(pool_nodes[node].zone());

        let allocatable = pool_nodes[node].allocatable();
        for group in &mut self.groups {
            if self.model.eligibility.allows(group.example, node) {
                group.nodes += 1;
                group.allocatable.add_multiple(&allocatable, 1);
            }
        }
        true
    }
}

/// Whether the node has a vendor's resource, such as a GPU. It is kept last for pods that need none.
fn has_devices(node: &PoolNode) -> bool {
    node.extended.keys().any(|name| name.contains('/'))
}
