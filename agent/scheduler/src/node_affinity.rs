//! The `NodeAffinity` filter: a node must match the pod's node selector and required node affinity.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use serde_json::json;

use crate::unschedulable::Unschedulable;
use plimsoll_policy::NodeRequirement;

/// The key by which a requirement selects a node's name instead of one of its labels.
pub const NODE_NAME_FIELD: &str = "metadata.name";

/// A pod's `nodeSelector` and required node affinity. A node must match both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequiredNodeAffinity {
    node_selector: Vec<NodeRequirement>,
    affinity: Option<NodeSelectorTerms>,
}

impl RequiredNodeAffinity {
    pub(crate) fn from_api(spec: &api::PodSpec) -> Self {
        let selected_labels = spec.node_selector.iter().flatten();
        Self {
            node_selector: selected_labels
                .map(|(key, value)| NodeRequirement::equal(key, value))
                .collect(),
            affinity: required_affinity(spec).map(NodeSelectorTerms::from_api),
        }
    }

    /// Checks a node that exists, by its name and labels.
    pub fn filter(
        &self,
        node_name: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<(), Unschedulable<'static>> {
        self.filter_by(|requirement| node_meets(requirement, node_name, labels))
    }

    /// Checks a node for which the caller evaluates each requirement, such as one that has not
    /// been launched, and whose labels are therefore not all known.
    pub fn filter_by(
        &self,
        is_met: impl Fn(&NodeRequirement) -> bool,
    ) -> Result<(), Unschedulable<'static>> {
        if !self.node_selector.iter().all(&is_met) {
            return Err(Unschedulable::NodeSelectorMismatch);
        }
        if let Some(affinity) = &self.affinity
            && !affinity.matches_by(is_met)
        {
            return Err(Unschedulable::NodeAffinityMismatch);
        }
        Ok(())
    }

    /// Lists the requirements of the node selector and of every affinity term.
    pub fn requirements(&self) -> impl Iterator<Item = &NodeRequirement> {
        let of_affinity = self
            .affinity
            .iter()
            .flat_map(NodeSelectorTerms::requirements);
        self.node_selector.iter().chain(of_affinity)
    }

    /// Drops the affinity if it names a node.
    ///
    /// The DaemonSet controller pins each pod to its node by such an affinity, in place of the
    /// template's own. Without the pin, the pod can stand for the DaemonSet on any node.
    pub fn remove_node_pin(&mut self) {
        let Some(affinity) = &self.affinity else {
            return;
        };
        let names_a_node = |requirement: &NodeRequirement| requirement.key() == NODE_NAME_FIELD;
        if affinity.requirements().any(names_a_node) {
            self.affinity = None;
        }
    }
}

fn required_affinity(spec: &api::PodSpec) -> Option<&api::NodeSelector> {
    let node_affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    node_affinity
        .required_during_scheduling_ignored_during_execution
        .as_ref()
}

/// The terms of a pod's or a volume's node affinity. A node must meet all requirements of one term.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSelectorTerms {
    terms: Vec<Vec<NodeRequirement>>,
}

impl NodeSelectorTerms {
    /// Leaves out each term that is empty or cannot be parsed, since such a term matches no node.
    pub fn from_api(selector: &api::NodeSelector) -> Self {
        let terms = selector.node_selector_terms.iter().filter_map(parse_term);
        Self {
            terms: terms.filter(|term| !term.is_empty()).collect(),
        }
    }

    pub fn matches(&self, node_name: &str, labels: &BTreeMap<String, String>) -> bool {
        self.matches_by(|requirement| node_meets(requirement, node_name, labels))
    }

    fn matches_by(&self, is_met: impl Fn(&NodeRequirement) -> bool) -> bool {
        self.terms.iter().any(|term| term.iter().all(&is_met))
    }

    fn requirements(&self) -> impl Iterator<Item = &NodeRequirement> {
        self.terms.iter().flatten()
    }
}

fn parse_term(term: &api::NodeSelectorTerm) -> Option<Vec<NodeRequirement>> {
    let on_labels = term.match_expressions.iter().flatten();
    let on_fields = term.match_fields.iter().flatten();
    on_labels
        .chain(on_fields)
        .map(|requirement| serde_json::from_value(json!(requirement)).ok())
        .collect()
}

fn node_meets(
    requirement: &NodeRequirement,
    name: &str,
    labels: &BTreeMap<String, String>,
) -> bool {
    if requirement.key() == NODE_NAME_FIELD {
        requirement.allows(Some(name))
    } else {
        requirement.matches(labels)
    }
}
