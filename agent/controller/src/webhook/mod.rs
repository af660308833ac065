//! The mutating admission webhook. On a cluster that lacks the `MutatingAdmissionPolicy` API, it
//! does what the chart's admission policies do elsewhere.
//!
//! - `/mutate` keeps an amplified Node's size in its status: see [`node_status`].
//! - `/new-node` amplifies a Node of an autoscaled pool as it is created: see [`new_node`].
//! - The paths under `/convert` turn new pods' requests into batch resources: see [`conversion`].
//!
//! The webhook never denies a request, since it must block neither a Node's heartbeat nor a pod. A
//! request that it cannot patch is allowed unchanged.

mod metrics;
mod new_node;
mod node_status;
mod repair;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{self, Body},
    http::StatusCode,
    routing::post,
};
use json_patch::Patch;
use k8s_openapi::api::core::v1 as api;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use plimsoll_cluster::{ReflectorCache, only_value};
use plimsoll_core::model::NewNodeTable;
use plimsoll_runtime::serve::http::{self, ConnectionLimits, Response};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

pub(crate) use self::{metrics::WebhookMetrics, repair::repair};
use crate::{
    certificates::Certificates,
    conversion::{ConversionHook, Conversions},
};

/// Twice the largest object that etcd stores by default, since an update carries two objects.
const MAX_BODY_BYTES: usize = 3 << 20;

const CONNECTION_LIMITS: ConnectionLimits = ConnectionLimits {
    max_connections: 1024,
    // The API server closes an idle connection after 90 s, and must be the first to do so. It does
    // not repeat a call that crosses our closing, and would then store the Node's real size.
    idle_timeout: Duration::from_secs(120),
    max_age: Duration::from_secs(600),
};

/// Serves the webhook over TLS, forever.
pub(crate) async fn serve(
    listener: TcpListener,
    certificates: Arc<Certificates>,
    metrics: WebhookMetrics,
    conversions: Conversions,
    new_nodes: ReflectorCache<NewNodeTable>,
) {
    // Each connection takes the current certificate, and is dropped while there is none.
    let tls_handshake = |stream| {
        let acceptor = certificates.acceptor();
        async {
            let acceptor = acceptor.ok_or(io::ErrorKind::NotConnected)?;
            acceptor.accept(stream).await
        }
    };

    let router = router(metrics, &conversions, new_nodes);
    http::serve(listener, CONNECTION_LIMITS, tls_handshake, router).await;
}

fn router(
    metrics: WebhookMetrics,
    conversions: &Conversions,
    new_nodes: ReflectorCache<NewNodeTable>,
) -> Router {
    let mut router = Router::new()
        .route("/mutate", post(move |body| admit_node(body, metrics)))
        .route(
            "/new-node",
            post(move |body| admit_new_node(body, new_nodes)),
        );

    for hook in ConversionHook::ALL {
        let conversions = conversions.clone();
        let handler = move |body| admit_pod(body, hook, conversions);
        router = router.route(hook.path(), post(handler));
    }

    router
        .fallback(not_served)
        .method_not_allowed_fallback(not_served)
}

async fn not_served() -> Response {
    http::text(
        StatusCode::NOT_FOUND,
        "only POST /mutate, /new-node and /convert are served\n",
    )
}

async fn admit_node(body: Body, metrics: WebhookMetrics) -> Response {
    let started_at = Instant::now();

    let response = match read_request::<api::Node>(body).await {
        Some(request) => {
            let patch = node_status::patch(&request);
            if patch.is_none() {
                metrics.count_failure();
            }
            allow(&request, patch)
        }
        None => {
            metrics.count_failure();
            bad_request()
        }
    };

    metrics.count_request(started_at.elapsed());
    response
}

async fn admit_new_node(body: Body, new_nodes: ReflectorCache<NewNodeTable>) -> Response {
    let Some(request) = read_request::<api::Node>(body).await else {
        return bad_request();
    };

    let patch = match (&request.object, only_value(&new_nodes)) {
        (Some(node), Some(table)) => new_node::patch(node, &table),
        _ => None,
    };
    allow(&request, patch)
}

async fn admit_pod(body: Body, hook: ConversionHook, conversions: Conversions) -> Response {
    match read_request::<api::Pod>(body).await {
        Some(request) => allow(&request, hook.patch(&request, &conversions)),
        None => bad_request(),
    }
}

/// Returns the request in an `AdmissionReview`, or `None` if the body is too large or is not one.
async fn read_request<K>(body: Body) -> Option<AdmissionRequest<K>>
where
    K: kube::Resource + DeserializeOwned,
{
    let bytes = body::to_bytes(body, MAX_BODY_BYTES).await.ok()?;
    parse_request(&bytes)
}

fn parse_request<K>(bytes: &[u8]) -> Option<AdmissionRequest<K>>
where
    K: kube::Resource + DeserializeOwned,
{
    let review: AdmissionReview<K> = serde_json::from_slice(bytes).ok()?;
    review.try_into().ok()
}

fn bad_request() -> Response {
    http::text(
        StatusCode::BAD_REQUEST,
        "expected an admission review, of at most 3 MiB\n",
    )
}

/// Allows the request, with the patch if there is one and it has any operations.
fn allow<K: kube::Resource>(request: &AdmissionRequest<K>, patch: Option<Patch>) -> Response {
    let mut response = AdmissionResponse::from(request);

    if let Some(patch) = patch
        && !patch.is_empty()
        && let Ok(patched) = response.clone().with_patch(patch)
    {
        response = patched;
    }
    http::json(&response.into_review())
}

#[cfg(test)]
mod tests;
