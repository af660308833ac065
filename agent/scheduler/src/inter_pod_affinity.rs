//! The required anti-affinity of the `InterPodAffinity` filter.
//!
//! An anti-affinity term keeps the pods that it selects out of its own pod's *topology domain*: the
//! nodes that have the same value of the term's topology key. Every domain includes the pod's own
//! node, and the filter checks only that node. A caller that knows the whole cluster can check
//! wider domains with [`AntiAffinity::topology_keys_against`].

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use plimsoll_core::model::names::HOSTNAME;

/// A pod's required anti-affinity, with the namespace and labels by which other pods' terms select
/// it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AntiAffinity {
    namespace: String,
    labels: BTreeMap<String, String>,
    terms: Vec<AntiAffinityTerm>,
}

impl AntiAffinity {
    pub(crate) fn from_api(pod: &api::Pod, spec: &api::PodSpec) -> Self {
        let namespace = pod.namespace().unwrap_or("default".into());
        let terms = required_anti_affinity(spec)
            .iter()
            .filter_map(|term| AntiAffinityTerm::from_api(term, &namespace))
            .collect();

        Self {
            namespace,
            labels: pod.labels().clone(),
            terms,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether either pod has a term against the other, so that they cannot share a node.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.terms.iter().any(|term| term.selects(other))
            || other.terms.iter().any(|term| term.selects(self))
    }

    /// Whether the pod may keep other pods off more nodes than its own.
    pub fn spans_nodes(&self) -> bool {
        self.terms.iter().any(|term| term.topology_key != HOSTNAME)
    }

    /// Lists the topology keys of this pod's terms that select the other pod.
    pub fn topology_keys_against<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        self.terms
            .iter()
            .filter(|term| term.selects(other))
            .map(|term| term.topology_key.as_str())
    }
}

/// A term of anti-affinity: the pods that it selects, and how far away they must stay.
#[derive(Clone, Debug, PartialEq)]
struct AntiAffinityTerm {
    /// The namespaces of the selected pods, or `None` for all namespaces.
    namespaces: Option<Vec<String>>,
    selector: Selector,
    topology_key: String,
}

impl AntiAffinityTerm {
    /// Returns `None` for a term without a label selector, which selects no pod.
    fn from_api(term: &api::PodAffinityTerm, own_namespace: &str) -> Option<Self> {
        // A selector that cannot be parsed is taken to select every pod.
        let selector = Selector::try_from(term.label_selector.clone()?).unwrap_or_default();

        let named_namespaces = term.namespaces.as_deref().unwrap_or_default();
        let namespaces = if term.namespace_selector.is_some() {
            // The model does not know namespaces' labels, so it assumes that all of them match.
            None
        } else if named_namespaces.is_empty() {
            Some(vec![own_namespace.to_owned()])
        } else {
            Some(named_namespaces.to_vec())
        };

        Some(Self {
            namespaces,
            selector,
            topology_key: term.topology_key.clone(),
        })
    }

    fn selects(&self, pod: &AntiAffinity) -> bool {
        let covers_namespace = match &self.namespaces {
            Some(namespaces) => namespaces.contains(&pod.namespace),
            None => true,
        };
        covers_namespace && self.selector.matches(&pod.labels)
    }
}

/// The terms of a pod's required pod affinity.
pub(crate) fn required_affinity(spec: &api::PodSpec) -> &[api::PodAffinityTerm] {
    let terms = spec.affinity.as_ref().and_then(|affinity| {
        let rules = affinity.pod_affinity.as_ref()?;
        rules
            .required_during_scheduling_ignored_during_execution
            .as_deref()
    });
    terms.unwrap_or_default()
}

/// The terms of a pod's required pod anti-affinity.
pub(crate) fn required_anti_affinity(spec: &api::PodSpec) -> &[api::PodAffinityTerm] {
    let terms = spec.affinity.as_ref().and_then(|affinity| {
        let rules = affinity.pod_anti_affinity.as_ref()?;
        rules
            .required_during_scheduling_ignored_during_execution
            .as_deref()
    });
    terms.unwrap_or_default()
}
