//! The controller's decisions for one pool: the nodes that one policy amplifies.
//!
//! An autoscaler spends all the allocatable that is published, and its nodes live too briefly to
//! learn their own peak. So the pool has one ratio, which is safe at the week's peak and changes
//! slowly. [`PoolRecord`] holds all that this needs, and is stored in the cluster.

mod history;
mod ratio;
mod reserve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::reserve::{MIN_DOMAINS_FOR_AUTO, ReserveShare, reserve_for};
use self::{
    history::PoolHistory,
    ratio::{LastChanges, RatioInputs},
};
use super::size::history::HistorySlot;
use crate::{
    model::{
        Millicores, Node, NodeSample, PerResource, PoolState, Ratio, ResizeTurns, Resource,
        Resources, names,
    },
    policy::Amplification,
};

const SAMPLE_RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// How long rises are allowed for at a time. That covers one round of turns.
const RISE_WINDOW: SignedDuration = SignedDuration::from_mins(6);
/// The window is extended once less than this is left of it.
const RISE_WINDOW_MARGIN: SignedDuration = SignedDuration::from_mins(1);
/// The longest that rises wait for a quiet moment, which a large or careless cluster never has.
const MAX_RISE_DELAY: SignedDuration = SignedDuration::from_hours(1);
/// The least time for which rises wait once they have to. Every change goes to every agent.
const MIN_RISE_DELAY: SignedDuration = SignedDuration::from_mins(1);

/// The answers of those of a pool's agents that were asked for their load.
#[derive(Default)]
pub struct NodeSamples {
    pub by_node: BTreeMap<String, NodeSample>,
    pub unreachable_agents: usize,
}

/// What the controller sees of a pool in one pass.
pub struct PoolObservation<'a> {
    pub now: Timestamp,
    pub rule: &'a Amplification,
    pub nodes: &'a [&'a Node],
    /// The answers of the agents that were asked, if [`PoolRecord::needs_samples`].
    pub samples: Option<&'a NodeSamples>,
    pub unschedulable: UnschedulablePods,
}

/// Says whether the cluster has pods that fit on no node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnschedulablePods {
    /// A pod has waited so briefly that an autoscaler may be adding a node for it.
    pub are_recent: bool,
    /// A pod has waited longer than a node takes to boot, so autoscalers may be unable to add one.
    pub are_stuck: bool,
}

impl UnschedulablePods {
    const BOOT_TIME: SignedDuration = SignedDuration::from_mins(5);
    /// A pod that has waited longer than this asks for something that the cluster never has.
    const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(1);

    /// Counts a pod that has been unschedulable for this long.
    pub fn add(&mut self, waited: SignedDuration) {
        if waited < Self::BOOT_TIME {
            self.are_recent = true;
        } else if waited < Self::FORGOTTEN_AFTER {
            self.are_stuck = true;
        }
    }
}

/// All that the controller remembers of a pool. Its size does not depend on the number of nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolRecord {
    /// What was last published, or `None` if the pool has no policy now.
    state: Option<PoolState>,
    history: PoolHistory,
    last_changes: PerResource<LastChanges>,
    memory_is_protected: bool,
    /// When the agents were last asked, whether or not they answered.
    asked_at: Option<Timestamp>,
    /// Since when rises have waited for a quiet moment.
    rises_delayed_since: Option<Timestamp>,
}

impl PoolRecord {
    pub fn state(&self) -> Option<&PoolState> {
        self.state.as_ref()
    }

    /// Whether this pass should ask the agents, which it does once in each slot of five minutes.
    pub fn needs_samples(&self, now: Timestamp) -> bool {
        let (Some(_), Some(asked_at)) = (&self.state, self.asked_at) else {
            return true;
        };

        // Agents have no sample in the first seconds of a new policy.
        let should_retry =
            self.history.is_stale(now) && now.duration_since(asked_at) >= SAMPLE_RETRY_INTERVAL;
        should_retry || HistorySlot::of(asked_at) != HistorySlot::of(now)
    }

    /// Ends the pool's state when its policy has gone. The history stays, in case the policy comes
    /// back. Returns whether the record is still worth keeping.
    pub fn retire(&mut self, now: Timestamp) -> bool {
        self.state = None;
        self.history.forget_old_days(now);
        !self.history.is_empty()
    }

    /// Runs one pass, and returns the state to publish.
    pub fn update(&mut self, observation: &PoolObservation) -> &PoolState {
        let previous = self.state.take();
        let mut state = previous.unwrap_or_else(|| initial_state(observation.nodes));

        if let Some(samples) = observation.samples {
            self.add_samples(&mut state, observation, samples);
        }

        let nodes = observation.nodes.iter();
        let uids: Vec<_> = nodes.map(|node| node.uid.as_str()).collect();
        if observation.samples.is_some() || state.turns.is_uneven_for(&uids) {
            state.turns = ResizeTurns::among(uids);
        }

        for resource in Resource::ALL {
            self.update_ratio(&mut state, observation, resource);
        }
        state.new_node_cpu_limit = ratio::limit_of_new_nodes(observation.rule, &self.history);
        self.pace_rises(&mut state, observation);

        self.state.insert(state)
    }

