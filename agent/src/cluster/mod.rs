//! Reading from the API server.

mod mirror;
mod policies;

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{Client, Config};
pub use mirror::{Mirror, mirror};
pub use policies::Policies;

/// Uses the pod's service account, or else the kubeconfig as `kubectl` would.
pub async fn connect() -> Result<Client> {
    let mut config = Config::infer().await.context("cannot find a cluster; set KUBECONFIG")?;
    // The client would retry a 429 for minutes, and that is how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    Client::try_from(config).context("cannot use the cluster's configuration")
}

/// The field selector for a node's pods.
pub fn bound_to(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// The HTTP status with which the API server refused.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The API server's own words, without the client's dump of its reply.
pub fn reason(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
