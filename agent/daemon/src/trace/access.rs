//! Decides who may start a trace, which costs CPU and names the host's processes.

use anyhow::Result;
use axum::http::StatusCode;
use plimsoll_cluster::{self as cluster, ProtectedPage, TokenReviewer};
use plimsoll_runtime::serve::http::{self, Caller, Response};

use crate::options::AgentOptions;

/// The way in which callers of the `/why` page are authorised.
pub(crate) enum TraceAccess {
    /// Only callers on loopback may trace. A standalone agent has no API server to ask about
    /// others.
    Loopback,
    /// The API server reviews the caller's token.
    Token(Box<TokenReviewer>),
}

impl TraceAccess {
    pub(crate) async fn new(options: &AgentOptions) -> Result<Self> {
        if options.standalone {
            return Ok(Self::Loopback);
        }

        let client = cluster::connect().await?;
        let namespace = options.namespace_or_default();
        let reviewer = TokenReviewer::new(&client, namespace, ProtectedPage::Why);
        Ok(Self::Token(Box::new(reviewer)))
    }

    /// Returns the response for a caller who may not trace, and `None` for one who may.
    pub(crate) async fn refusal(&self, caller: &Caller) -> Option<Response> {
        match self {
            Self::Token(reviewer) => reviewer.refusal(caller.token.as_deref()).await,
            Self::Loopback if caller.is_on_loopback => None,
            Self::Loopback => {
                let message = "a standalone agent traces only for callers on loopback\n";
                Some(http::text(StatusCode::FORBIDDEN, message))
            }
        }
    }
}
