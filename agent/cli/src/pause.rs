//! `plimsoll pause` and `plimsoll resume`.
//!
//! A single node is paused by an annotation on its Node. The whole cluster is paused by a
//! ConfigMap that the agents watch, so that the pause also reaches nodes that join later.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use plimsoll_cluster::{self as cluster, Access, ApiFailureLog};
use plimsoll_core::model::names::{self, objects};
use serde_json::{Value, json};

use crate::{
    nodes::{self, NodeSelection},
    output::Output,
};

/// The arguments of `plimsoll pause` and `plimsoll resume`.
#[derive(clap::Args)]
pub(crate) struct PauseOptions {
    #[command(flatten)]
    selection: NodeSelection,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// A pause or a resumption, as it applies to the selected Nodes.
struct PauseChange {
    /// "paused" or "resumed", for the output.
    outcome: &'static str,
    /// What the output ends with.
    next_step: Option<&'static str>,
    /// The annotations to set on a Node. Null removes one.
    annotations: Value,
    /// The nodes that the pause's ConfigMap reaches, if this command has written it.
    paused_by_config_map: Option<BTreeSet<String>>,
}

/// Pauses the selected nodes, and returns whether every one took the change.
pub(crate) async fn pause(options: PauseOptions) -> Result<bool> {
    let client = options.access.connect().await?;
    let since = format!("{:.0}", Timestamp::now());

    let mut paused_by_config_map = None;
    if options.selection.is_whole_cluster() {
        let result = pause_cluster(&client, &options.access.namespace, &since).await;
        paused_by_config_map = ApiFailureLog::default().report(
            "pause the whole cluster, so its present nodes are paused one by one",
            result,
        );
    }

    let change = PauseChange {
        outcome: "paused",
        next_step: Some("To end the pause, run `plimsoll resume` for the same nodes."),
        annotations: json!({names::PAUSED: since}),
        paused_by_config_map,
    };
    change.apply(&client, &options).await
}

/// Resumes the selected nodes, and returns whether every one took the change.
pub(crate) async fn resume(options: PauseOptions) -> Result<bool> {
    let client = options.access.connect().await?;
    let namespace = &options.access.namespace;

    let result = cluster::read_pause(&client, namespace).await;
    let cluster_pause = ApiFailureLog::default()
        .report(
            "see whether the whole cluster is paused",
            result.map_err(Into::into),
        )
        .flatten();

    let mut annotations = json!({names::PAUSED: null, names::RELEASED: null, names::RESUMED: null});
    if let Some(cluster_pause) = cluster_pause {
        if options.selection.is_whole_cluster() {
            Api::<api::ConfigMap>::namespaced(client.clone(), namespace)
                .delete(objects::PAUSE, &DeleteParams::default())
                .await?;
        } else {
            // The cluster stays paused, and these nodes are exempt from this one pause.
            annotations[names::RESUMED] = cluster_pause.id.into();
        }
    }

    let change = PauseChange {
        outcome: "resumed",
        next_step: None,
        annotations,
        paused_by_config_map: None,
    };
    change.apply(&client, &options).await
}

impl PauseChange {
    /// Annotates the Nodes that need it and prints the result. Returns whether none failed.
    async fn apply(&self, client: &Client, options: &PauseOptions) -> Result<bool> {
        let selected = options.selection.list(client).await?;
        let to_annotate: Vec<_> = selected
            .iter()
            .filter(|node| self.must_annotate(node))
            .map(ResourceExt::name_any)
            .collect();

        let failures = nodes::annotate(client, &to_annotate, self.annotations.clone()).await;
        let errors: BTreeMap<_, _> = failures
            .into_iter()
            .map(|failure| (failure.node, failure.message))
            .collect();

        let outcome = self.outcome;
        let mut lines = Vec::new();
        let mut node_results = Vec::new();
        for name in selected.iter().map(ResourceExt::name_any) {
            let error = errors.get(&name);
            lines.push(format!("{name}: {}", error.map_or(outcome, String::as_str)));
            node_results.push(json!({"name": name, outcome: error.is_none(), "error": error}));
        }

        let cluster_is_paused = self.paused_by_config_map.is_some();
        if cluster_is_paused {
            lines.push("Nodes that join are paused too.".into());
        }
        lines.extend(self.next_step.map(String::from));

        let result = json!({"nodes": node_results, "clusterPaused": cluster_is_paused});
        options.output.print(&result, &lines)?;
        Ok(errors.is_empty())
    }

    fn must_annotate(&self, node: &api::Node) -> bool {
        if let Some(already_paused) = &self.paused_by_config_map {
            return !already_paused.contains(&node.name_any());
        }

        let mut wanted = self.annotations.as_object().into_iter().flatten();
        wanted.any(|(key, value)| node.annotations().get(key).map(String::as_str) != value.as_str())
    }
}

/// Writes the pause's ConfigMap, and returns the nodes whose agents watch it.
async fn pause_cluster(client: &Client, namespace: &str, since: &str) -> Result<BTreeSet<String>> {
    let agents = cluster::list_agents(client, namespace).await?;
    ensure!(
        !agents.is_empty(),
        "{namespace} has no agents; give their namespace with -n"
    );

    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": objects::PAUSE},
        "data": {"version": "1", "since": since},
    });
    let params = PatchParams::apply("plimsoll").force();
    Api::<api::ConfigMap>::namespaced(client.clone(), namespace)
        .patch(objects::PAUSE, &params, &Patch::Apply(config_map))
        .await?;

    let reached_nodes = agents
        .into_iter()
        .filter(|(_, agent)| watches_pause(agent, namespace))
        .map(|(node, _)| node);
    Ok(reached_nodes.collect())
}

/// Whether an agent watches the pause's ConfigMap, as its `--namespace` flag shows. The agents of
/// the first release do not.
fn watches_pause(agent: &api::Pod, namespace: &str) -> bool {
    let flag = format!("--namespace={namespace}");
    let containers = agent.spec.iter().flat_map(|spec| &spec.containers);
    let mut arguments = containers.flat_map(|container| container.args.iter().flatten());
    arguments.any(|argument| *argument == flag)
}
