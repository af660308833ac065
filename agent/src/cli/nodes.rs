//! The nodes that a command is for, and what their agents say.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{cluster, run::Report};

/// How many nodes are asked or written at a time.
pub const AT_A_TIME: usize = 32;

#[derive(clap::Args)]
#[group(id = "selection")]
pub struct Selection {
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

impl Selection {
    pub fn is_whole_cluster(&self) -> bool {
        self.nodes.is_empty() && self.selector.is_none()
    }

    pub async fn list(&self, client: &Client) -> Result<Vec<api::Node>> {
        let params = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let mut nodes = Api::<api::Node>::all(client.clone()).list(&params).await?.items;
        nodes.retain(|node| self.nodes.is_empty() || self.nodes.contains(&node.name_any()));
        for name in &self.nodes {
            ensure!(
                nodes.iter().any(|node| node.name_any() == *name),
                "there is no node {name}; see `kubectl get nodes`"
            );
        }
        ensure!(
            self.selector.is_none() || !nodes.is_empty(),
            "no node matches; see `kubectl get nodes --show-labels`"
        );
        Ok(nodes)
    }
}

/// Sets annotations on each node, or with null removes them. Gives each node's failure.
pub async fn annotate(
    client: &Client,
    names: &[String],
    annotations: Value,
) -> Vec<Option<String>> {
    let (api, params) = (Api::<api::Node>::all(client.clone()), PatchParams::default());
    let change = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let write = async |name: &String| {
        api.patch_metadata(name, &params, &change).await.err().map(|error| cluster::reason(&error))
    };
    stream::iter(names).map(write).buffered(AT_A_TIME).collect().await
}

/// The report of each of these nodes that has an agent, or why it gives none.
pub async fn reports(
    client: &Client,
    namespace: &str,
    nodes: &[api::Node],
) -> Result<BTreeMap<String, Result<Report, String>>> {
    let agents = cluster::agents(client, namespace).await?;
    let present = nodes.iter().filter_map(|node| agents.get_key_value(&node.name_any()));
    let ask = async |(node, agent): (&String, &api::Pod)| {
        let report = cluster::ask_pod::<Report>(client, agent, "status").await;
        let brief = report.map(|report| Report { pods: Vec::new(), ..report });
        (node.clone(), brief.map_err(|error| cluster::describe(&error)))
    };
    Ok(stream::iter(present).map(ask).buffer_unordered(AT_A_TIME).collect().await)
}
