//! Writes the Node's size, batch resources and taints, as the Governor wants them.
//!
//! Only the latest update matters. A write that fails is not retried here, since the Governor sends
//! another update in each cycle.

use anyhow::Result;
use kube::Client;
use plimsoll_cluster::{ApiFailureLog, AutoscalerWatch, with_timeout, write::NodeWriter};
use plimsoll_core::{
    decide::{Event, EventReason, EventSubject, NodeUpdate},
    model::{Node, TaintKeys},
};
use plimsoll_node::state::Recorder;
use plimsoll_policy::InstallOptions;
use prometheus::IntCounter;
use tokio::sync::watch;

use crate::{daemon_sets::DaemonSetAdmitter, metrics::Metrics, options::AgentOptions};

/// The task that applies each [`NodeUpdate`] from the control thread.
pub(super) struct NodeUpdater {
    writer: NodeWriter,
    admitter: DaemonSetAdmitter,
    install_options: InstallOptions,
    autoscaler: AutoscalerWatch,
    recorder: Recorder,
    write_failures: IntCounter,
    failure_log: ApiFailureLog,
}

impl NodeUpdater {
    pub(super) fn new(
        client: &Client,
        options: &AgentOptions,
        autoscaler: AutoscalerWatch,
        admitter: DaemonSetAdmitter,
        recorder: &Recorder,
        metrics: &Metrics,
    ) -> Self {
        Self {
            writer: NodeWriter::new(client, TaintKeys::Usual),
            admitter,
            install_options: options.install_options.clone(),
            autoscaler,
            recorder: recorder.clone(),
            write_failures: metrics.node_write_failures.clone(),
            failure_log: ApiFailureLog::default(),
        }
    }

    /// Runs until the control thread has stopped.
    pub(super) async fn run(mut self, mut updates: watch::Receiver<Option<Box<NodeUpdate>>>) {
        while updates.changed().await.is_ok() {
            let update = updates.borrow_and_update().clone();
            if let Some(update) = update {
                self.apply(&update).await;
            }
        }
    }

    async fn apply(&mut self, update: &NodeUpdate) {
        // The taints' keys depend on whether Cluster Autoscaler runs, so that must be known first.
        let Some(autoscaler_runs) = *self.autoscaler.borrow() else {
            return;
        };
        let taint_keys = self.install_options.taint_keys(autoscaler_runs);
        self.writer.set_taint_keys(taint_keys);

        let write = self
            .writer
            .reconcile(&update.node, &update.intent, &update.claimed);
        let result = with_timeout(write).await;
        self.record_result(&update.node, &result);

        if result.is_ok() {
            let admitted = self.admitter.admit_missing_pods(&self.writer, update).await;
            self.failure_log
                .report("let a DaemonSet's pod onto the tainted node", admitted);
        }
    }

    /// Counts a failure, and emits an Event for it unless the last write failed in the same way.
    fn record_result(&mut self, node: &Node, result: &Result<()>) {
        if result.is_err() {
            self.write_failures.inc();
        } else if !node.status_is_in_sync() {
            // While admission is down the writer pauses between its attempts, which is no success.
            return;
        }

        let action = format!("update Node {}", node.name);
        if let Some(message) = self.failure_log.unreported(action, result) {
            let event = Event::new(EventReason::Degraded, message);
            self.recorder.note(event, EventSubject::Node);
        }
    }
}
