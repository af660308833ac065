//! Plimsoll's controller, which does the work that concerns the whole cluster.
//!
//! The controller writes each policy's status, sizes pools, rebalances pods, looks after nodes
//! whose agent is dead, and serves the admission webhook. Each job is a task of its own. Every
//! replica serves the webhook, but only the elected leader writes anything else.

mod agent_reports;
mod archive;
mod autoscaler;
mod balance;
mod certificates;
mod conversion;
mod dead_agents;
mod largest_node;
mod leader_election;
mod options;
mod other_controller;
mod overlays;
mod pages;
mod pools;
mod resident;
mod spread;
mod status;
mod webhook;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, runtime::watcher::Config};
use plimsoll_cluster::{
    self as cluster, ApiFailureLog, ProtectedPage, ReflectorCache, TokenReviewer,
    prometheus::{Prometheus, PrometheusOptions},
};
use plimsoll_core::model::Node;
use plimsoll_runtime::serve::{self, http};
use prometheus::Registry;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

pub use self::options::ControllerOptions;
use self::{
    archive::HistoryArchive,
    autoscaler::AutoscalerDetector,
    balance::{RebalancedNodes, Rebalancing},
    certificates::Certificates,
    dead_agents::DeadAgentHandler,
    leader_election::LeaderElection,
    pages::ControllerPages,
    pools::PoolSizer,
    status::{MatchedNodes, StatusChannels, StatusWriter},
};

/// How often most of the controller's tasks check for work.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a replica goes on serving after it is told to stop. In that time the API server learns
/// that the replica is going, and starts to call the other.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(4);

/// Runs the controller until SIGTERM or SIGINT.
pub async fn run(options: ControllerOptions) -> Result<()> {
    let shutdown = serve::shutdown()?;
    ApiFailureLog::default().report(
        "keep the controller's code in memory",
        resident::copy_code(),
    );

    let client = cluster::connect().await?;
    let pages_listener = http::listen(options.listen).await?;
    let webhook_listener = http::listen(options.webhook_listen).await?;

    let namespace = &options.namespace;
    let mut election = LeaderElection::new(&client, namespace, options.identity.clone());
    let is_leader = election.subscribe();
    let nodes = watch_nodes(&client);
    let conversions = conversion::watch(&client);
    let certificates = Arc::new(Certificates::new(&client, namespace, conversions.clone()));
    let matched_nodes = spawn_leader_tasks(&client, &options, &nodes, &is_leader);

    let registry = Registry::new();
    tokio::spawn(certificates.clone().run());
    tokio::spawn(webhook::repair(client.clone(), nodes, certificates.clone()));
    tokio::spawn(webhook::serve(
        webhook_listener,
        certificates.clone(),
        webhook::WebhookMetrics::register(&registry)?,
        conversions,
        pools::watch_new_node_table(&client, namespace),
    ));

    let pages = ControllerPages {
        registry,
        certificates,
        is_leader,
        matched_nodes,
        archive: start_history_archive(&options.prometheus),
        history_reviewer: TokenReviewer::new(&client, namespace, ProtectedPage::History),
    };
    info!("listening on {}", pages_listener.local_addr()?);
    tokio::spawn(http::serve_pages(pages_listener, pages.into_router()));

    tokio::select! {
        () = election.run() => {}
        () = shutdown => {}
    }
    step_down(election).await;
    Ok(())
}

fn watch_nodes(client: &Client) -> ReflectorCache<Node> {
    // The resource version is left out, so that kubelet's heartbeat does not count as a change.
    let without_version = |node: api::Node| {
        Some(Node {
            resource_version: String::new(),
            ..Node::from_api(&node)?
        })
    };
    cluster::reflect(Api::all(client.clone()), Config::default(), without_version)
}

/// Starts the tasks that run in every replica, and write only in the leader. Returns the counts of
/// matched nodes, which one of them computes.
fn spawn_leader_tasks(
    client: &Client,
    options: &ControllerOptions,
    nodes: &ReflectorCache<Node>,
    is_leader: &watch::Receiver<bool>,
) -> watch::Receiver<Option<MatchedNodes>> {
    let namespace = &options.namespace;

    let autoscaler = cluster::watch_autoscaler(client, namespace);
    tokio::spawn(AutoscalerDetector::new(client, namespace).run(is_leader.clone()));

    let (matched_sender, matched_receiver) = watch::channel(None);
    let (pools_sender, pools_receiver) = watch::channel(RebalancedNodes::new());
    let rebalancing = Rebalancing::new(client, namespace, nodes.clone(), pools_receiver);
    let channels = StatusChannels {
        is_leader: is_leader.clone(),
        unreachable_agents: rebalancing.watch_unreachable(),
        matched_nodes: matched_sender,
        rebalanced_pools: pools_sender,
    };
    let statuses = StatusWriter::new(client, options, nodes.clone(), autoscaler.clone(), channels);
    tokio::spawn(statuses.run());
    tokio::spawn(rebalancing.run(is_leader.clone()));

    let pools = PoolSizer::new(client, options, nodes.clone(), autoscaler.clone());
    tokio::spawn(pools.run(is_leader.clone()));

    let dead_agents = DeadAgentHandler::new(client, options, nodes.clone(), autoscaler);
    tokio::spawn(dead_agents.run(is_leader.clone()));

    tokio::spawn(spread::run(
        client.clone(),
        namespace.clone(),
        options.identity.clone(),
        is_leader.clone(),
    ));
    tokio::spawn(largest_node::run(
        client.clone(),
        namespace.clone(),
        nodes.clone(),
        is_leader.clone(),
    ));
    if options.overlay_status {
        tokio::spawn(overlays::run(
            client.clone(),
            nodes.clone(),
            is_leader.clone(),
        ));
    }
    matched_receiver
}

/// Starts to fetch workloads' histories, if a Prometheus is configured.
///
/// A bad setting is only logged: the webhook must not go down for what only prediction needs.
fn start_history_archive(options: &PrometheusOptions) -> Option<HistoryArchive> {
    let prometheus = ApiFailureLog::default()
        .report("use Prometheus", Prometheus::new(options))
        .flatten()?;

    let archive = HistoryArchive::default();
    tokio::spawn(archive.clone().run(prometheus));
    Some(archive)
}

/// Gives up the lease, and waits out the [`SHUTDOWN_DELAY`] while the other tasks keep running.
async fn step_down(mut election: LeaderElection) {
    let resignation = timeout(SHUTDOWN_DELAY, election.resign());
    let (resigned, ()) = tokio::join!(resignation, sleep(SHUTDOWN_DELAY));

    if !matches!(resigned, Ok(Ok(()))) {
        warn!("cannot give up the lease; another replica takes over when it expires");
    }
}
