//! Tests of the HTTP server, through real connections on loopback.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    thread,
};

use axum::routing::get;
use tokio::task::spawn_blocking;

use super::*;

const SHORT: Duration = Duration::from_millis(100);
/// A time that no test reaches.
const NEVER: Duration = Duration::from_secs(600);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

const GET_ROOT: &str = "GET / HTTP/1.1\r\n\r\n";

fn probe_at_root() -> Router {
    Router::new().route("/", get(async || probe(true)))
}

async fn listen_on_loopback() -> TcpListener {
    listen((Ipv4Addr::LOCALHOST, 0).into()).await.unwrap()
}

async fn start_server(limits: ConnectionLimits) -> SocketAddr {
    let listener = listen_on_loopback().await;
    let address = listener.local_addr().unwrap();

    let no_handshake = |stream| future::ready(Ok(stream));
    tokio::spawn(serve(listener, limits, no_handshake, probe_at_root()));
    address
}

async fn start_page_server(pages: Router) -> SocketAddr {
    let listener = listen_on_loopback().await;
    let address = listener.local_addr().unwrap();

    tokio::spawn(serve_pages(listener, pages));
    address
}

/// Sends `request` after each of the pauses, all on one connection. Returns everything that the
/// server sends until it closes the connection.
async fn exchange(address: SocketAddr, request: &'static str, pauses: Vec<Duration>) -> String {
    let client = spawn_blocking(move || {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();

        for pause in pauses {
            thread::sleep(pause);
            stream.write_all(request.as_bytes()).unwrap();
        }

        let mut received = String::new();
        stream.read_to_string(&mut received).unwrap();
        received
    });
    client.await.unwrap()
}

async fn send_once(address: SocketAddr, request: &'static str) -> String {
    exchange(address, request, vec![Duration::ZERO]).await
}

#[tokio::test]
async fn an_old_connection_ends_with_a_response_that_says_so() {
    let limits = ConnectionLimits {
        max_connections: 1,
        idle_timeout: NEVER,
        max_age: SHORT,
    };
    let address = start_server(limits).await;

    let received = exchange(address, GET_ROOT, vec![10 * SHORT]).await;

    assert!(received.contains("connection: close"), "{received}");
    assert!(received.ends_with("ok\n"), "{received}");
}

#[tokio::test]
async fn a_young_connection_stays_open_until_it_has_been_idle_too_long() {
    let limits = ConnectionLimits {
        max_connections: 1,
        idle_timeout: 20 * SHORT,
        max_age: NEVER,
    };
    let address = start_server(limits).await;

    let received = exchange(address, GET_ROOT, vec![Duration::ZERO, SHORT]).await;

    assert_eq!(received.matches("200 OK").count(), 2, "{received}");
    assert!(!received.contains("close"), "{received}");
}

#[tokio::test]
async fn a_probe_is_answered_however_many_connections_are_idle() {
    let limits = ConnectionLimits {
        max_connections: 4,
        idle_timeout: NEVER,
        max_age: Duration::ZERO,
    };
    let address = start_server(limits).await;
    let connect_many = move || -> Vec<TcpStream> {
        let connect = |_| TcpStream::connect(address).unwrap();
        (0..39).map(connect).collect()
    };
    let _idle_connections = spawn_blocking(connect_many).await.unwrap();

    let received = send_once(address, GET_ROOT).await;

    assert!(received.ends_with("ok\n"), "{received}");
}

#[tokio::test]
async fn pages_refuse_every_method_but_get_whatever_the_path() {
    let address = start_page_server(probe_at_root()).await;

    for request in [
        "HEAD / HTTP/1.1\r\n\r\n",
        "POST / HTTP/1.1\r\n\r\n",
        "POST /unknown HTTP/1.1\r\n\r\n",
    ] {
        let received = send_once(address, request).await;
        assert!(received.starts_with("HTTP/1.1 405"), "{request}{received}");
    }

    let received = send_once(address, "GET /unknown HTTP/1.1\r\n\r\n").await;
    assert!(received.starts_with("HTTP/1.1 404"), "{received}");
    assert!(received.ends_with("not found\n"), "{received}");
}

#[tokio::test]
async fn a_handler_sees_the_callers_token_and_whether_it_is_on_loopback() {
    let describe = async |caller: Caller| json(&(caller.token, caller.is_on_loopback));
    let address = start_page_server(Router::new().route("/", get(describe))).await;

    let received = send_once(address, "GET / HTTP/1.1\r\nPlimsoll-Token: abc\r\n\r\n").await;

    assert!(received.ends_with(r#"["abc",true]"#), "{received}");
}
