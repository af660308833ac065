//! `plimsoll explain`

mod account;
mod decisions;
mod live;
mod offline;
mod pods;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as api;
use kube::Api;

use super::{output::Output, why};
use plimsoll_cluster::Access;
use plimsoll_core::decide::Usage;
use plimsoll_policy::Settings;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A node of the cluster. For a pod, this is `plimsoll why`
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    node: Option<String>,
    /// Files that hold one Node, its pods and the policies, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The use of the online pods without exclusive cores, such as cpu=1500m,memory=6Gi
    #[arg(long, value_name = "cpu=Q,memory=Q", conflicts_with = "node", value_parser = super::input::amounts)]
    usage: Option<Usage>,
    /// Lead with the node's decisions of this long, such as 30m
    #[arg(long, value_name = "DURATION", conflicts_with = "files", value_parser = plimsoll_core::text::parse_duration)]
    since: Option<Duration>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let account = match &options.node {
        Some(name) => {
            let client = options.access.connect().await?;
            let nodes = Api::<api::Node>::all(client.clone());
            let Some(node) = (if name.contains('/') {
                None
            } else {
                nodes.get_opt(name).await?
            }) else {
                let answer =
                    why::in_cluster(&client, &options.access, (name, None), why::USUAL_TRACE)
                        .await?;
                let answer = answer.with_context(|| {
                    format!("there is no node or pod {name}; see `kubectl get nodes`")
                })?;
                return options.output.print(&answer, &answer.lines());
            };
            live::account(&client, &node, &options).await?
        }
        None => offline::account(&options)?,
    };
    options.output.print(&account, &account.lines())
}
