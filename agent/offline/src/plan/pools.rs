//! Karpenter's `NodePool`: the types that it may launch, and the pods that may go there.

use plimsoll_scheduler::NODE_NAME;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::json;

use super::{
    catalog::{Labels, is_known_by_absence},
    remarks::Remarks,
    size::Kubelet,
};
use plimsoll_core::model::names::NODE_POOL;
use plimsoll_policy::{Document, Requirement};

/// Labels under these domains come from kubelet or a provider, and no pool chooses them.
const PROVIDERS: [&str; 7] = [
    "kubernetes.io",
    "k8s.io",
    "k8s.aws",
    "karpenter.sh",
    "amazonaws.com",
    "azure.com",
    "google.com",
];

#[derive(Default)]
pub struct Pool {
    /// Empty where the whole catalogue is one pool.
    pub name: String,
    pub labels: Labels,
    pub requirements: Vec<Requirement>,
    pub taints: Vec<api::Taint>,
    pub kubelet: Kubelet,
    weight: i32,
}

pub fn is_node_class(document: &Document) -> bool {
    document.value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("NodeClass"))
}

fn is_providers(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |parts| parts.0);
    let is_free =
        domain.ends_with("node-restriction.kubernetes.io") || domain == "node-role.kubernetes.io";
    key == NODE_NAME || (!is_free && PROVIDERS.iter().any(|it| domain.ends_with(it)))
}

impl Pool {
    pub const KIND: &str = "NodePool";

    /// In the order in which Karpenter tries them. With none there is one, which has the settings
    /// of the only node class.
    pub fn among(documents: &[Document], remarks: &mut Remarks) -> Result<Vec<Self>> {
        let classes = documents.iter().filter(|it| is_node_class(it));
        let classes: BTreeMap<_, _> = classes
            .map(|it| (it.value["metadata"]["name"].as_str(), it))
            .collect();
        let settings = |class: &Document| Kubelet::read(class, &class.value["spec"]);
        let mut pools = BTreeMap::new();
        for document in Document::of_kind(documents, Self::KIND) {
            let (spec, mut pool) = (
                &document.value["spec"]["template"]["spec"],
                Self::read(document)?,
            );
            let class = spec["nodeClassRef"]["name"].as_str();
            match classes.get(&class) {
                Some(class) if pool.kubelet == Kubelet::default() => {
                    pool.kubelet = settings(class)?
                }
                None if class.is_some() => remarks.add(
                    format!("NodePool {}", pool.name),
                    "its node class is not given, so kubelet's settings are the usual ones",
                ),
                _ => {}
            }
            if !document.value["spec"]["limits"].is_null() {
                remarks.add(
                    format!("NodePool {}", pool.name),
                    "its limits are not held against the nodes needed",
                );
            }
            pools.insert(pool.name.clone(), pool);
        }
        let mut pools = Vec::from_iter(pools.into_values());
        pools.sort_by_key(|pool| Reverse(pool.weight));
        if pools.is_empty() {
            let only = classes.values().next().filter(|_| classes.len() == 1);
            classes
                .values()
                .filter(|_| only.is_none())
                .for_each(|it| remarks.add(it.name(), "plays no part without a NodePool"));
            pools.push(Self {
                kubelet: only.map(|it| settings(it)).transpose()?.unwrap_or_default(),
                ..Self::default()
            });
        }
        Ok(pools)
    }

    fn read(document: &Document) -> Result<Self> {
        #[derive(Deserialize)]
        struct Parts {
            name: String,
            weight: Option<i32>,
            labels: Option<Labels>,
            requirements: Option<Vec<Requirement>>,
            taints: Option<Vec<api::Taint>>,
        }
        let (object, template) = (&document.value, &document.value["spec"]["template"]);
        let Parts {
            name,
            weight,
            labels,
            requirements,
            taints,
        } = document.parse_part(json!({
            "name": object["metadata"]["name"],
            "weight": object["spec"]["weight"],
            "labels": template["metadata"]["labels"],
            "requirements": template["spec"]["requirements"],
            "taints": template["spec"]["taints"],
        }))?;
        Ok(Self {
            labels: labels
                .into_iter()
                .flatten()
                .chain([(NODE_POOL.into(), name.clone())])
                .collect(),
            requirements: requirements.unwrap_or_default(),
            taints: taints.unwrap_or_default(),
            kubelet: Kubelet::read(document, &template["spec"])?,
            weight: weight.unwrap_or(0),
            name,
        })
    }
}

/// The keys of the labels that the offerings are known to have or to lack.
pub struct Known<'a>(pub BTreeSet<&'a str>);

impl Known<'_> {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains(key) || is_known_by_absence(key)
    }

    /// Whether the pool's own requirement lets it launch a type. One on a label of its own only
    /// says what that may be. Absent if it cannot be judged.
    pub fn allows(&self, requirement: &Requirement, labels: &Labels) -> Option<bool> {
        let key = requirement.key();
        match is_providers(key) || labels.contains_key(key) {
            true => self.has(key).then(|| requirement.matches(labels)),
            false => Some(true),
        }
    }

    /// Whether a pod's requirement can hold on such a node of the pool. Absent if it cannot be judged.
    pub fn holds(&self, wanted: &Requirement, pool: &Pool, labels: &Labels) -> Option<bool> {
        let key = wanted.key();
        let own = pool.requirements.iter().filter(|it| it.key() == key);
        if labels.contains_key(key) || (self.has(key) && is_providers(key)) {
            return Some(wanted.matches(labels));
        } else if own.clone().next().is_none() {
            return (!is_providers(key) && !pool.name.is_empty()).then(|| wanted.matches(labels));
        }
        // The pool leaves the value open, so one that suits both will do.
        let named = own
            .clone()
            .chain([wanted])
            .flat_map(Requirement::values)
            .chain(["0", "999999"]);
        Some(
            named
                .map(Some)
                .chain([None])
                .any(|value| own.clone().chain([wanted]).all(|it| it.allows(value))),
        )
    }

    /// What is assumed of a requirement that cannot be judged. A DaemonSet that wants a label of the
    /// user's own is for some other nodes, unless a workload wants that label too.
    pub fn assume(
        wanted: &Requirement,
        is_daemon: bool,
        wanted_by_workloads: &BTreeSet<&str>,
    ) -> bool {
        let key = wanted.key();
        !is_daemon || is_providers(key) || wanted.allows(None) || wanted_by_workloads.contains(key)
    }
}
