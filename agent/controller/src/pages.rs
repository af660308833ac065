//! The controller's plain HTTP pages: probes, metrics, and the workload histories for agents.
//!
//! The admission webhook is served separately, over TLS on another port.

use std::sync::Arc;

use axum::{Router, extract::State, http::Uri, routing::get};
use plimsoll_cluster::TokenReviewer;
use plimsoll_runtime::serve::{
    MetricsPage,
    http::{self, Caller, Response},
};
use prometheus::Registry;
use tokio::sync::watch;

use crate::{archive::HistoryArchive, certificates::Certificates, status::MatchedNodes};

const HISTORY_PREFIX: &str = "/history/";

/// Everything from which the controller's pages are made.
pub(crate) struct ControllerPages {
    pub(crate) registry: Registry,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) is_leader: watch::Receiver<bool>,
    /// How many nodes each `NodeOvercommitConfig` governs. `None` until the cluster has been read.
    pub(crate) matched_nodes: watch::Receiver<Option<MatchedNodes>>,
    /// The workloads' histories. `None` if the controller has no Prometheus to fetch them from.
    pub(crate) archive: Option<HistoryArchive>,
    pub(crate) history_reviewer: TokenReviewer,
}

impl ControllerPages {
    pub(crate) fn into_router(self) -> Router {
        Router::new()
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            // A wildcard does not match an empty remainder, so that needs a route of its own.
            .route("/history/", get(history))
            .route("/history/{*workload}", get(history))
            .with_state(Arc::new(self))
    }
}

type Pages = State<Arc<ControllerPages>>;

async fn liveness() -> Response {
    http::probe(true)
}

async fn readiness(State(pages): Pages) -> Response {
    let has_read_cluster = pages.matched_nodes.borrow().is_some();
    http::probe(pages.certificates.are_ready() && has_read_cluster)
}

async fn metrics(State(pages): Pages) -> Response {
    let is_leader = *pages.is_leader.borrow();
    let matched_nodes = pages.matched_nodes.borrow();

    MetricsPage::render(&pages.registry, |page| {
        page.flag(
            "plimsoll_controller_leader",
            "Whether this replica is the leader.",
            is_leader,
        )?;

        // Only the leader reports the counts, so that a sum over replicas has each node once.
        if is_leader && let Some(counts) = matched_nodes.as_ref() {
            let series: Vec<_> = counts
                .iter()
                .map(|(config_name, &count)| (config_name.as_str(), Some(count as f64)))
                .collect();
            page.gauge_by(
                "noc_matched_nodes",
                "The nodes that a NodeOvercommitConfig governs.",
                "config_name",
                &series,
            )?;
        }
        Ok(())
    })
}

/// Returns the history of the workload that the rest of the path names.
async fn history(State(pages): Pages, caller: Caller, uri: Uri) -> Response {
    let Some(archive) = &pages.archive else {
        return http::not_found();
    };

    let token = caller.token.as_deref();
    if let Some(refusal) = pages.history_reviewer.refusal(token).await {
        return refusal;
    }

    let workload = uri.path().strip_prefix(HISTORY_PREFIX).unwrap_or_default();
    archive.page(workload)
}