    fn add_samples(
        &mut self,
        state: &mut PoolState,
        observation: &PoolObservation,
        samples: &NodeSamples,
    ) {
        let PoolObservation {
            now, rule, nodes, ..
        } = *observation;
        self.asked_at = Some(now);
        state.unreachable_agents = samples.unreachable_agents;

        let sampled: Vec<_> = nodes
            .iter()
            .filter_map(|node| Some((*node, samples.by_node.get(&node.name)?)))
            .collect();

        // A pool with no nodes has no load to miss, but one whose agents are silent has.
        if nodes.is_empty() || !sampled.is_empty() {
            self.history.record(now, &sampled);
        }
        if !sampled.is_empty() {
            self.memory_is_protected = sampled.iter().any(|(_, sample)| sample.memory_is_protected);
        }

        state.largest_pod = self.history.largest_pod();
        state.load_factor = PerResource::from_fn(|resource| {
            let peak = self.history.peak(resource)?;
            Some(peak.whole_pool)
        });

        let can_add_node = rule.autoscaler.is_some() && !observation.unschedulable.are_stuck;
        state.largest_free = (!can_add_node).then(|| largest_free(&sampled));
        state.most_idle_cpu = (!can_add_node).then(|| most_idle_cpu(&sampled));

        if !nodes.is_empty() {
            let needed = reserve_for(rule.survive, &reserve_shares(nodes, &sampled));
            state.reserve = needed.map(|needed| self.history.hold_reserve(now, needed));
        }
    }

    fn update_ratio(
        &mut self,
        state: &mut PoolState,
        observation: &PoolObservation,
        resource: Resource,
    ) {
        let inputs = RatioInputs {
            now: observation.now,
            resource,
            rule: observation.rule,
            reserve: state.reserve,
            history: &self.history,
            has_nodes: !observation.nodes.is_empty(),
            memory_is_protected: self.memory_is_protected,
        };
        let previous = state.ratio[resource];
        state.ratio[resource] = ratio::next(&inputs, previous, &mut self.last_changes[resource]);
    }

    /// Lets nodes rise while no pod is Pending and no node is draining. A rise's taint could
    /// otherwise make the autoscaler add a node.
    fn pace_rises(&mut self, state: &mut PoolState, observation: &PoolObservation) {
        let PoolObservation {
            now, rule, nodes, ..
        } = *observation;

        let is_below_pool = |node: &&Node| {
            let pool_size = state.allocatable_for(node.real.allocatable);
            !pool_size.fits_within(node.published().allocatable)
        };
        if rule.autoscaler.is_none() || !nodes.iter().any(is_below_pool) {
            self.rises_delayed_since = None;
            return;
        }

        let is_draining = nodes.iter().any(|node| node.is_being_removed());
        let is_quiet = !is_draining && !observation.unschedulable.are_recent;
        if !is_quiet {
            self.rises_delayed_since.get_or_insert(now);
        }

        if let Some(since) = self.rises_delayed_since {
            let delay = now.duration_since(since).abs();
            if is_quiet && delay >= MIN_RISE_DELAY {
                self.rises_delayed_since = None;
            } else if delay < MAX_RISE_DELAY {
                state.rises_until = None;
                return;
            }
        }

        let time_left = state.rises_until.map(|until| until.duration_since(now));
        if time_left.is_none_or(|left| !(RISE_WINDOW_MARGIN..=RISE_WINDOW).contains(&left)) {
            state.rises_until = now.checked_add(RISE_WINDOW).ok();
        }
    }
}

/// Starts a pool at the ratio that most of its nodes have. After an upgrade or the loss of the
/// stored history, a cut to 1 would taint every node and have the autoscaler add more.
fn initial_state(nodes: &[&Node]) -> PoolState {
    let mut state = PoolState::unknown();

    for resource in Resource::ALL {
        let ratio_of = |node: &&Node| {
            let real = node.real.allocatable.get(resource).max(1.0);
            node.published().allocatable.get(resource) / real
        };
        let mut ratios: Vec<f64> = nodes.iter().map(ratio_of).collect();
        ratios.sort_by(f64::total_cmp);

        if let Some(median) = ratios.get(ratios.len().saturating_sub(1) / 2) {
            let in_hundredths = (median * 100.0).round() / 100.0;
            state.ratio[resource].value = Ratio(in_hundredths.max(1.0));
        }
    }
    state
}

/// The unrequested allocatable of the node that has the most CPU left, among those that take pods.
fn largest_free(sampled: &[(&Node, &NodeSample)]) -> Resources {
    sampled
        .iter()
        .filter(|(node, _)| node.takes_pods())
        .map(|(node, sample)| node.status.allocatable - sample.requests)
        .max_by_key(|free| free.cpu)
        .unwrap_or_default()
}

fn most_idle_cpu(sampled: &[(&Node, &NodeSample)]) -> Millicores {
    sampled
        .iter()
        .filter(|(node, _)| node.takes_pods())
        .map(|(node, sample)| node.real.allocatable.cpu - sample.usage.cpu)
        .max()
        .unwrap_or_default()
}

/// Takes each node's CPU requests as its share of the pool's traffic. A node that was not sampled
/// counts as being as full as those that were.
fn reserve_shares<'a>(
    nodes: &[&'a Node],
    sampled: &[(&Node, &NodeSample)],
) -> Vec<ReserveShare<'a>> {
    let requests: BTreeMap<&str, f64> = sampled
        .iter()
        .map(|(node, sample)| {
            (
                node.name.as_str(),
                sample.shared_requests.get(Resource::Cpu),
            )
        })
        .collect();
    let real_cpu = |node: &Node| node.real.allocatable.get(Resource::Cpu);

    let sampled_requests: f64 = requests.values().sum();
    let sampled_cpu: f64 = sampled.iter().map(|(node, _)| real_cpu(node)).sum();

    let share_of = |node: &&'a Node| {
        let weight = if sampled_requests > 0.0 {
            let estimate = real_cpu(node) * sampled_requests / sampled_cpu.max(1.0);
            requests
                .get(node.name.as_str())
                .copied()
                .unwrap_or(estimate)
        } else {
            real_cpu(node)
        };
        ReserveShare {
            zone: node.labels.get(names::ZONE).map(String::as_str),
            weight,
        }
    };
    nodes.iter().map(share_of).collect()
}
