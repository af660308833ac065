//! A small HTTP server with bounded connections and time.

use std::{cmp::Reverse, io, net::SocketAddr, time::Duration};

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
    sync::watch,
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, timeout},
};

/// How long a client may take over a handshake or a request's body.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Carries a caller's token, since the API server's proxy drops the Authorization header.
pub const TOKEN_HEADER: &str = "plimsoll-token";

pub type Response = hyper::Response<Full<Bytes>>;

pub struct PageRequest {
    pub path: String,
    pub token: Option<String>,
    pub is_from_loopback: bool,
}

impl PageRequest {
    fn of(request: &Request<Incoming>) -> Self {
        let token = request
            .headers()
            .get(TOKEN_HEADER)
            .and_then(|value| value.to_str().ok());
        let peer = request.extensions().get::<SocketAddr>();
        Self {
            path: request.uri().path().into(),
            token: token.map(String::from),
            is_from_loopback: peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Past this many, the connection that has been silent longest makes way for the new one.
    pub connections: usize,
    /// How long a connection may wait for a request's head.
    pub idle: Duration,
    /// Past this age, a connection's next reply announces its end. An end that was not announced
    /// could cross a request.
    pub life: Duration,
}

impl Limits {
    /// For probes and scrapes: one request for each connection.
    pub const MONITORING: Self = Self {
        connections: 64,
        idle: PATIENCE,
        life: Duration::ZERO,
    };
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| format!("cannot listen on {address}; choose another address"))
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let content_type = header::HeaderValue::from_static(content_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}

pub fn text(status: StatusCode, body: &'static str) -> Response {
    reply(status, "text/plain; charset=utf-8", body)
}

pub fn json(value: &impl serde::Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => reply(StatusCode::OK, "application/json", body),
        Err(_) => text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot encode the reply\n",
        ),
    }
}

pub fn probe(passed: bool) -> Response {
    match passed {
        true => text(StatusCode::OK, "ok\n"),
        false => text(StatusCode::SERVICE_UNAVAILABLE, "not ok\n"),
    }
}

/// Answers GET with what `page` gives for the request, and refuses all else.
pub async fn serve_pages<Answering: Future<Output = Option<Response>> + Send + 'static>(
    listener: TcpListener,
    page: impl Fn(PageRequest) -> Answering + Clone + Send + Sync + 'static,
) {
    let answer = move |request: Request<Incoming>| {
        let is_get = request.method() == hyper::Method::GET;
        let page = is_get.then(|| page(PageRequest::of(&request)));
        async move {
            let Some(page) = page else {
                return text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n");
            };
            page.await
                .unwrap_or_else(|| text(StatusCode::NOT_FOUND, "not found\n"))
        }
    };
    serve(
        listener,
        Limits::MONITORING,
        |stream| std::future::ready(Ok(stream)),
        answer,
    )
    .await;
}

/// Serves forever. `open` may wrap each connection, as in TLS. Each request has the peer's
/// address as an extension.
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
    let mut connections = Vec::<(watch::Receiver<Instant>, JoinHandle<()>)>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.retain(|(_, task)| !task.is_finished());
        if connections.len() >= limits.connections {
            connections.sort_by_key(|(asked, _)| Reverse(*asked.borrow()));
            connections.pop().inspect(|(_, task)| task.abort());
        }
        let (opening, answer) = (open(stream), answer.clone());
        let (asks, asked) = watch::channel(Instant::now());
        let task = tokio::spawn(async move {
            let Ok(Ok(stream)) = timeout(PATIENCE, opening).await else {
                return;
            };
            let opened = Instant::now();
            let service = service_fn(|mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                asks.send_replace(Instant::now());
                let answering = answer(request);
                timeout(PATIENCE, async move {
                    let mut response = answering.await;
                    if opened.elapsed() >= limits.life {
                        let close = header::HeaderValue::from_static("close");
                        response.headers_mut().insert(header::CONNECTION, close);
                    }
                    response
                })
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(limits.idle)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            // This ends a client that does not read. One that goes away is no error of ours.
            let _ = timeout(limits.life + limits.idle + PATIENCE, connection).await;
        });
        connections.push((asked, task));
        // It gets its turn before a flood of later ones can push it out.
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    const SHORT: Duration = Duration::from_millis(100);
    const LONG: Duration = Duration::from_secs(600);

    /// Asks after each pause on one connection, and reads until the server ends it.
    async fn converse(limits: Limits, pauses: &'static [Duration]) -> String {
        let listener = listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_read_timeout(Some(PATIENCE / 2)).unwrap();
        tokio::spawn(serve(
            listener,
            limits,
            async |stream| Ok(stream),
            async |_| probe(true),
        ));
        let heard = tokio::task::spawn_blocking(move || {
            let mut heard = String::new();
            for pause in pauses {
                std::thread::sleep(*pause);
                client.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            }
            client.read_to_string(&mut heard).map(|_| heard)
        });
        heard.await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn an_old_connection_ends_with_a_reply_that_says_so() {
        const PAUSE: Duration = Duration::from_secs(1);
        let heard = converse(
            Limits {
                connections: 1,
                idle: LONG,
                life: SHORT,
            },
            &[PAUSE],
        )
        .await;
        assert!(
            heard.contains("connection: close") && heard.ends_with("ok\n"),
            "{heard}"
        );
    }

    #[tokio::test]
    async fn a_probe_is_answered_however_many_connections_are_idle() {
        let listener = listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        let address = listener.local_addr().unwrap();
        let limits = Limits {
            connections: 4,
            idle: LONG,
            life: Duration::ZERO,
        };
        tokio::spawn(serve(
            listener,
            limits,
            async |stream| Ok(stream),
            async |_| probe(true),
        ));
        let heard = tokio::task::spawn_blocking(move || {
            let all = (0..40).map(|_| std::net::TcpStream::connect(address).unwrap());
            let (mut all, mut heard) = (all.collect::<Vec<_>>(), String::new());
            all[39].set_read_timeout(Some(PATIENCE)).unwrap();
            all[39].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            all[39].read_to_string(&mut heard).map(|_| heard)
        });
        assert!(heard.await.unwrap().unwrap().ends_with("ok\n"));
    }

    #[tokio::test]
    async fn a_young_connection_serves_on_until_it_has_been_idle_too_long() {
        let limits = Limits {
            connections: 1,
            idle: 20 * SHORT,
            life: LONG,
        };
        let heard = converse(limits, &[Duration::ZERO, SHORT]).await;
        assert!(
            heard.matches("200 OK").count() == 2 && !heard.contains("close"),
            "{heard}"
        );
    }
}
