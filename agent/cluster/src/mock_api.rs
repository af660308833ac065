//! A mock HTTP server for this crate's tests, which records every request. It opens no socket.

use std::sync::{Arc, Mutex};

use hyper::{HeaderMap, Request, Response, header::DATE};
use kube::{Client, client::Body};
use serde_json::{Value, json};

/// The time by the mock server's clock, which is one minute into 2026.
const SERVER_DATE: &str = "Thu, 01 Jan 2026 00:01:00 GMT";

/// A request as the server has received it.
#[derive(Clone, Debug)]
pub(crate) struct MockRequest {
    pub(crate) method: String,
    pub(crate) path: String,
    /// The query's parameters, each decoded to `name=value`.
    pub(crate) query: Vec<String>,
    pub(crate) headers: HeaderMap,
    /// The JSON body, or `Null` if there is none.
    pub(crate) body: Value,
}

impl MockRequest {
    async fn read(request: Request<Body>) -> Self {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.unwrap();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = query.map(|(name, value)| format!("{name}={value}"));
        Self {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: query.collect(),
            headers: head.headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        }
    }

    /// The method, path and parameters, as in `GET /api/v1/pods resourceVersion=0`.
    pub(crate) fn line(&self) -> String {
        let mut words = vec![self.method.clone(), self.path.clone()];
        words.extend(self.query.iter().cloned());
        words.join(" ")
    }
}

/// The server's answer to one request.
pub(crate) struct MockReply {
    code: u16,
    body: Value,
}

impl MockReply {
    pub(crate) fn ok(body: Value) -> Self {
        Self { code: 200, body }
    }

    pub(crate) fn list(items: &[Value]) -> Self {
        Self::ok(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
    }

    /// A `Status` object, as the API server sends for an error.
    pub(crate) fn status(code: u16, message: &str) -> Self {
        let body = json!({"kind": "Status", "code": code, "message": message});
        Self { code, body }
    }
}

/// A client whose requests are answered by a function, and the record of those requests.
pub(crate) struct MockServer {
    pub(crate) client: Client,
    requests: Arc<Mutex<Vec<MockRequest>>>,
}

impl MockServer {
    pub(crate) fn new(answer: impl FnMut(&MockRequest) -> MockReply + Send + 'static) -> Self {
        let answer = Arc::new(Mutex::new(answer));
        let requests = Arc::new(Mutex::new(Vec::new()));

        let recorded = Arc::clone(&requests);
        let service = tower::service_fn(move |request: Request<Body>| {
            let answer = Arc::clone(&answer);
            let recorded = Arc::clone(&recorded);
            async move {
                let request = MockRequest::read(request).await;
                let reply = answer.lock().unwrap()(&request);
                recorded.lock().unwrap().push(request);

                Response::builder()
                    .status(reply.code)
                    .header(DATE, SERVER_DATE)
                    .body(Body::from(reply.body.to_string().into_bytes()))
            }
        });

        Self {
            client: Client::new(service, "default"),
            requests,
        }
    }

    /// Returns the requests that have come since the last call.
    pub(crate) fn take_requests(&self) -> Vec<MockRequest> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// The [`MockRequest::line`] of each request.
pub(crate) fn lines(requests: &[MockRequest]) -> Vec<String> {
    requests.iter().map(MockRequest::line).collect()
}
