//! Reads Karpenter's `NodePool`s, and the kubelet settings of the node classes that they refer to.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;
use serde_json::json;

use super::{caveats::Caveats, kubelet::KubeletSettings};
use plimsoll_core::model::names::NODE_POOL;
use plimsoll_policy::{Document, NodeRequirement, karpenter::Labels};

pub const NODE_POOL_KIND: &str = "NodePool";

/// A NodePool, which limits the instance types that are launched, and labels and taints its nodes.
#[derive(Default)]
pub(super) struct NodePool {
    /// The name is empty in the implicit pool, which a plan uses when it is given no NodePool.
    pub name: String,
    pub labels: Labels,
    pub requirements: Vec<NodeRequirement>,
    pub taints: Vec<api::Taint>,
    pub kubelet: KubeletSettings,
    weight: i32,
}

/// The node classes among the documents, by name.
type NodeClasses<'a> = BTreeMap<Option<&'a str>, &'a Document>;

/// Whether the document is a provider's node class, such as an `EC2NodeClass`.
pub(super) fn is_node_class(document: &Document) -> bool {
    let kind = document.value["kind"].as_str();
    kind.is_some_and(|kind| kind.ends_with("NodeClass"))
}

impl NodePool {
    /// Reads the pools, in the order in which Karpenter tries them: by weight, and then by name.
    /// There is always at least one.
    pub(super) fn read_all(documents: &[Document], caveats: &mut Caveats) -> Result<Vec<Self>> {
        let classes: NodeClasses = documents
            .iter()
            .filter(|document| is_node_class(document))
            .map(|class| (class.value["metadata"]["name"].as_str(), class))
            .collect();

        // A later pool replaces an earlier one of the same name.
        let mut pools_by_name = BTreeMap::new();
        for document in Document::of_kind(documents, NODE_POOL_KIND) {
            let pool = Self::read(document, &classes, caveats)?;
            pools_by_name.insert(pool.name.clone(), pool);
        }
        if pools_by_name.is_empty() {
            return Ok(vec![Self::implicit(&classes, caveats)?]);
        }

        let mut pools: Vec<_> = pools_by_name.into_values().collect();
        pools.sort_by_key(|pool| Reverse(pool.weight));
        Ok(pools)
    }

    pub(super) fn is_implicit(&self) -> bool {
        self.name.is_empty()
    }

    /// Names the pool as the subject of a warning.
    pub(super) fn describe(&self) -> String {
        format!("NodePool {}", self.name)
    }

    /// Makes a pool of the whole catalogue. It has the settings of the node class, if there is only
    /// one.
    fn implicit(classes: &NodeClasses, caveats: &mut Caveats) -> Result<Self> {
        let mut pool = Self::default();
        for class in classes.values() {
            if classes.len() == 1 {
                pool.kubelet = kubelet_settings_of(class)?;
            } else {
                caveats.add(class.name(), "plays no part without a NodePool");
            }
        }
        Ok(pool)
    }

    fn read(document: &Document, classes: &NodeClasses, caveats: &mut Caveats) -> Result<Self> {
        let spec = &document.value["spec"];
        let node_spec = &spec["template"]["spec"];

        let fields = NodePoolFields::read(document)?;
        let mut labels = fields.labels.unwrap_or_default();
        labels.insert(NODE_POOL.into(), fields.name.clone());
        let mut pool = Self {
            name: fields.name,
            labels,
            requirements: fields.requirements.unwrap_or_default(),
            taints: fields.taints.unwrap_or_default(),
            kubelet: KubeletSettings::read(document, node_spec)?,
            weight: fields.weight.unwrap_or(0),
        };

        // An older pool has kubelet's settings in its own template, and those take precedence.
        let class_name = node_spec["nodeClassRef"]["name"].as_str();
        if let Some(class) = classes.get(&class_name) {
            if pool.kubelet.is_default() {
                pool.kubelet = kubelet_settings_of(class)?;
            }
        } else if class_name.is_some() {
            caveats.add(
                pool.describe(),
                "its node class is not given, so kubelet's settings are the usual ones",
            );
        }

        if !spec["limits"].is_null() {
            caveats.add(
                pool.describe(),
                "its spec.limits is ignored, so the nodes needed may exceed it",
            );
        }
        Ok(pool)
    }
}

fn kubelet_settings_of(class: &Document) -> Result<KubeletSettings> {
    KubeletSettings::read(class, &class.value["spec"])
}

/// The fields of a NodePool that planning uses, gathered from the levels of the object.
#[derive(Deserialize)]
struct NodePoolFields {
    name: String,
    weight: Option<i32>,
    labels: Option<Labels>,
    requirements: Option<Vec<NodeRequirement>>,
    taints: Option<Vec<api::Taint>>,
}

impl NodePoolFields {
    fn read(document: &Document) -> Result<Self> {
        let object = &document.value;
        let template = &object["spec"]["template"];
        document.parse_part(json!({
            "name": object["metadata"]["name"],
            "weight": object["spec"]["weight"],
            "labels": template["metadata"]["labels"],
            "requirements": template["spec"]["requirements"],
            "taints": template["spec"]["taints"],
        }))
    }
}
