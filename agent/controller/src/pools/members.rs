//! Sorts the nodes into pools, and remembers the labels by which new nodes will join them.
//!
//! The labels are remembered because a pool can have no nodes for a while. Cluster Autoscaler then
//! still expects the next one to be as large as the last.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::{
    model::{NewNodeEntry, NewNodeTable, Node, PoolStates, Ratio, Resource, label_signature},
    policy::{Amplification, Sourced},
};
use plimsoll_policy::{PolicySet, Target};
use serde::{Deserialize, Serialize};

/// A combination of labels that no node has had for this long is forgotten.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(8 * 24);
/// The time at which a combination was last seen is updated only this often, to save writes.
const REFRESH_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// The most combinations that are kept. A policy that selects by host name would make thousands.
const MAX_LABEL_SETS: usize = 200;

/// The pools that need the controller, by their policy's kind and name.
pub(super) type Pools<'a> = BTreeMap<String, Pool<'a>>;

pub(super) struct Pool<'a> {
    /// The rule that is safe for all of the nodes.
    pub(super) rule: Amplification,
    pub(super) nodes: Vec<&'a Node>,
}

/// The combinations of labels that autoscaled nodes have had lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct KnownLabels {
    /// The keys that policies select by. The sets have no others.
    keys: BTreeSet<String>,
    sets: BTreeMap<String, LabelSet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelSet {
    labels: BTreeMap<String, String>,
    last_seen: Timestamp,
}

impl LabelSet {
    /// Resolves the amplification of a new node with these labels.
    fn resolve(&self, policies: &PolicySet, now: Timestamp) -> Option<Sourced<Amplification>> {
        let new_node = Target::Node {
            name: "",
            labels: &self.labels,
            annotations: &BTreeMap::new(),
        };
        policies.resolve(&new_node, now).policy.amplification
    }
}

impl KnownLabels {
    /// Sorts the nodes into pools, and adds the pools that have none at present.
    pub(super) fn find_pools<'a>(
        &mut self,
        policies: &PolicySet,
        nodes: impl Iterator<Item = &'a Node>,
        now: Timestamp,
    ) -> Pools<'a> {
        self.forget_outdated(policies, now);

        let mut pools = Pools::new();
        let mut released = BTreeSet::new();
        let mut governed = BTreeSet::new();
        for node in nodes {
            let signature = label_signature(&self.keys, &node.labels);
            if node.is_released() {
                released.insert(signature);
                continue;
            }

            let policy = policies.resolve(&Target::of(node), now).policy;
            let Some(amplification) = policy.amplification else {
                continue;
            };
            if amplification.rule.autoscaler.is_some() {
                self.remember(&signature, node, now);
            }
            governed.insert(signature);

            if let Some(pool) = join(&mut pools, amplification) {
                pool.nodes.push(node);
            }
        }

        // A pool whose nodes are all released is being given up, so its new nodes stay real.
        self.sets
            .retain(|signature, _| governed.contains(signature) || !released.contains(signature));

        for set in self.sets.values() {
            if let Some(amplification) = set.resolve(policies, now) {
                join(&mut pools, amplification);
            }
        }
        pools
    }

    fn forget_outdated(&mut self, policies: &PolicySet, now: Timestamp) {
        // A set does not say what its nodes had under a key that nothing selected by.
        let keys = policies.amplification_label_keys();
        if keys != self.keys {
            self.keys = keys;
            self.sets.clear();
        }

        self.sets
            .retain(|_, set| now.duration_since(set.last_seen).abs() < FORGET_AFTER);
    }

    fn remember(&mut self, signature: &str, node: &Node, now: Timestamp) {
        if let Some(set) = self.sets.get_mut(signature) {
            if now.duration_since(set.last_seen).abs() >= REFRESH_INTERVAL {
                set.last_seen = now;
            }
        } else if self.sets.len() < MAX_LABEL_SETS {
            let mut labels = node.labels.clone();
            labels.retain(|key, _| self.keys.contains(key));

            let last_seen = now;
            self.sets
                .insert(signature.into(), LabelSet { labels, last_seen });
        }
    }

    /// Lists the ratios of the new nodes that are to be amplified.
    pub(super) fn new_node_table(
        &self,
        policies: &PolicySet,
        states: &PoolStates,
        now: Timestamp,
    ) -> NewNodeTable {
        let entry_for = |set: &LabelSet| {
            let amplification = set.resolve(policies, now)?;
            let state = states.get(&amplification.source.to_string())?;

            let ratio = state.new_node_ratios();
            let amplifies = ratio.cpu > Ratio::ONE || ratio.memory > Ratio::ONE;
            let is_enforced = !amplification.observe && amplification.rule.autoscaler.is_some();
            (amplifies && is_enforced).then_some(NewNodeEntry {
                ratio,
                largest_pod: state.largest_pod,
            })
        };

        let entries = self
            .sets
            .iter()
            .filter_map(|(signature, set)| Some((signature.clone(), entry_for(set)?)));
        NewNodeTable {
            label_keys: self.keys.clone(),
            entries: entries.collect(),
        }
    }
}

/// Returns the rule's pool, unless its nodes need nothing from the controller.
fn join<'a, 'pools>(
    pools: &'pools mut Pools<'a>,
    amplification: Sourced<Amplification>,
) -> Option<&'pools mut Pool<'a>> {
    // Even with no reserve, an `OvercommitPolicy` has to know where an evicted pod would fit.
    let rule = amplification.rule;
    if !rule.depends_on_pool() && !rule.allocatable_only {
        return None;
    }

    let pool = pools
        .entry(amplification.source.to_string())
        .or_insert_with(|| Pool {
            rule: rule.clone(),
            nodes: Vec::new(),
        });

    // The nodes of one policy can differ in their autoscaler and in their CPU manager.
    if pool.rule.autoscaler.is_none() {
        pool.rule.autoscaler = rule.autoscaler;
    }
    for resource in Resource::ALL {
        if rule.static_ratio[resource] < pool.rule.static_ratio[resource] {
            pool.rule.static_ratio[resource] = rule.static_ratio[resource];
        }
    }
    Some(pool)
}
