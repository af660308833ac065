//! What the API server adds to a pod when it is created.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::{core::v1 as api, node::v1::RuntimeClass};
use kube::ResourceExt;

use plimsoll_core::model::Resource;
use plimsoll_policy::Document;

pub(super) const KINDS: [&str; 2] = ["LimitRange", "RuntimeClass"];

#[derive(Default)]
pub(super) struct Admission {
    /// For containers, by namespace.
    ranges: BTreeMap<String, Vec<api::LimitRangeItem>>,
    classes: BTreeMap<String, RuntimeClass>,
}

impl Admission {
    pub(super) fn among(documents: &[Document]) -> Result<Self> {
        let mut all = Self::default();
        for document in Document::of_kind(documents, KINDS[0]) {
            let range: api::LimitRange = document.parse()?;
            let items = all
                .ranges
                .entry(range.namespace().unwrap_or("default".into()))
                .or_default();
            items.extend(
                range
                    .spec
                    .into_iter()
                    .flat_map(|it| it.limits)
                    .filter(|it| it.type_ == "Container"),
            );
        }
        for document in Document::of_kind(documents, KINDS[1]) {
            let class: RuntimeClass = document.parse()?;
            all.classes.insert(class.name_any(), class);
        }
        Ok(all)
    }

    /// Gives the name of a RuntimeClass that is not known.
    pub(super) fn admit(&self, namespace: &str, spec: &mut api::PodSpec) -> Option<String> {
        let mut requested = Vec::new();
        for container in spec
            .init_containers
            .iter_mut()
            .flatten()
            .chain(&mut spec.containers)
        {
            let resources = container.resources.get_or_insert_default();
            let (limits, requests) = (
                resources.limits.get_or_insert_default(),
                resources.requests.get_or_insert_default(),
            );
            // Each takes only what those before it have left open.
            let ranges = self.ranges.get(namespace).into_iter().flatten();
            let defaults = ranges
                .flat_map(|it| [&it.default_request, &it.default, &it.max, &it.min])
                .flatten();
            for (name, amount) in limits.iter().chain(defaults.flatten()) {
                requests
                    .entry(name.clone())
                    .or_insert_with(|| amount.clone());
            }
            requested.extend(requests.keys().cloned());
        }
        // The pod's own limit is its request, unless its containers have one.
        if let Some(own) = &mut spec.resources {
            for name in Resource::ALL
                .map(Resource::name)
                .into_iter()
                .filter(|it| !requested.iter().any(|name| name == it))
            {
                if let Some(limit) = own.limits.as_ref().and_then(|limits| limits.get(name)) {
                    own.requests
                        .get_or_insert_default()
                        .entry(name.into())
                        .or_insert_with(|| limit.clone());
                }
            }
        }

        let name = spec.runtime_class_name.as_ref()?;
        let Some(RuntimeClass {
            overhead,
            scheduling,
            ..
        }) = self.classes.get(name).cloned()
        else {
            return Some(name.clone()).filter(|_| spec.overhead.is_none());
        };
        let scheduling = scheduling.unwrap_or_default();
        spec.overhead = spec
            .overhead
            .take()
            .or(overhead.and_then(|it| it.pod_fixed));
        spec.node_selector
            .get_or_insert_default()
            .extend(scheduling.node_selector.into_iter().flatten());
        spec.tolerations
            .get_or_insert_default()
            .extend(scheduling.tolerations.into_iter().flatten());
        None
    }
}
