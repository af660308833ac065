//! The agent's HTTP pages: probes, metrics, status, the journal, and traces for `plimsoll why`.
//!
//! The pages are served on the main thread. Most show the latest [`AgentReport`] that the control
//! thread has published, so a request never waits for that thread.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, http::Uri, routing::get};
use plimsoll_core::report::AgentReport;
use plimsoll_node::state::StateFolder;
use plimsoll_runtime::{
    clock,
    serve::http::{self, Caller, Response},
};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
};

use crate::{
    host::HostPaths,
    metrics::Metrics,
    trace::{TraceAccess, TraceManager},
};

/// How many entries `/journal/latest` has.
const LATEST_JOURNAL_ENTRIES: usize = 8;
/// A control loop that has published no report for this long is stuck.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(30);
const WHY_PREFIX: &str = "/why/";

/// Everything from which the agent's pages are made.
pub(crate) struct AgentPages {
    pub(crate) reports: watch::Receiver<Arc<AgentReport>>,
    pub(crate) metrics: Metrics,
    /// The mutex lets only one request at a time read the journal.
    pub(crate) state_folder: Arc<Mutex<StateFolder>>,
    /// The mutex lets only one request at a time read the pods' cgroups.
    pub(crate) host: Arc<Mutex<HostPaths>>,
    pub(crate) traces: TraceManager,
    pub(crate) trace_access: TraceAccess,
}

impl AgentPages {
    pub(crate) fn into_router(self) -> Router {
        Router::new()
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .route("/status", get(status))
            .route("/status/brief", get(brief_status))
            .route("/journal", get(whole_journal))
            .route("/journal/latest", get(latest_journal))
            // A wildcard does not match an empty remainder, so that needs a route of its own.
            .route("/why/", get(why))
            .route("/why/{*request}", get(why))
            .with_state(Arc::new(self))
    }

    fn report(&self) -> Arc<AgentReport> {
        self.reports.borrow().clone()
    }

    /// Reads the journal on another thread, since a slow disk must not delay this one's evictions.
    async fn journal(&self, limit: usize) -> Response {
        let folder = self.state_folder.clone().lock_owned().await;

        match spawn_blocking(move || http::json(&folder.read_journal(limit))).await {
            Ok(response) => response,
            Err(_) => http::probe(false),
        }
    }
}

type Pages = State<Arc<AgentPages>>;

async fn liveness(State(pages): Pages) -> Response {
    let reported_at = pages.report().at;

    // The time is zero until the control loop has published its first report.
    let is_starting = reported_at.0.is_zero();
    http::probe(is_starting || clock::now().since(reported_at) < LIVENESS_TIMEOUT)
}

async fn readiness(State(pages): Pages) -> Response {
    http::probe(pages.report().status.ready)
}

async fn metrics(State(pages): Pages) -> Response {
    pages
        .metrics
        .page(&pages.report(), pages.traces.started_count())
}

/// Serves the report with each pod's memory. That takes a file for each pod, so it is read only here,
/// and on another thread.
async fn status(State(pages): Pages) -> Response {
    let mut report = AgentReport::clone(&pages.report());
    let host = pages.host.clone().lock_owned().await;

    let respond = move || {
        if let Ok(tree) = host.find_tree() {
            let working_sets = tree.working_set_by_pod();
            for pod in &mut report.pods {
                pod.memory_bytes = working_sets.get(&pod.uid).copied();
            }
        }
        http::json(&report)
    };
    spawn_blocking(respond)
        .await
        .unwrap_or_else(|_| http::probe(false))
}

async fn brief_status(State(pages): Pages) -> Response {
    http::json(&pages.report().without_pods())
}

async fn whole_journal(State(pages): Pages) -> Response {
    pages.journal(usize::MAX).await
}

async fn latest_journal(State(pages): Pages) -> Response {
    pages.journal(LATEST_JOURNAL_ENTRIES).await
}

/// Starts the trace that the rest of the path describes, or returns its progress.
async fn why(State(pages): Pages, caller: Caller, uri: Uri) -> Response {
    if let Some(refusal) = pages.trace_access.refusal(&caller).await {
        return refusal;
    }

    let request = uri.path().strip_prefix(WHY_PREFIX).unwrap_or_default();
    http::json(&pages.traces.poll(request))
}
