//! `plimsoll explain`: shows why a node has its size, its quota and its taints.
//!
//! The explanation comes from the cluster and the node's agent ([`live`]), or from manifests alone
//! ([`offline`]).

mod decisions;
mod explanation;
mod live;
mod offline;
mod pods;
mod pool;
mod text;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use plimsoll_cluster::Access;
use plimsoll_core::{decide::Usage, text::parse_duration};
use plimsoll_policy::PolicySettings;

use crate::{input, output::Output, why};

/// The arguments of `plimsoll explain`.
#[derive(clap::Args)]
pub(crate) struct ExplainOptions {
    /// A node of the cluster. For a pod, this is `plimsoll why`
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    node: Option<String>,
    /// Files that hold one Node, its pods and the policies, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The use of the online pods without exclusive cores, such as cpu=1500m,memory=6Gi
    #[arg(long, value_name = "cpu=Q,memory=Q", conflicts_with = "node", value_parser = input::amounts)]
    usage: Option<Usage>,
    /// First list the agent's decisions from this far back, such as 30m
    #[arg(long, value_name = "DURATION", conflicts_with = "files", value_parser = parse_duration)]
    since: Option<Duration>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: PolicySettings,
}

pub(crate) async fn run(options: ExplainOptions) -> Result<()> {
    let explanation = if let Some(name) = &options.node {
        let client = options.access.connect().await?;
        let Some(node) = find_node(&client, name).await? else {
            return explain_pod(&client, name, &options).await;
        };
        live::explain(&client, &node, &options).await?
    } else {
        offline::explain(&options)?
    };

    let lines = text::lines(&explanation);
    options.output.print(&explanation, &lines)
}

async fn find_node(client: &Client, name: &str) -> Result<Option<api::Node>> {
    // A name with a slash is a pod's `namespace/name`.
    if name.contains('/') {
        return Ok(None);
    }
    Ok(Api::<api::Node>::all(client.clone()).get_opt(name).await?)
}

/// Does what `plimsoll why` does, for a name that is no Node's.
async fn explain_pod(client: &Client, name: &str, options: &ExplainOptions) -> Result<()> {
    let duration = why::DEFAULT_TRACE_DURATION;
    let report = why::investigate_pod(client, &options.access, name, None, duration)
        .await?
        .with_context(|| format!("there is no node or pod {name}; see `kubectl get nodes`"))?;
    options.output.print(&report, &report.lines())
}
