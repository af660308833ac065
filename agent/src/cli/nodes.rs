//! The nodes that a command is for, and what their agents say.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    cluster::{self, Agents},
    run::Report,
};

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
        let (api, mut nodes) = (Api::<api::Node>::all(client.clone()), Vec::new());
        for name in BTreeSet::from_iter(&self.nodes) {
            let missing = || format!("there is no node {name}; see `kubectl get nodes`");
            nodes.push(api.get_opt(name).await?.with_context(missing)?);
        }
        if self.nodes.is_empty() {
            let params =
                ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
            cluster::each_object(&api, params, |node| nodes.push(node)).await?;
        }
        let matched = self.selector.is_none() || !nodes.is_empty();
        ensure!(matched, "no node matches; see `kubectl get nodes --show-labels`");
        Ok(nodes)
    }
}

/// Sets annotations on each node, or with null removes them. Gives each node's failure.
pub async fn annotate(client: &Client, names: &[String], notes: Value) -> Vec<Option<String>> {
    let (api, params) = (Api::<api::Node>::all(client.clone()), PatchParams::default());
    let change = Patch::Merge(json!({"metadata": {"annotations": notes}}));
    let write = async |name: &String| {
        api.patch_metadata(name, &params, &change).await.err().map(|error| cluster::reason(&error))
    };
    stream::iter(names).map(write).buffered(AT_A_TIME).collect().await
}

/// The same, and fails if any node does.
pub async fn annotate_all(client: &Client, names: &[String], annotations: Value) -> Result<()> {
    for (name, failure) in names.iter().zip(annotate(client, names, annotations).await) {
        if let Some(failure) = failure {
            bail!("cannot annotate Node {name}: {failure}");
        }
    }
    Ok(())
}

/// The report of each node that has an agent, or why it gives none.
pub type Reports = BTreeMap<String, Result<Report, String>>;

pub async fn reports(client: &Client, agents: &Agents, nodes: &[api::Node]) -> Reports {
    let present = nodes.iter().filter_map(|node| agents.get_key_value(&node.name_any()));
    let ask = async |(node, agent): (&String, &api::Pod)| {
        let report = cluster::ask_pod::<Report>(client, agent, "status").await;
        let brief = report.map(|report| Report { pods: Vec::new(), ..report });
        (node.clone(), brief.map_err(|error| cluster::describe(&error)))
    };
    stream::iter(present).map(ask).buffer_unordered(AT_A_TIME).collect().await
}
