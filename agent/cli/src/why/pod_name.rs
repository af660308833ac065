//! Parses the name of a pod as the user wrote it, and finds the pod.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt};
use plimsoll_cluster as cluster;
use plimsoll_core::text::{abbreviate_list, quote_excerpt};

/// The number of namespaces that the error for an ambiguous name lists.
const MAX_LISTED_NAMESPACES: usize = 5;

/// A pod's name, with its namespace if that is known. Both are safe in a path and in a selector.
pub(super) struct PodName {
    pub namespace: Option<String>,
    pub name: String,
}

impl PodName {
    /// Parses `NAME` or `NAMESPACE/NAME`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (namespace, name) = match text.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, text),
        };
        ensure!(
            namespace.is_none_or(is_safe_name) && is_safe_name(name),
            "invalid pod name {}; write NAME or NAMESPACE/NAME",
            quote_excerpt(text)
        );

        Ok(Self {
            namespace: namespace.map(Into::into),
            name: name.into(),
        })
    }

    /// Whether `full_name`, a `namespace/name`, is a pod that this name can mean.
    pub(super) fn matches(&self, full_name: &str) -> bool {
        let Some((namespace, name)) = full_name.split_once('/') else {
            return false;
        };
        name == self.name && self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// Gets the pod. A name without a namespace is tried in the context's namespace first, and then
    /// in all of them, where it must be unique.
    pub(super) async fn find_pod(&self, client: &Client) -> Result<Option<api::Pod>> {
        let name = &self.name;
        let namespace = self.namespace.as_deref();

        let first_namespace = namespace.unwrap_or(client.default_namespace());
        let api = Api::<api::Pod>::namespaced(client.clone(), first_namespace);
        let pod = api.get_opt(name).await?;
        if pod.is_some() || namespace.is_some() {
            return Ok(pod);
        }

        let mut pods = cluster::list_cached_pods(client, &cluster::name_selector(name)).await?;
        let namespaces: Vec<_> = pods.iter().filter_map(ResourceExt::namespace).collect();
        ensure!(
            pods.len() <= 1,
            "{} each have a pod {name}; write NAMESPACE/{name}",
            abbreviate_list(&namespaces, MAX_LISTED_NAMESPACES)
        );
        Ok(pods.pop())
    }
}

/// Whether the text can go into a URL's path or a field selector without changing its meaning.
pub(super) fn is_safe_name(text: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
    text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}
