//! The HTTP client with which the rig queries an agent on loopback.

use std::time::Duration;

use anyhow::Result;
use ureq::http::Request;
use ureq::http::header::CONNECTION;

/// The timeout for connecting, and for each read.
const TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP response, with any status.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

/// Sends a request with no body, on a connection of its own.
pub(crate) fn request(method: &str, url: &str) -> Result<Response> {
    let client = ureq::Agent::config_builder()
        // A proxy from the environment could not reach this machine's loopback.
        .proxy(None)
        // The tests assert on the agent's own status, whatever it is.
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(TIMEOUT))
        .timeout_per_read(Some(TIMEOUT))
        .build()
        .new_agent();

    let request = Request::builder()
        .method(method)
        .uri(url)
        .header(CONNECTION, "close")
        .body(())?;
    let mut response = client.run(request)?;

    // Read through `with_config`, which has no limit on the body's size.
    let body = response.body_mut().with_config().read_to_string()?;
    Ok(Response {
        status: response.status().as_u16(),
        body,
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{Ipv4Addr, TcpListener};
    use std::thread;

    use super::*;

    /// Starts a server that answers one request with `response`, and returns its URL.
    fn serve_once(response: &'static str) -> String {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());

        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            for line in BufReader::new(&stream).lines() {
                if line.unwrap().is_empty() {
                    break;
                }
            }
            stream.write_all(response.as_bytes()).unwrap();
        });
        url
    }

    #[test]
    fn an_error_status_is_returned_with_its_body() {
        let url = serve_once("HTTP/1.1 503 Unavailable\r\nContent-Length: 9\r\n\r\nnot ready");

        let response = request("GET", &url).unwrap();

        assert_eq!(response.status, 503);
        assert_eq!(response.body, "not ready");
    }
}
