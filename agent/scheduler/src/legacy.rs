//! The placement rules of the callers that do not use [`crate::filter`] and [`crate::score`] yet.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as api;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::json;

use plimsoll_core::model::{self, Resource, Resources, Taint, names::HOSTNAME};
use plimsoll_policy::NodeRequirement;

/// The key of a requirement on a node's name, and not on a label.
const NODE_NAME: &str = "metadata.name";

/// The stock scheduler's two scores that Plimsoll bears on; the least wins. A soft taint outweighs
/// how much is requested, which counts in whole percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score(bool, u64);

impl Score {
    pub fn of(taints: &BTreeSet<Taint>, requests: Resources, allocatable: Resources) -> Self {
        let percent = |each| (100.0 * requests.get(each) / allocatable.get(each).max(1.0)) as u64;
        Self(
            taints.contains(&Taint::Busy),
            percent(Resource::Cpu).saturating_add(percent(Resource::Memory)),
        )
    }
}

/// A node must meet all requirements of one of these.
#[derive(Clone, Debug, PartialEq)]
struct Terms(Vec<Vec<NodeRequirement>>);

impl Terms {
    /// A term that is empty or cannot be read matches nothing.
    fn of(selector: &api::NodeSelector) -> Self {
        let read = |term: &api::NodeSelectorTerm| {
            let all = term
                .match_expressions
                .iter()
                .chain(&term.match_fields)
                .flatten();
            all.map(|it| serde_json::from_value(json!(it)).ok())
                .collect::<Option<Vec<_>>>()
        };
        Self(
            selector
                .node_selector_terms
                .iter()
                .filter_map(read)
                .filter(|it| !it.is_empty())
                .collect(),
        )
    }

    fn hold(&self, holds: impl Fn(&NodeRequirement) -> bool) -> bool {
        self.0.iter().any(|term| term.iter().all(&holds))
    }
}

/// Whether a requirement holds of a node that exists.
pub fn on_node<'a>(
    name: &'a str,
    labels: &'a BTreeMap<String, String>,
) -> impl Fn(&NodeRequirement) -> bool + 'a {
    move |it| {
        if it.key() == NODE_NAME {
            it.allows(Some(name))
        } else {
            it.matches(labels)
        }
    }
}

/// The pods that one will not share a node with.
#[derive(Clone, Debug, PartialEq)]
struct Apart {
    /// Absent for any: a namespace selector is taken to select all.
    namespaces: Option<Vec<String>>,
    selector: Selector,
}

impl Apart {
    fn selects(&self, pod: &Constraints) -> bool {
        self.namespaces
            .as_ref()
            .is_none_or(|names| names.contains(&pod.namespace))
            && self.selector.matches(&pod.labels)
    }
}

/// All that binds a pod besides its requests and its volumes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Constraints {
    namespace: String,
    labels: BTreeMap<String, String>,
    selector: Vec<NodeRequirement>,
    affinity: Option<Terms>,
    tolerations: Vec<api::Toleration>,
    /// Whatever their addresses.
    host_ports: Vec<(i32, String)>,
    apart: Vec<Apart>,
    /// What it has that cannot be judged a node at a time.
    pub unjudged: Vec<&'static str>,
}

