//! `plimsoll release`
//!
//! Every step can be repeated. Admission goes last, since without it a restarted kubelet would
//! kill the pods that fit only the amplified size.

mod helm;
mod local;
mod shrink;
mod uninstall;

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde_json::json;

use self::shrink::{Shrinker, Standing};
use super::{nodes::Selection, output::Output};
use plimsoll_cluster as cluster;
use plimsoll_cluster::Access;
use plimsoll_cluster::ApiFailureLog;
use plimsoll_daemon::HostPaths;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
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
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = plimsoll_core::text::parse_duration)]
    timeout: Duration,
    /// For the chart's uninstall hook: keep this Helm release upgradable if the hook fails
    #[arg(long, value_name = "NAME", conflicts_with = "local")]
    helm_release: Option<String>,
    /// Clean this machine's cgroups and state folder, with no API server; stop its agent first
    #[arg(long, conflicts_with_all = ["selection", "drain", "force"])]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    host: HostPaths,
    #[command(flatten, next_help_heading = None)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// Says whether the release is complete.
pub(crate) async fn run(options: Options) -> Result<bool> {
    if options.local {
        let line = local::clean(&options.host)?;
        return options
            .output
            .print(&json!({"released": true}), &[line])
            .map(|()| true);
    }
    let (config, namespace) = (options.access.config().await?, &options.access.namespace);
    let on_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    if options.selection.is_whole_cluster() && on_terminal && !options.yes {
        confirm(&config.cluster_url)?;
    }
    let client = cluster::new_client(config)?;
    // This comes first, since Helm may stop waiting for the hook at any time.
    if let Some(release) = &options.helm_release {
        let kept = helm::keep_deployed(&client, namespace, release).await;
        ApiFailureLog::default().report("keep the Helm release deployed", kept);
    }
    uninstall::check_namespace(&client, namespace).await?;
    let standings = Shrinker::new(&client, &options)?.run().await?;
    let released = options.force || standings.iter().all(|node| node.clean);
    let mut lines: Vec<_> = standings
        .iter()
        .filter_map(|node| remark(node, options.force))
        .collect();

    let uninstalling = released && options.selection.is_whole_cluster();
    if options.force {
        shrink::force(&client, &standings).await?;
    }
    if uninstalling {
        uninstall::stop_workloads(&client, namespace, options.timeout).await?;
        uninstall::remove_the_rest(&client, namespace, &options.selection).await?;
    }
    lines.push(match (released, uninstalling) {
        (_, true) => "Released. The agents, the controller and admission are gone; CRDs and policies stay.",
        (true, _) => "Released. `plimsoll resume` puts these nodes under their policies again.",
        _ => "Not released yet: these nodes keep the room that their pods need, and take no new ones. Run this \
              again when pods have left, or with --drain. `plimsoll resume` calls it off.",
    }.into());
    options
        .output
        .print(&json!({"released": released, "nodes": standings}), &lines)?;
    Ok(released)
}

fn confirm(server: &hyper::Uri) -> Result<()> {
    write!(
        io::stderr(),
        "This undoes Plimsoll on every node of {server}, and removes its agents, controller and \
         admission. Go on? [y/N] "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agreed = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agreed, "nothing was changed; name some nodes, or answer y");
    Ok(())
}

fn remark(node: &Standing, forced: bool) -> Option<String> {
    let overfull = format!("its pods request {} more than its real size", node.excess);
    let remark = match (node.clean, node.is_overfull()) {
        (false, true) if forced => overfull + ", and kubelet will kill some when it restarts",
        (false, true) => overfull,
        (false, false) if !forced => "it has not come down to its real size in time".into(),
        _ if node.agent_is_away => {
            "its agent is not ready, so run `plimsoll release --local` there".into()
        }
        _ => return None,
    };
    Some(format!("{}: {remark}", node.name))
}
