//! Asks the controller for the usage history of workloads that this node has not seen.
//!
//! The Governor predicts a pod's peak from its workload's history, and lists in its status the
//! workloads for which it has none. The controller gets their histories from Prometheus.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use kube::Client;
use plimsoll_cluster::{
    ApiFailureLog, PageTokens, ProtectedPage, get_page_with_token, with_timeout,
};
use plimsoll_core::{
    decide::Series,
    model::{Workload, names::objects::CONTROLLER},
    report::AgentReport,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use crate::links::ControlMessage;

/// A node asks about one workload in each such interval, at most.
const REQUEST_INTERVAL: Duration = Duration::from_secs(30);
/// An idle controller needs a moment to fetch a history, and a retry may reach its other replica.
const MAX_ATTEMPTS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// After an answer, even an empty one, the workload is not asked about again for this long.
const ANSWER_TTL: Duration = Duration::from_hours(6);

/// The task that fetches missing histories, and hands them to the control thread.
pub(crate) struct HistoryBackfill {
    client: Client,
    /// The path of the controller's Service in the API server.
    service_path: String,
    tokens: PageTokens,
    /// The earliest time at which to ask about each workload that has no history.
    due_times: BTreeMap<Workload, Instant>,
    failure_log: ApiFailureLog,
}

impl HistoryBackfill {
    /// The `namespace` is the controller's.
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            service_path: format!("/api/v1/namespaces/{namespace}/services/{CONTROLLER}"),
            tokens: PageTokens::new(client, namespace, ProtectedPage::History),
            due_times: BTreeMap::new(),
            failure_log: ApiFailureLog::default(),
        }
    }

    pub(crate) async fn run(
        mut self,
        reports: watch::Receiver<Arc<AgentReport>>,
        messages: mpsc::Sender<ControlMessage>,
    ) {
        loop {
            sleep(REQUEST_INTERVAL).await;

            let report = reports.borrow().clone();
            let now = Instant::now();
            self.track_unknown_workloads(&report, now);
            let Some(workload) = self.longest_overdue(now) else {
                continue;
            };

            // Without an answer, the workload goes to the back of the line.
            let asked_at = Instant::now();
            self.due_times.insert(workload.clone(), asked_at);

            if let Some(series) = self.fetch_with_retries(&workload).await {
                self.due_times
                    .insert(workload.clone(), asked_at + ANSWER_TTL);

                // Sending fails only once the control thread has stopped.
                let message = ControlMessage::History { workload, series };
                let _ = messages.send(message).await;
            }
        }
    }

    /// Makes each newly unknown workload due at `now`, and forgets those that are no longer listed.
    fn track_unknown_workloads(&mut self, report: &AgentReport, now: Instant) {
        let mut due_times = BTreeMap::new();
        for workload in &report.status.unknown_workloads {
            // A pod with no controller has no earlier pods to learn from.
            if !workload.is_bare_pod() {
                let due_at = self.due_times.get(workload).copied().unwrap_or(now);
                due_times.insert(workload.clone(), due_at);
            }
        }
        self.due_times = due_times;
    }

    fn longest_overdue(&self, now: Instant) -> Option<Workload> {
        let (workload, due_at) = self.due_times.iter().min_by_key(|(_, due_at)| **due_at)?;
        (*due_at <= now).then(|| workload.clone())
    }

    /// Asks again while the controller is waiting for Prometheus, but gives up at the first error.
    async fn fetch_with_retries(&mut self, workload: &Workload) -> Option<Series> {
        for _ in 0..MAX_ATTEMPTS {
            let result = self.fetch(workload).await;
            let action = "get a workload's history from the controller";
            let reply = self.failure_log.report(action, result)?;
            if reply.is_some() {
                return reply;
            }
            sleep(RETRY_DELAY).await;
        }
        None
    }

    /// Returns `None` while the controller is still waiting for Prometheus.
    async fn fetch(&mut self, workload: &Workload) -> Result<Option<Series>> {
        let path = format!("{}:metrics/proxy/history/{workload}", self.service_path);
        let token = with_timeout(self.tokens.get()).await?;
        get_page_with_token(&self.client, &path, Some(&token)).await
    }
}
