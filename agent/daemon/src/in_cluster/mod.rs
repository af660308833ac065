//! Starts the tasks through which an agent in a cluster talks to the API server.
//!
//! Watches give the control thread its view of the cluster ([`node_watch`]). Its decisions come
//! back as updates of the Node ([`node_updater`]), as evictions and as Events.

mod node_updater;
mod node_watch;
mod pod_watch;

use anyhow::Result;
use plimsoll_cluster::{
    self as cluster, PolicyWatch,
    write::{Evictor, budget::EvictionBudget, publish_events},
};
use plimsoll_core::decide::SavedState;
use plimsoll_node::state::Recorder;

use self::{node_updater::NodeUpdater, node_watch::NodeWatch};
use crate::{
    backfill::HistoryBackfill, daemon_sets::DaemonSetAdmitter, evictions::EvictionDispatcher,
    links::AsyncEnds, metrics::Metrics, options::AgentOptions, size_guard::SizeGuard,
};

/// Spawns the tasks, and returns without waiting for any list.
pub(crate) async fn start(
    node_name: &str,
    options: &AgentOptions,
    saved_state: &SavedState,
    recorder: &mut Recorder,
    metrics: &Metrics,
    links: AsyncEnds,
) -> Result<()> {
    let client = cluster::connect().await?;

    if let Some(namespace) = &options.history_from {
        let backfill = HistoryBackfill::new(&client, namespace);
        tokio::spawn(backfill.run(links.reports, links.messages.clone()));
    }

    // The view from before the restart keeps throttling going until the API server answers.
    if let Some(view) = saved_state.view(node_name) {
        links.control.publish_view(view);
    }

    let events = recorder.subscribe();
    tokio::spawn(publish_events(client.clone(), node_name.into(), events));

    let policies = PolicyWatch::watch(
        &client,
        options.settings.clone(),
        saved_state.last_good.clone(),
        cluster::PolicyStatuses::Drop,
    );
    let autoscaler = cluster::watch_autoscaler(&client, options.namespace_or_default());
    let node_watch = NodeWatch::start(&client, node_name, options, policies, autoscaler.clone());

    let admitter = DaemonSetAdmitter::new(&client, recorder.clone(), node_watch.daemon_sets());
    let node_updater = NodeUpdater::new(&client, options, autoscaler, admitter, recorder, metrics);
    tokio::spawn(node_updater.run(links.node_updates));

    let size_guard = SizeGuard::new(&client, recorder.clone(), &metrics.registry)?;
    tokio::spawn(size_guard.run(node_watch.guarded_node()));
    tokio::spawn(node_watch.run(links.control));

    let evictor = Evictor::new(&client)?;
    let eviction_counters = Box::new(evictor.counters.clone());
    metrics.registry.register(eviction_counters)?;

    let budget = options.namespace.as_deref().map(|namespace| {
        EvictionBudget::new(&client, namespace, node_name, options.budget.limits())
    });
    let dispatcher = EvictionDispatcher::new(evictor, budget, recorder.clone(), links.messages);
    tokio::spawn(dispatcher.clone().run_reservations(links.reservations));
    tokio::spawn(dispatcher.run_evictions(links.evictions));
    Ok(())
}
