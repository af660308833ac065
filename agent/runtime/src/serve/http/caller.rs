//! What a request shows of who sent it, for the pages that are not open to everyone.

use std::{convert::Infallible, net::SocketAddr};

use axum::{extract::FromRequestParts, http::request::Parts};

/// The header that carries a caller's token. The API server's proxy drops `Authorization`.
pub const TOKEN_HEADER: &str = "plimsoll-token";

/// An extractor for the caller's credentials. Checking them is up to the handler.
pub struct Caller {
    pub token: Option<String>,
    pub is_on_loopback: bool,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _state: &S) -> Result<Self, Infallible> {
        let header = request.headers.get(TOKEN_HEADER);
        let token = header.and_then(|value| value.to_str().ok());

        // The server adds the peer's address to each request. A listener on IPv6 sees an IPv4 peer
        // as a mapped address, which `to_canonical` turns back.
        let peer = request.extensions.get::<SocketAddr>();
        let is_on_loopback = peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback());

        Ok(Self {
            token: token.map(String::from),
            is_on_loopback,
        })
    }
}
