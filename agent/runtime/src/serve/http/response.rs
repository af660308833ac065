//! Constructors for the few kinds of HTTP response that Plimsoll sends.

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::Response,
};
use serde::Serialize;

pub fn text(status: StatusCode, body: &'static str) -> Response {
    with_content_type(status, "text/plain; charset=utf-8", body)
}

pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => with_content_type(StatusCode::OK, "application/json", body),
        Err(_) => text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot encode the reply\n",
        ),
    }
}

pub fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "not found\n")
}

/// Answers a liveness or readiness probe.
pub fn probe(passed: bool) -> Response {
    if passed {
        text(StatusCode::OK, "ok\n")
    } else {
        text(StatusCode::SERVICE_UNAVAILABLE, "not ok\n")
    }
}

pub(in crate::serve) fn with_content_type(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Body>,
) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
