//! Just enough HTTP to question an agent on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The agent's answer to a request.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

pub(crate) fn request(address: SocketAddr, method: &str, path: &str) -> Result<Response> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // HTTP/1.0 rules out a chunked body, and has the server close when it is done.
    stream.write_all(format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let parsed = text.split_once("\r\n\r\n").and_then(|(head, body)| {
        Some(Response {
            status: head.split(' ').nth(1)?.parse().ok()?,
            body: body.to_owned(),
        })
    });
    parsed.with_context(|| format!("the answer is not HTTP: {text:?}"))
}
