//! `plimsoll pause` and `plimsoll resume`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    nodes::{self, Selection},
    output::Output,
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::Access;
use plimsoll_cluster::ApiFailureLog;
use plimsoll_core::model::names::{self, objects::PAUSE};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// Says whether every node took the change.
pub(crate) async fn run(options: Options, pause: bool) -> Result<bool> {
    let (client, namespace) = (options.access.connect().await?, &options.access.namespace);
    let (since, whole) = (
        format!("{:.0}", Timestamp::now()),
        options.selection.is_whole_cluster(),
    );
    let maps = Api::<api::ConfigMap>::namespaced(client.clone(), namespace);
    let mut notes = json!({names::PAUSED: null, names::RELEASED: null, names::RESUMED: null});
    // The nodes that the cluster's mark reaches.
    let mut covered = None;
    if pause {
        notes = json!({names::PAUSED: since});
        if whole {
            covered = ApiFailureLog::default().report(
                "pause the whole cluster, so its present nodes are paused one by one",
                mark(&client, &maps, namespace, &since).await,
            );
        }
    } else {
        let found = cluster::read_pause(&client, namespace)
            .await
            .map_err(Into::into);
        match ApiFailureLog::default()
            .report("see whether the whole cluster is paused", found)
            .flatten()
        {
            Some(_) if whole => drop(maps.delete(PAUSE, &DeleteParams::default()).await?),
            Some(pause) => notes[names::RESUMED] = pause.id.into(),
            None => {}
        }
    }

    let listed = options.selection.list(&client).await?;
    let differs = |node: &&api::Node| match &covered {
        Some(covered) => !covered.contains(&node.name_any()),
        None => notes
            .as_object()
            .into_iter()
            .flatten()
            .any(|it| json!(node.annotations().get(it.0)) != *it.1),
    };
    let names: Vec<_> = listed
        .iter()
        .filter(differs)
        .map(ResourceExt::name_any)
        .collect();
    let failures = nodes::annotate(&client, &names, notes).await;
    let errors: BTreeMap<_, _> = names
        .into_iter()
        .zip(failures)
        .filter_map(|it| Some((it.0, it.1?)))
        .collect();

    let (done, mut lines, mut nodes) = (
        if pause { "paused" } else { "resumed" },
        Vec::new(),
        Vec::new(),
    );
    for name in listed.iter().map(ResourceExt::name_any) {
        let error = errors.get(&name);
        lines.push(format!("{name}: {}", error.map_or(done, String::as_str)));
        nodes.push(json!({"name": name, done: error.is_none(), "error": error}));
    }
    lines.extend(
        covered
            .as_ref()
            .map(|_| "Nodes that join are paused too.".into()),
    );
    options.output.print(
        &json!({"nodes": nodes, "clusterPaused": covered.is_some()}),
        &lines,
    )?;
    Ok(errors.is_empty())
}

/// Writes the mark, and gives the nodes whose agents watch it. Those of the first release do not.
async fn mark(
    client: &Client,
    maps: &Api<api::ConfigMap>,
    namespace: &str,
    since: &str,
) -> Result<BTreeSet<String>> {
    let agents = cluster::list_agents(client, namespace).await?;
    ensure!(
        !agents.is_empty(),
        "{namespace} has no agents; give their namespace with -n"
    );
    let data = json!({"version": "1", "since": since});
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": PAUSE}, "data": data});
    maps.patch(
        PAUSE,
        &PatchParams::apply("plimsoll").force(),
        &Patch::Apply(map),
    )
    .await?;
    let flag = format!("--namespace={namespace}");
    let watches = |pod: &api::Pod| {
        let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        containers.any(|container| container.args.iter().flatten().any(|arg| *arg == flag))
    };
    Ok(agents
        .into_iter()
        .filter(|(_, pod)| watches(pod))
        .map(|(node, _)| node)
        .collect())
}
