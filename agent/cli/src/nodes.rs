//! Selects the Nodes that a command applies to, and annotates them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use plimsoll_cluster as cluster;
use serde_json::{Value, json};

/// The number of Nodes that are read or written at a time.
pub(crate) const MAX_CONCURRENT_NODES: usize = 32;

/// The arguments that choose nodes: by name, by label, or all of them.
#[derive(clap::Args)]
#[group(id = "selection")]
pub(crate) struct NodeSelection {
    /// The nodes [default: all that the selector matches, or all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// A label selector, such as pool=general
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Every node, which is also the default
    #[arg(long, conflicts_with_all = ["nodes", "selector"])]
    all: bool,
}

impl NodeSelection {
    pub(crate) fn is_whole_cluster(&self) -> bool {
        self.nodes.is_empty() && self.selector.is_none()
    }

    /// Reads the selected Nodes. Fails if a named one is missing, or the selector matches none.
    pub(crate) async fn list(&self, client: &Client) -> Result<Vec<api::Node>> {
        let api = Api::<api::Node>::all(client.clone());
        let mut nodes = Vec::new();

        if self.nodes.is_empty() {
            let params = ListParams {
                label_selector: self.selector.clone(),
                ..ListParams::default()
            };
            cluster::for_each_object(&api, params, |node| nodes.push(node)).await?;
        } else {
            let distinct_names = BTreeSet::from_iter(&self.nodes);
            for name in distinct_names {
                let missing = || format!("there is no node {name}; see `kubectl get nodes`");
                nodes.push(api.get_opt(name).await?.with_context(missing)?);
            }
        }

        ensure!(
            self.selector.is_none() || !nodes.is_empty(),
            "no node matches; see `kubectl get nodes --show-labels`"
        );
        Ok(nodes)
    }
}

/// A Node that could not be annotated.
pub(crate) struct AnnotationFailure {
    pub node: String,
    pub message: String,
}

/// Sets annotations on each Node, and removes those whose value is null. A failure does not stop
/// the other Nodes' patches.
pub(crate) async fn annotate(
    client: &Client,
    node_names: &[String],
    annotations: Value,
) -> Vec<AnnotationFailure> {
    let api = Api::<api::Node>::all(client.clone());
    let params = PatchParams::default();
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));

    let patch_node = async |name: &String| {
        let error = api.patch_metadata(name, &params, &patch).await.err()?;
        Some(AnnotationFailure {
            node: name.clone(),
            message: cluster::api_message(&error),
        })
    };
    let failures: Vec<_> = stream::iter(node_names)
        .map(patch_node)
        .buffered(MAX_CONCURRENT_NODES)
        .collect()
        .await;
    failures.into_iter().flatten().collect()
}

/// Calls [`annotate`], and turns its first failure into an error.
pub(crate) async fn annotate_all(
    client: &Client,
    node_names: &[String],
    annotations: Value,
) -> Result<()> {
    let failures = annotate(client, node_names, annotations).await;
    if let Some(AnnotationFailure { node, message }) = failures.first() {
        bail!("cannot annotate Node {node}: {message}");
    }
    Ok(())
}