impl Constraints {
    pub fn of(pod: &api::Pod) -> Self {
        let Some(spec) = &pod.spec else {
            return Self::default();
        };
        let (namespace, affinity) = (
            pod.namespace().unwrap_or("default".into()),
            spec.affinity.clone().unwrap_or_default(),
        );
        let together = affinity
            .pod_affinity
            .and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let against = affinity
            .pod_anti_affinity
            .and_then(|it| it.required_during_scheduling_ignored_during_execution);
        let (against, mut spread) = (
            against.unwrap_or_default(),
            spec.topology_spread_constraints.iter().flatten(),
        );
        let unjudged = [
            (
                together.is_some_and(|terms| !terms.is_empty()),
                "pod affinity",
            ),
            (
                against.iter().any(|term| term.topology_key != HOSTNAME),
                "anti-affinity beyond one node",
            ),
            (
                spread.any(|it| it.when_unsatisfiable == "DoNotSchedule"),
                "topology spread",
            ),
            (
                spec.resource_claims.iter().flatten().next().is_some(),
                "resource claims",
            ),
        ];
        // Whatever its topology, a term keeps pods off one another's node.
        let apart = against.into_iter().filter_map(|term| {
            let named = term
                .namespaces
                .filter(|it| !it.is_empty())
                .unwrap_or(vec![namespace.clone()]);
            let selector = Selector::try_from(term.label_selector?).unwrap_or_default();
            let namespaces = term.namespace_selector.is_none().then_some(named);
            Some(Apart {
                namespaces,
                selector,
            })
        });
        let host_port = |it: &api::ContainerPort| {
            let port = it
                .host_port
                .filter(|port| *port > 0)
                .or((spec.host_network == Some(true)).then_some(it.container_port));
            Some((port?, it.protocol.clone().unwrap_or("TCP".into())))
        };
        let required = affinity
            .node_affinity
            .and_then(|it| it.required_during_scheduling_ignored_during_execution);
        Self {
            labels: pod.labels().clone(),
            selector: spec
                .node_selector
                .iter()
                .flatten()
                .map(|(key, value)| NodeRequirement::equal(key, value))
                .collect(),
            affinity: required.as_ref().map(Terms::of),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            host_ports: model::containers(spec)
                .flat_map(|it| it.ports.iter().flatten())
                .filter_map(host_port)
                .collect(),
            apart: apart.collect(),
            unjudged: unjudged
                .into_iter()
                .filter_map(|(has, what)| has.then_some(what))
                .collect(),
            namespace,
        }
    }

    /// Why a node of which just these requirements hold is not for it.
    pub fn misses(&self, holds: impl Fn(&NodeRequirement) -> bool) -> Option<&'static str> {
        if !self.selector.iter().all(&holds) {
            return Some("does not match its node selector");
        }
        self.affinity
            .as_ref()
            .filter(|terms| !terms.hold(holds))
            .map(|_| "does not match its node affinity")
    }

    fn tolerates(&self, taint: &api::Taint) -> bool {
        let text = |field: &'_ Option<String>| field.clone().unwrap_or_default();
        let numbers = |it: &api::Toleration| {
            text(&taint.value)
                .parse::<i64>()
                .ok()
                .zip(text(&it.value).parse().ok())
        };
        self.tolerations.iter().any(|it| {
            let matches = match it.operator.as_deref().unwrap_or_default() {
                "Exists" => true,
                "" | "Equal" => text(&it.value) == text(&taint.value),
                "Gt" => numbers(it).is_some_and(|(found, bound)| found > bound),
                "Lt" => numbers(it).is_some_and(|(found, bound)| found < bound),
                _ => false,
            };
            let covers = |field: &Option<String>, what: &str| {
                field.as_ref().is_none_or(|it| it.is_empty() || it == what)
            };
            matches && covers(&it.key, &taint.key) && covers(&it.effect, &taint.effect)
        })
    }

    /// The first of these that keeps it off.
    pub fn repelled_by<'a>(&self, taints: &'a [api::Taint]) -> Option<&'a api::Taint> {
        taints
            .iter()
            .find(|taint| taint.effect != Taint::Busy.effect() && !self.tolerates(taint))
    }

    /// Whether it may keep any pod off its node.
    pub fn can_clash(&self) -> bool {
        !self.host_ports.is_empty() || !self.apart.is_empty()
    }

    /// Why a node that has the other pod is not for it.
    pub fn clash(&self, other: &Self) -> Option<&'static str> {
        let repels = |one: &Self, other: &Self| one.apart.iter().any(|term| term.selects(other));
        if self
            .host_ports
            .iter()
            .any(|port| other.host_ports.contains(port))
        {
            return Some("has its host port taken");
        }
        (repels(self, other) || repels(other, self))
            .then_some("has a pod that anti-affinity keeps it from")
    }
}
