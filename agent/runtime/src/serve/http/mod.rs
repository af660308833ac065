//! The HTTP server of the agent and the controller.
//!
//! Each process describes its routes as an [`axum::Router`]. [`serve_pages`] serves the read-only
//! pages, such as probes and metrics, and [`serve`] is the general form, which the webhook uses.

mod caller;
mod response;
mod server;
#[cfg(test)]
mod tests;

use std::{future, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
pub use axum::response::Response;
use axum::{
    Router,
    extract::Request,
    http::{Method, StatusCode},
    middleware::{self, Next},
};
use tokio::net::TcpListener;

pub(super) use self::response::with_content_type;
pub use self::{
    caller::{Caller, TOKEN_HEADER},
    response::{json, not_found, probe, text},
    server::{ConnectionLimits, serve},
};

/// The limits for probes and scrapes. Each connection serves a single request.
const PAGE_LIMITS: ConnectionLimits = ConnectionLimits {
    max_connections: 64,
    idle_timeout: Duration::from_secs(10),
    max_age: Duration::ZERO,
};

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address"))
}

/// Serves `pages` over plain HTTP, forever. Any method but GET is refused, whatever the path.
pub async fn serve_pages(listener: TcpListener, pages: Router) {
    let pages = pages.fallback(async || not_found());
    let router = Router::new()
        .fallback_service(pages)
        .layer(middleware::from_fn(allow_only_get));

    let no_handshake = |stream| future::ready(Ok(stream));
    serve(listener, PAGE_LIMITS, no_handshake, router).await;
}

async fn allow_only_get(request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n");
    }
    next.run(request).await
}
