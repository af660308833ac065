//! Who may start a trace, which costs CPU and names the host's processes.

use anyhow::Result;
use axum::http::StatusCode;

use plimsoll_cluster as cluster;
use plimsoll_cluster::{ProtectedPage, TokenReviewer};
use plimsoll_runtime::serve::http::{self, Caller, Response};

pub(super) enum TraceAccess {
    /// A standalone agent has no API server to ask about a caller.
    Loopback,
    Token(Box<TokenReviewer>),
}

impl TraceAccess {
    pub(crate) async fn new(standalone: bool, namespace: Option<&str>) -> Result<Self> {
        if standalone {
            return Ok(Self::Loopback);
        }
        let client = cluster::connect().await?;
        let namespace = namespace.unwrap_or(cluster::NAMESPACE);
        Ok(Self::Token(Box::new(TokenReviewer::new(
            &client,
            namespace,
            ProtectedPage::Why,
        ))))
    }

    /// The reply for a caller who may not trace. Absent for one who may.
    pub(crate) async fn refusal(&self, caller: &Caller) -> Option<Response> {
        match self {
            Self::Token(reviewer) => reviewer.refusal(caller.token.as_deref()).await,
            Self::Loopback if caller.is_on_loopback => None,
            Self::Loopback => {
                let why = "a standalone agent traces only for callers on loopback\n";
                Some(http::text(StatusCode::FORBIDDEN, why))
            }
        }
    }
}
