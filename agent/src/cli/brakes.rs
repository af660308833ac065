//! `plimsoll pause` and `plimsoll resume`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::output::Output;
use crate::{cluster, names};

const AT_A_TIME: usize = 32;

#[derive(clap::Args)]
pub struct Options {
    /// The nodes [default: all that the selector matches, or all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// A label selector, such as pool=general
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Every node, which is also the default
    #[arg(long, conflicts_with_all = ["nodes", "selector"])]
    all: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options, pause: bool) -> Result<ExitCode> {
    let api: Api<Node> = Api::all(cluster::connect().await?);
    let mut names = options.nodes;
    if names.is_empty() {
        let params = ListParams { label_selector: options.selector, ..ListParams::default() };
        names = api.list_metadata(&params).await?.iter().map(ResourceExt::name_any).collect();
        ensure!(!names.is_empty(), "no node matches; see `kubectl get nodes --show-labels`");
    }
    let since = pause.then(|| format!("{:.0}", Timestamp::now()));
    let (change, params) = (
        Patch::Merge(json!({"metadata": {"annotations": {names::PAUSED: since}}})),
        PatchParams::default(),
    );
    let write = async |name: &String| {
        api.patch_metadata(name, &params, &change).await.err().map(|error| cluster::reason(&error))
    };
    let errors: Vec<_> = stream::iter(&names).map(write).buffered(AT_A_TIME).collect().await;

    let done = if pause { "paused" } else { "resumed" };
    let outcomes = || names.iter().zip(&errors);
    let lines: Vec<_> = outcomes()
        .map(|(name, error)| format!("{name}: {}", error.as_deref().unwrap_or(done)))
        .collect();
    let nodes: Vec<_> = outcomes()
        .map(|(name, error)| json!({"name": name, done: error.is_none(), "error": error}))
        .collect();
    options.output.print(&json!({"nodes": nodes}), &lines)?;
    Ok(if errors.iter().all(Option::is_none) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
