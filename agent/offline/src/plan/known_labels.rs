//! Evaluates label requirements for a node that has not been launched.
//!
//! Such a node's labels are only partly known. The catalogue and the NodePool give some of them,
//! and kubelet or the provider adds others. So a requirement can be met, not met, or impossible to
//! evaluate, which is `None` here.

use std::collections::BTreeSet;

use super::node_pool::NodePool;
use plimsoll_policy::{
    NodeRequirement,
    karpenter::{self, Labels},
};
use plimsoll_scheduler::NODE_NAME_FIELD;

/// Labels under these domains come from kubelet or the provider, and no pool chooses them.
const PROVIDER_DOMAINS: [&str; 7] = [
    "kubernetes.io",
    "k8s.io",
    "k8s.aws",
    "karpenter.sh",
    "amazonaws.com",
    "azure.com",
    "google.com",
];

/// A low and a high number, which are tried as a label's value for comparisons such as `Lt` and
/// `Gt`.
const EXTREME_VALUES: [&str; 2] = ["0", "999999"];

/// The keys of the labels that each offering is known either to have or to lack.
#[derive(Default)]
pub(super) struct KnownLabels<'a> {
    keys: BTreeSet<&'a str>,
}

impl<'a> KnownLabels<'a> {
    pub(super) fn add(&mut self, labels: &'a Labels) {
        self.keys.extend(labels.keys().map(String::as_str));
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.keys.contains(key) || karpenter::is_absent_unless_set(key)
    }

    /// Evaluates whether one of a pool's requirements lets the pool launch an offering.
    pub(super) fn pool_allows(
        &self,
        requirement: &NodeRequirement,
        offering: &Labels,
    ) -> Option<bool> {
        let key = requirement.key();

        // A requirement on a custom label only says which values the pool may give its nodes.
        if !is_provider_label(key) && !offering.contains_key(key) {
            return Some(true);
        }
        if !self.contains(key) {
            return None;
        }
        Some(requirement.matches(offering))
    }

    /// Evaluates whether a node that the pool launches from an offering can meet a pod's
    /// requirement.
    pub(super) fn node_meets(
        &self,
        requirement: &NodeRequirement,
        pool: &NodePool,
        offering: &Labels,
    ) -> Option<bool> {
        let key = requirement.key();
        if offering.contains_key(key) || (self.contains(key) && is_provider_label(key)) {
            return Some(requirement.matches(offering));
        }

        // The pool leaves the value open, so any value that suits both the pool and the pod will
        // do.
        let mut on_same_label: Vec<_> = pool
            .requirements
            .iter()
            .filter(|of_pool| of_pool.key() == key)
            .collect();
        if !on_same_label.is_empty() {
            on_same_label.push(requirement);
            return Some(can_all_be_met(&on_same_label));
        }

        // A pool's nodes have no custom labels other than those that it names.
        if is_provider_label(key) || pool.is_implicit() {
            return None;
        }
        Some(requirement.matches(offering))
    }
}

/// Whether a label is set by kubelet or the provider, as opposed to being a user's custom label.
pub(super) fn is_provider_label(key: &str) -> bool {
    if key == NODE_NAME_FIELD {
        return true;
    }
    let domain = key.split_once('/').map_or("", |(domain, _name)| domain);

    let is_open_to_users =
        domain.ends_with("node-restriction.kubernetes.io") || domain == "node-role.kubernetes.io";
    !is_open_to_users
        && PROVIDER_DOMAINS
            .iter()
            .any(|suffix| domain.ends_with(suffix))
}

/// Whether some value of a label, or its absence, meets all these requirements on that label.
fn can_all_be_met(requirements: &[&NodeRequirement]) -> bool {
    let all_allow = |value| {
        requirements
            .iter()
            .all(|requirement| requirement.allows(value))
    };

    let named_values = requirements
        .iter()
        .flat_map(|requirement| requirement.values());
    let mut values = named_values.chain(EXTREME_VALUES);
    values.any(|value| all_allow(Some(value))) || all_allow(None)
}
