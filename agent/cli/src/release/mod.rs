//! `plimsoll release`: undoes Plimsoll on some nodes, or removes it from the whole cluster.
//!
//! The nodes first come down to their real size ([`shrink`]). Only then are the agents, the
//! controller and admission removed ([`uninstall`]). Admission goes last, since without it a
//! restarted kubelet would kill the pods that fit only the amplified size. Every step can be
//! repeated.

mod helm;
#[cfg(target_os = "linux")]
mod local;
mod shrink;
mod uninstall;

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use kube::Client;
use plimsoll_cluster::{self as cluster, Access, ApiFailureLog};
use plimsoll_core::text::{parse_duration, pluralize};
#[cfg(target_os = "linux")]
use plimsoll_daemon::HostPaths;
use serde_json::json;

use self::shrink::{NodeReleaseStatus, Shrinker};
use crate::{nodes::NodeSelection, output::Output};

/// The arguments of `plimsoll release`.
#[derive(clap::Args)]
pub(crate) struct ReleaseOptions {
    #[command(flatten)]
    selection: NodeSelection,
    /// Evict pods, within their disruption budgets, until the rest fit each node's real size
    #[arg(long)]
    drain: bool,
    /// Go on although pods do not fit; kubelet kills those when it next restarts
    #[arg(long)]
    force: bool,
    /// Do not ask before releasing the whole cluster; it asks only on a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for nodes to come down to their real size
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    /// For the chart's uninstall hook: keep this Helm release upgradable if the hook fails
    #[arg(long, value_name = "NAME")]
    helm_release: Option<String>,
    /// Clean this machine's cgroups and state folder, with no API server; stop its agent first
    #[arg(long, conflicts_with_all = ["selection", "drain", "force", "helm_release"])]
    #[cfg(target_os = "linux")]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    #[cfg(target_os = "linux")]
    host: HostPaths,
    #[command(flatten, next_help_heading = None)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// Releases the nodes, and returns whether the release is complete.
pub(crate) async fn run(options: ReleaseOptions) -> Result<bool> {
    #[cfg(target_os = "linux")]
    if options.local {
        let summary = local::clean(&options.host)?;
        let result = json!({"released": true});
        options.output.print(&result, &[summary])?;
        return Ok(true);
    }

    let config = options.access.config().await?;
    let is_interactive = io::stdin().is_terminal() && io::stderr().is_terminal();
    if options.selection.is_whole_cluster() && is_interactive && !options.yes {
        ask_for_confirmation(&config.cluster_url)?;
    }

    let client = cluster::new_client(config)?;
    release_nodes(&client, &options).await
}

async fn release_nodes(client: &Client, options: &ReleaseOptions) -> Result<bool> {
    let namespace = &options.access.namespace;

    // This comes first, since Helm may stop waiting for the hook at any time.
    if let Some(release) = &options.helm_release {
        let result = helm::keep_deployed(client, namespace, release).await;
        ApiFailureLog::default().report("keep the Helm release deployed", result);
    }
    uninstall::check_namespace(client, namespace).await?;

    let nodes = Shrinker::new(client, options)?.run().await?;
    if options.force {
        shrink::force_real_sizes(client, &nodes).await?;
    }

    let is_released = options.force || nodes.iter().all(|node| node.is_clean);
    let conclusion = if !is_released {
        "Not released yet: these nodes stay as large as their pods need, and take no new ones. \
         Run this again when pods have left, or with --drain. `plimsoll resume` calls it off."
    } else if options.selection.is_whole_cluster() {
        uninstall::stop_workloads(client, namespace, options.timeout).await?;
        uninstall::remove_the_rest(client, namespace, &options.selection).await?;
        "Released. The agents, the controller and admission are gone; CRDs and policies stay."
    } else {
        "Released. `plimsoll resume` puts these nodes under their policies again."
    };

    let mut lines = Vec::new();
    for node in &nodes {
        if let Some(remark) = remark_on(node, options) {
            lines.push(format!("{}: {remark}", node.name));
        }
    }
    lines.push(conclusion.into());

    let result = json!({"released": is_released, "nodes": nodes});
    options.output.print(&result, &lines)?;
    Ok(is_released)
}

fn ask_for_confirmation(server: &hyper::Uri) -> Result<()> {
    write!(
        io::stderr(),
        "This undoes Plimsoll on every node of {server}, and removes its agents, controller and \
         admission. Go on? [y/N] "
    )?;

    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;

    let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agreed, "nothing was changed; name some nodes, or answer y");
    Ok(())
}

/// Says what the user still has to know or do about a node, if anything.
fn remark_on(node: &NodeReleaseStatus, options: &ReleaseOptions) -> Option<String> {
    if !node.is_clean && node.is_overfull() {
        let mut remark = format!("its pods request {} more than its real size", node.excess);
        if node.reserved_pods > 0 {
            let pods = pluralize(node.reserved_pods, "reserved pod");
            remark.push_str(&format!(
                ", and its OvercommitPolicy keeps {pods} from the drain"
            ));
        }
        if options.force {
            remark.push_str(", and kubelet will kill some when it restarts");
        }
        return Some(remark);
    }

    if !node.is_clean && !options.force {
        return Some("it has not come down to its real size in time".into());
    }

    if node.agent_is_down {
        return Some("its agent is not ready, so run `plimsoll release --local` there".into());
    }
    None
}
