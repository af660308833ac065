//! What the API server adds to a pod when it is created: default requests, and a RuntimeClass's
//! overhead and scheduling rules. A manifest lacks these, but they change where its pods fit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::{core::v1 as api, node::v1::RuntimeClass};
use kube::ResourceExt;
use serde_json::Value;

use plimsoll_core::model::Resource;
use plimsoll_policy::Document;

const LIMIT_RANGE: &str = "LimitRange";
const RUNTIME_CLASS: &str = "RuntimeClass";

pub(super) fn affects_admission(object: &Value) -> bool {
    object["kind"] == LIMIT_RANGE || object["kind"] == RUNTIME_CLASS
}

/// The LimitRanges and RuntimeClasses among the manifests.
#[derive(Default)]
pub(super) struct PodAdmission {
    /// The LimitRange items of the type `Container`, by namespace.
    container_limits: BTreeMap<String, Vec<api::LimitRangeItem>>,
    runtime_classes: BTreeMap<String, RuntimeClass>,
}

impl PodAdmission {
    pub(super) fn new(documents: &[Document]) -> Result<Self> {
        let mut admission = Self::default();

        for document in Document::of_kind(documents, LIMIT_RANGE) {
            let range: api::LimitRange = document.parse()?;
            let namespace = range.namespace().unwrap_or("default".into());
            let mut items = range.spec.unwrap_or_default().limits;
            items.retain(|item| item.type_ == "Container");
            admission
                .container_limits
                .entry(namespace)
                .or_default()
                .extend(items);
        }

        for document in Document::of_kind(documents, RUNTIME_CLASS) {
            let class: RuntimeClass = document.parse()?;
            admission.runtime_classes.insert(class.name_any(), class);
        }
        Ok(admission)
    }

    pub(super) fn apply(&self, namespace: &str, spec: &mut api::PodSpec) {
        let limit_ranges = self
            .container_limits
            .get(namespace)
            .map_or(&[][..], Vec::as_slice);

        let mut requested_by_containers = BTreeSet::new();
        let init_containers = spec.init_containers.iter_mut().flatten();
        for container in init_containers.chain(&mut spec.containers) {
            let resources = container.resources.get_or_insert_default();
            default_container_requests(resources, limit_ranges);

            let requests = resources.requests.iter().flatten();
            requested_by_containers.extend(requests.map(|(name, _)| name.clone()));
        }

        if let Some(resources) = &mut spec.resources {
            default_pod_level_requests(resources, &requested_by_containers);
        }

        if let Some(name) = &spec.runtime_class_name
            && let Some(class) = self.runtime_classes.get(name)
        {
            apply_runtime_class(class, spec);
        }
    }

    /// Gives the name of the pod's RuntimeClass, if neither the manifests nor the pod say what its
    /// overhead is.
    pub(super) fn unknown_runtime_class<'a>(&self, spec: &'a api::PodSpec) -> Option<&'a str> {
        let name = spec.runtime_class_name.as_deref()?;
        if self.runtime_classes.contains_key(name) || spec.overhead.is_some() {
            return None;
        }
        Some(name)
    }
}

/// Fills in each missing request from the container's own limit, or else from the LimitRanges.
fn default_container_requests(
    resources: &mut api::ResourceRequirements,
    limit_ranges: &[api::LimitRangeItem],
) {
    // The sources are in order of precedence: each fills only what the earlier ones left open.
    // The API server defaults a LimitRange's `default` to its `max`, and `defaultRequest` to
    // `default` and then to `min`.
    let mut sources = vec![&resources.limits];
    for item in limit_ranges {
        sources.extend([&item.default_request, &item.default, &item.max, &item.min]);
    }

    let requests = resources.requests.get_or_insert_default();
    for quantities in sources.into_iter().flatten() {
        for (name, amount) in quantities {
            requests
                .entry(name.clone())
                .or_insert_with(|| amount.clone());
        }
    }
}

/// Takes a pod-level limit as the pod-level request, unless a container requests that resource.
fn default_pod_level_requests(
    resources: &mut api::ResourceRequirements,
    requested_by_containers: &BTreeSet<String>,
) {
    let Some(limits) = &resources.limits else {
        return;
    };
    for name in Resource::ALL.map(Resource::name) {
        if let Some(limit) = limits.get(name)
            && !requested_by_containers.contains(name)
        {
            let requests = resources.requests.get_or_insert_default();
            requests.entry(name.into()).or_insert_with(|| limit.clone());
        }
    }
}

fn apply_runtime_class(class: &RuntimeClass, spec: &mut api::PodSpec) {
    if spec.overhead.is_none() {
        spec.overhead = class
            .overhead
            .clone()
            .and_then(|overhead| overhead.pod_fixed);
    }

    let scheduling = class.scheduling.clone().unwrap_or_default();
    let node_selector = spec.node_selector.get_or_insert_default();
    node_selector.extend(scheduling.node_selector.unwrap_or_default());
    let tolerations = spec.tolerations.get_or_insert_default();
    tolerations.extend(scheduling.tolerations.unwrap_or_default());
}
