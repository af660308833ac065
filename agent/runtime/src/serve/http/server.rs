//! The accept loop, which passes each HTTP/1 request to a router.
//!
//! The loop is our own because `axum::serve` limits neither connections nor the time they take.

use std::{cmp::Reverse, io, net::SocketAddr, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, Request, header::CONNECTION},
};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, timeout},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time allowed for receiving a request's body and producing its response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a request line and its headers may take.
const MAX_HEAD_BYTES: usize = 16 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The bounds on a server's connections.
#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    /// When this many are open, a new connection displaces the one that has been idle longest.
    pub max_connections: usize,
    /// How long a connection may wait for the headers of its next request.
    pub idle_timeout: Duration,
    /// Past this age, a connection's next response says `Connection: close`. Closing without notice
    /// could cross a request that is already on its way.
    pub max_age: Duration,
}

/// The accept loop's handle on the task that serves one connection.
struct OpenConnection {
    task: JoinHandle<()>,
    /// When the latest request arrived, or the connection was accepted if none has.
    last_active: watch::Receiver<Instant>,
}

/// Serves `router` forever. `handshake` may wrap each new connection, for example in TLS.
///
/// Each request has the peer's [`SocketAddr`] as an extension. A handler that reads a request's
/// body must limit its size.
pub async fn serve<Stream, Handshake>(
    listener: TcpListener,
    limits: ConnectionLimits,
    handshake: impl Fn(TcpStream) -> Handshake,
    router: Router,
) where
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Handshake: Future<Output = io::Result<Stream>> + Send + 'static,
{
    let mut connections: Vec<OpenConnection> = Vec::new();

    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely, the process is out of file descriptors.
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let _ = stream.set_nodelay(true);

        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= limits.max_connections {
            close_longest_idle(&mut connections);
        }

        let handshake = timeout(HANDSHAKE_TIMEOUT, handshake(stream));
        let router = router.clone();
        let (activity, last_active) = watch::channel(Instant::now());
        let task = tokio::spawn(async move {
            if let Ok(Ok(stream)) = handshake.await {
                serve_connection(stream, peer, limits, router, activity).await;
            }
        });
        connections.push(OpenConnection { task, last_active });

        // Let the new connection run before a flood of later ones can displace it.
        yield_now().await;
    }
}

fn close_longest_idle(connections: &mut Vec<OpenConnection>) {
    connections.sort_by_key(|connection| Reverse(*connection.last_active.borrow()));

    if let Some(longest_idle) = connections.pop() {
        longest_idle.task.abort();
    }
}

/// Serves the requests of one connection, and sends the time of each to `activity`.
async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    limits: ConnectionLimits,
    router: Router,
    activity: watch::Sender<Instant>,
) {
    let opened_at = Instant::now();
    let router = TowerToHyperService::new(router);

    let service = service_fn(move |mut request: Request<Incoming>| {
        activity.send_replace(Instant::now());
        request.extensions_mut().insert(peer);
        let routing = router.call(request);

        // A timeout is an error of the service, on which hyper closes the connection.
        timeout(REQUEST_TIMEOUT, async move {
            let Ok(mut response) = routing.await;
            if opened_at.elapsed() >= limits.max_age {
                let close = HeaderValue::from_static("close");
                response.headers_mut().insert(CONNECTION, close);
            }
            response
        })
    });

    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.idle_timeout)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);

    // The overall timeout ends a client that never reads its response. A client that goes away is
    // not the server's error, so the result is ignored.
    let max_lifetime = limits.max_age + limits.idle_timeout + REQUEST_TIMEOUT;
    let _ = timeout(max_lifetime, connection).await;
}
