//! The flags that say how to reach Prometheus.

use std::{path::PathBuf, time::Duration};

use hyper::Uri;
use plimsoll_core::text::parse_duration;

#[derive(Clone, clap::Args)]
#[group(id = "prometheus")]
pub struct PrometheusOptions {
    /// A Prometheus with cAdvisor's metrics, for workloads that a node has not seen
    #[arg(long = "prometheus-url", value_name = "URL")]
    pub url: Option<Uri>,

    /// A file with its bearer token, which is read for each query
    #[arg(long = "prometheus-token-file", value_name = "FILE", requires = "url")]
    pub token_file: Option<PathBuf>,

    /// A PEM file with the authority of its certificate [default: the system's]
    #[arg(long = "prometheus-ca-file", value_name = "FILE", requires = "url")]
    pub ca_file: Option<PathBuf>,

    /// How long one query may take
    #[arg(long = "prometheus-timeout", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = parse_duration)]
    pub timeout: Duration,

    /// A label that this cluster's series have, such as cluster=prod
    #[arg(long = "prometheus-label", value_name = "NAME=VALUE")]
    #[arg(requires = "url", value_parser = parse_matcher)]
    pub matchers: Vec<String>,

    /// A file of `Name: value` lines to send, such as X-Scope-OrgID, which is read for each query
    #[arg(long = "prometheus-headers-file", value_name = "FILE")]
    #[arg(requires = "url")]
    pub headers_file: Option<PathBuf>,
}

/// Turns `name=value` into `,name="value"`, which can be appended to a PromQL selector.
pub(super) fn parse_matcher(text: &str) -> Result<String, &'static str> {
    match text.split_once('=') {
        Some((name, value)) if is_label_name(name) => {
            // Quoted as in JSON, the value stays text in the query, whatever it holds.
            let quoted = serde_json::Value::from(value);
            Ok(format!(",{name}={quoted}"))
        }
        _ => Err("write it like cluster=prod"),
    }
}

fn is_label_name(name: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || character == '_';
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_allowed)
}
