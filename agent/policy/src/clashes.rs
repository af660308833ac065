//! Finds clashes between `AdminQoSConfiguration`s.
//!
//! Two objects clash if they can select the same node with the same precedence, so that neither
//! would win there. `cross_validation` refuses one of the two. An index by label saves comparing
//! each object with all the others.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use plimsoll_core::policy::Source;

use crate::{schema::eviction::NodeSelection, selector};

/// The key under which the index files node names. No label has it.
const NODE_NAME_KEY: &str = "";

/// An object's claim to govern a set of nodes.
pub(crate) struct NodeClaim {
    pub source: Source,
    pub created: Timestamp,
    pub nodes: NodeSelection,
}

impl NodeClaim {
    fn precedence(&self) -> Precedence {
        match self.nodes {
            NodeSelection::All => Precedence::Global,
            NodeSelection::ByLabel { priority, .. } => Precedence::ByLabel { priority },
            NodeSelection::ByName { .. } => Precedence::ByName,
        }
    }

    /// Returns each key for which the claim requires a node to have one of a list of values.
    fn required_values(&self) -> Vec<RequiredValues> {
        match &self.nodes {
            NodeSelection::All => Vec::new(),
            NodeSelection::ByName { names, .. } => vec![RequiredValues {
                key: NODE_NAME_KEY.into(),
                values: names.iter().cloned().collect(),
            }],
            NodeSelection::ByLabel { selector, .. } => selector::to_requirements(selector.clone())
                .into_iter()
                .filter(|requirement| !requirement.negated && !requirement.values.is_empty())
                .map(|requirement| RequiredValues {
                    key: requirement.key,
                    values: requirement.values,
                })
                .collect(),
        }
    }

    /// Returns the error for this claim if it clashes with `other`, which has the same precedence.
    fn clash_with(&self, other: &Self) -> Option<String> {
        let rival = &other.source;
        match (&self.nodes, &other.nodes) {
            (NodeSelection::All, NodeSelection::All) => Some(format!(
                "spec.nodeLabelSelector: missing, and {rival} is the default; add one"
            )),
            (
                NodeSelection::ByLabel { selector: ours, .. },
                NodeSelection::ByLabel {
                    selector: theirs, ..
                },
            ) if selector::overlap(ours, theirs) => Some(format!(
                "spec.nodeLabelSelector: may match the same node as {rival}; narrow it, or change \
                 spec.priority"
            )),
            (
                NodeSelection::ByName { names: ours, .. },
                NodeSelection::ByName { names: theirs, .. },
            ) if self.overlaps_in_time(other) => {
                let name = ours.intersection(theirs).next()?;
                Some(format!(
                    "spec.ephemeralSelector.nodeNames: {rival} names {name} too; remove it"
                ))
            }
            _ => None,
        }
    }

    /// Whether each claim was created before the other one expired.
    fn overlaps_in_time(&self, other: &Self) -> bool {
        !self.nodes.has_expired(self.created, other.created)
            && !other.nodes.has_expired(other.created, self.created)
    }
}

/// A level of precedence. Only claims of the same level can clash.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Global,
    ByLabel { priority: i32 },
    ByName,
}

/// A label, or the node's name, that must have one of these values.
struct RequiredValues {
    key: String,
    values: Vec<String>,
}

/// The claims of the objects that are in force.
#[derive(Default)]
pub(crate) struct ClashIndex {
    levels: BTreeMap<Precedence, PrecedenceLevel>,
}

impl ClashIndex {
    pub(crate) fn insert(&mut self, claim: NodeClaim) {
        let level = self.levels.entry(claim.precedence()).or_default();
        level.insert(claim);
    }

    /// Returns the error for the earliest inserted claim with which `claim` clashes.
    pub(crate) fn find_clash(&self, claim: &NodeClaim) -> Option<String> {
        let level = self.levels.get(&claim.precedence())?;
        level
            .possible_rivals(claim)
            .into_iter()
            .find_map(|position| claim.clash_with(&level.claims[position]))
    }
}

/// The claims of one level of precedence. The index refers to them by their position in `claims`.
#[derive(Default)]
struct PrecedenceLevel {
    claims: Vec<NodeClaim>,
    by_key: BTreeMap<String, KeyIndex>,
}

/// The claims that require particular values of one key.
#[derive(Default)]
struct KeyIndex {
    all: BTreeSet<usize>,
    by_value: BTreeMap<String, Vec<usize>>,
}

impl KeyIndex {
    /// Returns the claims that accept any of `values`, once for each value that they accept.
    fn accepting(&self, values: &[String]) -> impl Iterator<Item = usize> {
        values
            .iter()
            .filter_map(|value| self.by_value.get(value))
            .flatten()
            .copied()
    }

    /// Counts what [`Self::accepting`] returns, without visiting each claim.
    fn count_accepting(&self, values: &[String]) -> usize {
        values
            .iter()
            .filter_map(|value| self.by_value.get(value))
            .map(Vec::len)
            .sum()
    }
}

impl PrecedenceLevel {
    fn insert(&mut self, claim: NodeClaim) {
        let position = self.claims.len();
        for RequiredValues { key, values } in claim.required_values() {
            let index = self.by_key.entry(key).or_default();
            index.all.insert(position);
            for value in values {
                index.by_value.entry(value).or_default().push(position);
            }
        }
        self.claims.push(claim);
    }

    /// Returns the positions of the claims that the index cannot rule out as rivals of `claim`.
    ///
    /// Two claims that require different values of one key select no node in common. So for any
    /// key, a rival either accepts one of the same values, or requires no value of that key.
    fn possible_rivals(&self, claim: &NodeClaim) -> BTreeSet<usize> {
        let every_position = 0..self.claims.len();
        let count_unconstrained = |index: &KeyIndex| self.claims.len() - index.all.len();

        // Go by the key that leaves the fewest claims to compare with.
        let required = claim.required_values();
        let most_selective = required
            .iter()
            .filter_map(|RequiredValues { key, values }| Some((self.by_key.get(key)?, values)))
            .min_by_key(|(index, values)| {
                count_unconstrained(index) + index.count_accepting(values)
            });
        let Some((index, values)) = most_selective else {
            return every_position.collect();
        };

        // The `take` ends the scan early, and skips it if every claim requires a value of the key.
        let unconstrained = every_position
            .filter(|position| !index.all.contains(position))
            .take(count_unconstrained(index));
        index.accepting(values).chain(unconstrained).collect()
    }
}
