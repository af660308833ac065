//! Sends HTTP requests to Prometheus, with the user's token and headers.
//!
//! The requests go through kube's client, since a Prometheus crate would bring a second HTTP stack.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Request, Uri,
    header::{AUTHORIZATION, HeaderName, HeaderValue, RETRY_AFTER},
};
use kube::{Client, Config, client::Body};
use plimsoll_core::text::decode_by_bom;

use super::{
    error::{FailureKind, QueryError},
    options::PrometheusOptions,
    reply::PrometheusReply,
};
use crate::{access::new_client, proxy};

/// An HTTP client for one Prometheus server. It reads its files anew for each request.
pub(super) struct PrometheusConnection {
    client: Client,
    /// The path that comes before that of each request.
    base_path: String,
    token_file: Option<PathBuf>,
    headers_file: Option<PathBuf>,
    pub(super) timeout: Duration,
}

impl PrometheusConnection {
    pub(super) fn new(client: Client, base_path: String, options: &PrometheusOptions) -> Self {
        Self {
            client,
            base_path,
            token_file: options.token_file.clone(),
            headers_file: options.headers_file.clone(),
            timeout: options.timeout,
        }
    }

    pub(super) fn direct(url: &Uri, options: &PrometheusOptions) -> Result<Self> {
        ensure!(
            matches!(url.scheme_str(), Some("http" | "https")),
            "--prometheus-url: write it like https://prometheus.monitoring:9090"
        );

        // Kube's client does all that is needed: a base path, and TLS with a private authority.
        let mut config = Config::new(url.clone());
        config.proxy_url = proxy::from_environment(url)?;
        config.root_cert_file.clone_from(&options.ca_file);

        let client = new_client(config).context("check --prometheus-ca-file")?;
        Ok(Self::new(client, String::new(), options))
    }

    /// Gets a path with these query parameters. It fails if the reply is too slow or too long.
    pub(super) async fn get(
        &self,
        path: &str,
        parameters: &[(&str, String)],
        max_reply_bytes: usize,
    ) -> Result<PrometheusReply, QueryError> {
        let request = self.request(path, parameters).map_err(|error| {
            FailureKind::Permanent.because(format!("cannot be asked: {error:#}"))
        })?;

        match tokio::time::timeout(self.timeout, self.send(request, max_reply_bytes)).await {
            Ok(reply) => reply,
            Err(_elapsed) => {
                Err(FailureKind::TooLarge.because("does not answer within --prometheus-timeout"))
            }
        }
    }

    fn request(&self, path: &str, parameters: &[(&str, String)]) -> Result<Request<Body>> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish();
        let mut request = Request::get(format!("{}{path}?{query}", self.base_path));

        if let Some(token_file) = &self.token_file {
            let token = read_text(token_file)?;
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        if let Some(headers_file) = &self.headers_file {
            for (name, value) in read_headers(headers_file)? {
                request = request.header(name, value);
            }
        }
        Ok(request.body(Body::empty())?)
    }

    async fn send(
        &self,
        request: Request<Body>,
        max_bytes: usize,
    ) -> Result<PrometheusReply, QueryError> {
        let response = self.client.send(request).await.map_err(|error| {
            // The outer errors only name the client's layers.
            let cause = anyhow::Error::from(error).root_cause().to_string();
            FailureKind::TRANSIENT.because(format!("cannot be reached: {cause}"))
        })?;
        let (head, body) = response.into_parts();

        let body = Limited::new(body, max_bytes)
            .collect()
            .await
            .map_err(|error| {
                let kind = if error.is::<LengthLimitError>() {
                    FailureKind::TooLarge
                } else {
                    FailureKind::TRANSIENT
                };
                kind.because(format!("gives a reply that cannot be read: {error}"))
            })?;

        let retry_after = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        Ok(PrometheusReply {
            status: head.status,
            retry_after: retry_after
                .and_then(|text| text.parse().ok())
                .map(Duration::from_secs),
            body: body.to_bytes(),
        })
    }
}

/// Reads a file of `Name: value` lines.
fn read_headers(path: &Path) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let mut headers = Vec::new();
    for (index, line) in read_text(path)?.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        // The error never repeats the line, which may hold a secret.
        let Some(header) = parse_header(line) else {
            let number = index + 1;
            bail!("{}:{number}: write it like Name: value", path.display());
        };
        headers.push(header);
    }
    Ok(headers)
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let name = name.trim().parse().ok()?;
    let value = value.trim().parse().ok()?;
    Some((name, value))
}

fn read_text(path: &Path) -> Result<String> {
    File::open(path)
        .and_then(|file| io::read_to_string(decode_by_bom(file)))
        .with_context(|| format!("cannot read {}", path.display()))
}
