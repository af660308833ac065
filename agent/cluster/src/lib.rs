//! Reading from the API server and from Prometheus.

mod access;
mod autoscaler;
mod failures;
mod mirror;
#[cfg(test)]
mod mock_api;
mod nominated;
mod page_access;
mod pause;
mod pod_names;
mod policies;
pub mod prometheus;
mod proxy;
mod queries;
mod replicas;
pub mod write;

pub use access::{Access, client, connect};
pub use autoscaler::{
    AUTOSCALER_NAMESPACE, AutoscalerWatch, autoscaler_patch, autoscaler_runs, published_autoscaler,
    watch_autoscaler,
};
pub use failures::{FailureLog, with_timeout};
use kube::runtime::watcher;
pub use mirror::{Mirror, custom_mirror, mirror, prompt_mirror};
pub use nominated::nominated_requests;
pub use page_access::{PageTokens, ProtectedPage, TokenReviewer};
pub use pause::{read_pause, watch_pause};
pub use pod_names::pod_pattern;
pub use policies::{Policies, crd_stores};
pub use proxy::restart_with_valid_no_proxy;
pub use queries::*;
pub use replicas::controller_replicas;

/// Where Plimsoll is installed by default.
pub const NAMESPACE: &str = "plimsoll-system";
/// The port of the agent's metrics, probes and status.
pub const AGENT_PORT: u16 = 9780;
/// The group, version and kind of a CustomResourceDefinition.
pub const CRD: [&str; 3] = ["apiextensions.k8s.io", "v1", "CustomResourceDefinition"];
/// The label selector for the agents' pods.
pub const AGENTS: &str = "app.kubernetes.io/name=plimsoll,app.kubernetes.io/component=agent";

/// The field selector for a node's pods.
pub fn bound_to(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// The field selector for the pods that wait for room which the scheduler has freed on a node.
pub fn nominated_for(node: &str) -> String {
    format!("spec.nodeName=,status.nominatedNodeName={node}")
}

/// The field selector for the objects with one name.
pub fn called(name: &str) -> String {
    format!("metadata.name={name}")
}

/// A watch of them.
pub fn named(name: &str) -> watcher::Config {
    cached().fields(&called(name))
}

/// For a watch of few objects. Its list comes from the API server's cache and indexes, where a
/// consistent or a paged one may read every object of the kind from etcd.
pub fn cached() -> watcher::Config {
    watcher::Config {
        page_size: None,
        ..watcher::Config::default().any_semantic()
    }
}

/// An error and its causes in one line.
pub fn describe(error: &anyhow::Error) -> String {
    error
        .downcast_ref()
        .map_or_else(|| format!("{error:#}"), reason)
}

/// The HTTP status with which the API server refused.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether the error is a refusal by the API server with this HTTP status.
pub fn has_status(error: &anyhow::Error, status: u16) -> bool {
    error.downcast_ref().and_then(code) == Some(status)
}

/// The API server's own words, without the client's dump of its reply.
pub fn reason(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
