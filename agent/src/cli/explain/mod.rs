//! `plimsoll explain`

mod account;
mod live;
mod offline;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::output::Output;
use crate::{cluster::Access, decide::Usage, policy::Settings};

#[derive(clap::Args)]
pub struct Options {
    /// A node of the cluster
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    node: Option<String>,
    /// Files that hold one Node, its pods and the policies, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The use of the online pods without exclusive cores, such as cpu=1500m,memory=6Gi
    #[arg(long, value_name = "cpu=Q,memory=Q", conflicts_with = "node", value_parser = super::input::amounts)]
    usage: Option<Usage>,
    /// Also list the node's decisions of this long, such as 30m
    #[arg(long, value_name = "DURATION", conflicts_with = "files", value_parser = crate::text::duration)]
    since: Option<Duration>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(options: Options) -> Result<()> {
    let account = match &options.node {
        Some(node) => live::account(node, &options).await?,
        None => offline::account(&options)?,
    };
    options.output.print(&account, &account.lines())
}
