//! Asks Prometheus what pods have used, from the metrics of cAdvisor and kube-state-metrics.
//!
//! The controller fetches the history of workloads that a node has not seen, and `plimsoll assess`
//! that of a whole cluster. Time is counted in [`HistorySlot`]s of five minutes, CPU in millicores,
//! and memory in bytes.

mod bulk;
mod connection;
mod discovery;
mod error;
mod options;
pub mod promql;
mod reply;
#[cfg(test)]
mod tests;

use std::{fmt, ops::Range, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use kube::Client;
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_WEEK, Series},
    model::{Resource, Workload},
    text::abbreviate_list,
};

pub use self::{
    bulk::{BulkQuery, Sampling},
    discovery::PrometheusService,
    options::PrometheusOptions,
    reply::RangeSeries,
};
use self::{connection::PrometheusConnection, error::QueryError};

/// The length of a slot, over which a rate or a peak is usually taken.
pub const SLOT: Duration = Duration::from_secs(HistorySlot::SECONDS.unsigned_abs());
/// The limit on a reply with one series, of which a week takes about 70 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// The most clusters that an error message names.
const MAX_LISTED_CLUSTERS: usize = 5;
const NAME_THE_CLUSTER: &str =
    "name this cluster with --prometheus-label, or the chart's prometheus.labels";

/// A Prometheus server, or another that speaks its HTTP API. It is displayed as its address.
pub struct Prometheus {
    connection: PrometheusConnection,
    address: String,
    /// The label matchers that pick this cluster on a server that holds several. Each begins with a
    /// comma.
    matchers: String,
}

/// A query for a value at the end of each slot.
struct RangeQuery<'a> {
    promql: &'a str,
    slots: Range<HistorySlot>,
    max_reply_bytes: usize,
}

impl Prometheus {
    /// Returns `None` if the options have no URL.
    pub fn new(options: &PrometheusOptions) -> Result<Option<Self>> {
        let Some(url) = &options.url else {
            return Ok(None);
        };

        // The rest of a URL may hold a secret.
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        Ok(Some(Self {
            connection: PrometheusConnection::direct(url, options)?,
            address: format!("{}{port}", url.host().unwrap_or_default()),
            matchers: options.matchers.concat(),
        }))
    }

    /// Reaches a Service through the proxy of the API server that `client` talks to.
    pub fn through_proxy(
        client: &Client,
        service: &PrometheusService,
        options: &PrometheusOptions,
    ) -> Self {
        Self {
            connection: PrometheusConnection::new(client.clone(), service.proxy_path(), options),
            address: service.to_string(),
            matchers: options.matchers.concat(),
        }
    }

    /// Fetches the workload's use, averaged over its pods, in the week whose last slot is `end`. The
    /// series is empty if Prometheus knows no such pods.
    pub async fn history(&self, workload: &Workload, end: HistorySlot) -> Result<Series> {
        let mut history = Series::default();

        // A week of slots is far below Prometheus's limit of 11,000 points for a query.
        let week = week_ending_with(end);
        for resource in Resource::ALL {
            let Some(promql) = promql::workload_usage(workload, resource, SLOT, &self.matchers)
            else {
                continue;
            };
            let query = RangeQuery {
                promql: &promql,
                slots: week.clone(),
                max_reply_bytes: MAX_REPLY_BYTES,
            };

            let all_series = self
                .query(&query)
                .await
                .map_err(|error| self.describe_failure(&error))?;
            for (slot, used) in all_series.into_iter().flat_map(|series| series.readings) {
                history.record(resource, slot, used);
            }
        }

        if history != Series::default() && self.matchers.is_empty() {
            self.ensure_one_cluster(&self.list_clusters(&week).await?)?;
        }
        Ok(history)
    }

    /// Refuses series from several `clusters`. Their pods have the same names, and would be taken for
    /// one another.
    pub fn ensure_one_cluster(&self, clusters: &[String]) -> Result<()> {
        ensure!(
            clusters.len() <= 1,
            "{self} holds several clusters ({}); {NAME_THE_CLUSTER}",
            abbreviate_list(clusters, MAX_LISTED_CLUSTERS)
        );
        Ok(())
    }

    async fn list_clusters(&self, slots: &Range<HistorySlot>) -> Result<Vec<String>> {
        let parameters = [
            ("match[]", promql::MEMORY_METRIC.into()),
            ("start", to_seconds(slots.start.0)),
            ("end", to_seconds(slots.end.0)),
        ];
        let reply = self
            .connection
            .get("/api/v1/label/cluster/values", &parameters, MAX_REPLY_BYTES)
            .await;
        let reply = reply.map_err(|error| self.describe_failure(&error))?;

        let Some(clusters) = reply.label_values() else {
            let status = reply.status;
            bail!("{self} does not list the values of `cluster` ({status}); {NAME_THE_CLUSTER}");
        };
        Ok(clusters)
    }

    async fn query(&self, query: &RangeQuery<'_>) -> Result<Vec<RangeSeries>, QueryError> {
        // A point describes the five minutes before it, so each slot is asked for at its end.
        let parameters = [
            ("query", query.promql.into()),
            ("timeout", self.connection.timeout.as_secs_f64().to_string()),
            ("start", to_seconds(query.slots.start.0 + 1)),
            ("end", to_seconds(query.slots.end.0)),
            ("step", to_seconds(1)),
        ];
        let reply = self
            .connection
            .get("/api/v1/query_range", &parameters, query.max_reply_bytes)
            .await?;
        reply.series_within(&query.slots)
    }

    fn describe_failure(&self, error: &QueryError) -> anyhow::Error {
        anyhow!("{self} {error}")
    }
}

impl fmt::Display for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prometheus at {}", self.address)
    }
}

fn week_ending_with(last: HistorySlot) -> Range<HistorySlot> {
    let end = last.0 + 1;
    HistorySlot(end - SLOTS_PER_WEEK as i64)..HistorySlot(end)
}

/// Writes a number of slots in seconds. For a slot's own number, that is the Unix time of its
/// start.
fn to_seconds(slots: i64) -> String {
    (slots * HistorySlot::SECONDS).to_string()
}
