//! A small HTTP server with bounded connections and time.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

/// How long a client may take over a handshake or a request's head, or stay idle.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;

pub type Response = hyper::Response<Full<Bytes>>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// Absent: one request for each connection.
    pub keep_alive: Option<Duration>,
}

impl Limits {
    /// For probes and scrapes.
    pub const MONITORING: Self = Self { connections: 64, keep_alive: None };
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("cannot listen on {address}; choose another address"))
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, body: &'static str) -> Response {
    reply(status, "text/plain; charset=utf-8", body)
}

pub fn json(value: &impl serde::Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => reply(StatusCode::OK, "application/json", body),
        Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the reply\n"),
    }
}

pub fn probe(passed: bool) -> Response {
    if passed {
        text(StatusCode::OK, "ok\n")
    } else {
        text(StatusCode::SERVICE_UNAVAILABLE, "not ok\n")
    }
}

/// Answers GET with what `page` gives for the path, and refuses all else.
pub async fn serve_pages(
    listener: TcpListener,
    page: impl Fn(&str) -> Option<Response> + Clone + Send + Sync + 'static,
) {
    let answer = move |request: Request<Incoming>| {
        std::future::ready(match request.method() == hyper::Method::GET {
            true => page(request.uri().path())
                .unwrap_or_else(|| text(StatusCode::NOT_FOUND, "not found\n")),
            false => text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n"),
        })
    };
    serve(listener, Limits::MONITORING, |stream| std::future::ready(Ok(stream)), answer).await;
}

/// Serves forever. `open` may wrap each connection, as in TLS.
pub async fn serve<Stream, Opening, Answering>(
    listener: TcpListener,
    limits: Limits,
    open: impl Fn(TcpStream) -> Opening,
    answer: impl Fn(Request<Incoming>) -> Answering + Clone + Send + Sync + 'static,
) where
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Opening: Future<Output = io::Result<Stream>> + Send + 'static,
    Answering: Future<Output = Response> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(limits.connections));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (opening, answer) = (open(stream), answer.clone());
        tokio::spawn(async move {
            let Ok(Ok(stream)) = timeout(PATIENCE, opening).await else { return };
            let service = service_fn(|request| {
                let answering = answer(request);
                async { Ok::<_, Infallible>(answering.await) }
            });
            let mut connection = std::pin::pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .max_buf_size(MAX_HEAD_BYTES)
                    .keep_alive(limits.keep_alive.is_some())
                    .serve_connection(TokioIo::new(stream), service)
            );
            // A client that goes away is no error of ours.
            if timeout(limits.keep_alive.unwrap_or(PATIENCE), connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(PATIENCE, connection).await;
            }
            drop(place);
        });
    }
}
