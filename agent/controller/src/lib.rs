//! The cluster-wide part: policy status, rebalancing, nodes whose agent is dead, and the admission webhook.
//!
//! Every replica serves the webhook. Only the leader writes anything else.

mod archive;
mod autoscaler;
mod balance;
mod certificates;
mod conversion;
mod largest_node;
mod lease;
mod orphans;
mod other_controller;
mod overlays;
mod pages;
mod resident;
mod spread;
mod status;
mod verdicts;
mod webhook;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use ::prometheus::Registry;
use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, runtime::watcher::Config};
pub use status::STATUS_ANNOTATION;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};
pub use verdicts::is_own_status;

use self::{
    archive::Archive,
    autoscaler::AutoscalerDetector,
    balance::Rebalancing,
    certificates::Certificates,
    lease::Election,
    orphans::Orphans,
    pages::ControllerPages,
    status::{Install, StatusWriter},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{
    Mirror, ProtectedPage, TokenReviewer, mirror,
    prometheus::{self, Prometheus},
};
use plimsoll_core::model::Node;
use plimsoll_policy::{InstallOptions, Settings};
use plimsoll_runtime::serve;
use plimsoll_runtime::serve::http;

/// How often each of the controller's jobs looks for work.
const PASS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// The namespace that Plimsoll runs in
    #[arg(long, env = "POD_NAMESPACE", default_value = cluster::NAMESPACE)]
    namespace: String,
    /// This replica's name in the leader lease
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The address of /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9781")]
    listen: SocketAddr,
    /// The address of the admission webhook, which is served while its configuration exists
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9443")]
    webhook_listen: SocketAddr,
    /// How long a node may be without a ready agent before it is lowered to its restart floor
    #[arg(long, env = "PLIMSOLL_DEAD_AGENT_AFTER", value_name = "DURATION", default_value = "5m", value_parser = plimsoll_core::text::parse_duration)]
    dead_agent_after: Duration,
    /// Have pods only annotated where a policy would turn their requests into batch resources
    #[arg(long)]
    dry_run: bool,
    /// Set Ready on NodeOverlays, for a cluster without Karpenter
    #[arg(long)]
    overlay_status: bool,
    #[command(flatten)]
    prometheus: prometheus::Options,

    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    install_options: InstallOptions,
}

/// How many nodes each `NodeOvercommitConfig` governs. Absent until the cluster has been read.
type Matched = Option<BTreeMap<String, usize>>;

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<()> {
    let stop = serve::shutdown()?;
    FailureLog::default().report(
        "keep the controller's code in memory",
        resident::copy_code(),
    );
    let client = cluster::connect().await?;
    let (pages, hooks) = (
        http::listen(options.listen).await?,
        http::listen(options.webhook_listen).await?,
    );
    let registry = Registry::new();
    let mut election = Election::new(&client, &options.namespace, options.identity.clone());
    let leading = election.leading();
    let nodes = watch_nodes(&client);

    let conversions = conversion::watch(&client);
    let certificates = Arc::new(Certificates::new(
        &client,
        &options.namespace,
        conversions.clone(),
    ));
    let (matched, counts) = watch::channel(Matched::None);
    let install = Install {
        namespace: options.namespace.clone(),
        install_options: options.install_options.clone(),
        dry_run: options.dry_run,
    };
    let autoscaler = cluster::watch_autoscaler(&client, &options.namespace);
    tokio::spawn(AutoscalerDetector::new(&client, &options.namespace).run(leading.clone()));
    let statuses = StatusWriter::new(
        &client,
        options.settings,
        install,
        nodes.clone(),
        autoscaler.clone(),
    );
    let (namespace, patience) = (&options.namespace, options.dead_agent_after);
    let orphans = Orphans::new(
        &client,
        namespace,
        nodes.clone(),
        patience,
        options.install_options,
        autoscaler,
    );
    let (found, pools) = watch::channel(balance::RebalancedNodes::new());
    let rebalancing = Rebalancing::new(&client, namespace, nodes.clone(), pools);
    tokio::spawn(statuses.run(
        leading.clone(),
        matched,
        found,
        rebalancing.watch_unreachable(),
    ));
    tokio::spawn(rebalancing.run(leading.clone()));
    tokio::spawn(orphans.run(leading.clone()));
    tokio::spawn(spread::run(
        client.clone(),
        namespace.clone(),
        options.identity,
        leading.clone(),
    ));
    tokio::spawn(largest_node::run(
        client.clone(),
        namespace.clone(),
        nodes.clone(),
        leading.clone(),
    ));
    if options.overlay_status {
        tokio::spawn(overlays::run(
            client.clone(),
            nodes.clone(),
            leading.clone(),
        ));
    }
    let reviewer = TokenReviewer::new(&client, namespace, ProtectedPage::History);
    tokio::spawn(certificates.clone().run());
    tokio::spawn(webhook::repair(client, nodes, certificates.clone()));
    let webhook_metrics = webhook::WebhookMetrics::register(&registry)?;
    tokio::spawn(webhook::serve(
        hooks,
        certificates.clone(),
        webhook_metrics,
        conversions,
    ));

    // The webhook must not go down with a setting that only prediction needs.
    let prometheus =
        FailureLog::default().report("use Prometheus", Prometheus::new(&options.prometheus));
    let archive = prometheus.flatten().map(|prometheus| {
        let archive = Archive::default();
        tokio::spawn(archive.clone().run(prometheus));
        archive
    });

    info!("listening on {}", pages.local_addr()?);
    let router = ControllerPages {
        registry,
        certificates,
        is_leader: leading,
        matched_nodes: counts,
        archive,
        history_reviewer: reviewer,
    }
    .into_router();
    tokio::spawn(http::serve_pages(pages, router));

    tokio::select! {
        () = election.run() => {}
        () = stop => {}
    }
    // Meanwhile the API server learns that this replica is going, and calls the other.
    let (resigned, ()) = tokio::join!(
        tokio::time::timeout(2 * PASS, election.resign()),
        sleep(2 * PASS)
    );
    if !matches!(resigned, Ok(Ok(()))) {
        warn!("cannot give up the lease; another replica takes over when it expires");
    }
    Ok(())
}

fn watch_nodes(client: &Client) -> Mirror<Node> {
    // Without its version, a heartbeat changes nothing of a Node.
    let keep = |node: api::Node| {
        Some(Node {
            resource_version: String::new(),
            ..Node::from_api(&node)?
        })
    };
    mirror(Api::all(client.clone()), Config::default(), keep)
}
