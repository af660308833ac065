//! Asks Prometheus what pods have used, from cAdvisor's metrics.
//!
//! The controller fetches the history of workloads that a node has not seen, and `plimsoll assess`
//! that of a whole cluster. Time is counted in [`HistorySlot`]s of five minutes, CPU in millicores,
//! and memory in bytes.

mod connection;
mod options;
mod pod_names;
mod reply;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK, Series},
    model::{Resource, Workload},
    text::abbreviate_list,
};

use self::{connection::PrometheusConnection, reply::RangeSeries};
pub use self::{options::PrometheusOptions, pod_names::pod_pattern};

/// The limit on a reply with one series, of which a week takes about 70 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// The limit on a reply with a series for each pod.
const MAX_PER_POD_REPLY_BYTES: usize = 128 << 20;
const SLOTS_PER_HOUR: i64 = 12;
/// The most clusters that an error message names.
const MAX_LISTED_CLUSTERS: usize = 5;

/// A Prometheus server, or another that speaks its HTTP API.
pub struct Prometheus {
    connection: PrometheusConnection,
    /// The label matchers that pick this cluster on a server that holds several. Each begins with a
    /// comma.
    matchers: Vec<String>,
}

/// A pod's use of one resource over time.
#[derive(Debug, PartialEq)]
pub struct PodSeries {
    pub namespace: String,
    pub pod: String,
    pub resource: Resource,
    pub readings: Vec<(HistorySlot, f64)>,
}

/// A query for a value at regular times.
struct RangeQuery<'a> {
    promql: &'a str,
    slots: Range<HistorySlot>,
    /// The number of slots from one point to the next.
    stride: i64,
    max_reply_bytes: usize,
}

impl<'a> RangeQuery<'a> {
    /// A query with a point for every slot, and a small reply.
    fn new(promql: &'a str, slots: Range<HistorySlot>) -> Self {
        Self {
            promql,
            slots,
            stride: 1,
            max_reply_bytes: MAX_REPLY_BYTES,
        }
    }
}

impl Prometheus {
    /// Returns `None` if the options have no URL.
    pub fn new(options: &PrometheusOptions) -> Result<Option<Self>> {
        let Some(url) = &options.url else {
            return Ok(None);
        };
        Ok(Some(Self {
            connection: PrometheusConnection::new(url, options)?,
            matchers: options.matchers.clone(),
        }))
    }

    /// Fetches the workload's use, averaged over its pods, in the week whose last slot is `end`. The
    /// series is empty if Prometheus knows no such pods.
    pub async fn history(&self, workload: &Workload, end: HistorySlot) -> Result<Series> {
        let mut history = Series::default();
        let Some(pod_names) = pod_pattern(workload) else {
            return Ok(history);
        };
        let selector = format!(r#"namespace="{}",pod=~`{pod_names}`"#, workload.namespace);

        // A week of slots is far below Prometheus's limit of 11,000 points for a query.
        let week = week_ending_with(end);
        for resource in Resource::ALL {
            let promql = format!("avg({})", self.usage_query(resource, &selector));
            for series in self.query(RangeQuery::new(&promql, week.clone())).await? {
                for (slot, used) in series.readings {
                    history.record(resource, slot, used);
                }
            }
        }

        if history != Series::default() {
            self.ensure_one_cluster(&week).await?;
        }
        Ok(history)
    }

    /// Fetches the use of every pod in these namespaces.
    pub async fn usage_by_pod(
        &self,
        namespaces: &[&str],
        slots: &Range<HistorySlot>,
    ) -> Result<Vec<PodSeries>> {
        let selector = format!("namespace=~`{}`", namespaces.join("|"));

        let mut usage = Vec::new();
        for resource in Resource::ALL {
            let promql = self.usage_query(resource, &selector);
            let query = RangeQuery {
                max_reply_bytes: MAX_PER_POD_REPLY_BYTES,
                ..RangeQuery::new(&promql, slots.clone())
            };
            for series in self.query(query).await? {
                usage.push(PodSeries {
                    namespace: series.namespace,
                    pod: series.pod,
                    resource,
                    readings: series.readings,
                });
            }
        }
        Ok(usage)
    }

    /// Finds the first of these slots in which the server has any pod's use, to within an hour.
    pub async fn first_slot(&self, slots: &Range<HistorySlot>) -> Result<Option<HistorySlot>> {
        let any_pod = self.usage_query(Resource::Cpu, r#"namespace!="""#);
        let promql = format!("count({any_pod})");

        // Each query covers only a day, which the server of a large cluster can bear.
        let mut queries = Vec::new();
        for start in (slots.start.0..slots.end.0).step_by(SLOTS_PER_DAY) {
            let end = slots.end.min(HistorySlot(start + SLOTS_PER_DAY as i64));
            queries.push(RangeQuery {
                stride: SLOTS_PER_HOUR,
                ..RangeQuery::new(&promql, HistorySlot(start)..end)
            });
        }
        // Data may begin after the last hourly point, so the last hour is searched slot by slot.
        let last_hour = HistorySlot(slots.end.0 - SLOTS_PER_HOUR)..slots.end;
        queries.push(RangeQuery::new(&promql, last_hour));

        for query in queries {
            let counts = self.query(query).await?;
            if let Some((slot, _)) = counts.iter().find_map(|series| series.readings.first()) {
                return Ok(Some(*slot));
            }
        }
        Ok(None)
    }

    /// Refuses a server that holds several clusters, unless a label says which one is ours. Their
    /// pods have the same names, and would be averaged together.
    async fn ensure_one_cluster(&self, slots: &Range<HistorySlot>) -> Result<()> {
        if !self.matchers.is_empty() {
            return Ok(());
        }

        let parameters = [
            ("match[]", "container_memory_working_set_bytes".into()),
            ("start", to_seconds(slots.start.0)),
            ("end", to_seconds(slots.end.0)),
        ];
        let reply = self
            .connection
            .get("/api/v1/label/cluster/values", &parameters, MAX_REPLY_BYTES)
            .await?;

        let fix = "name this cluster with --prometheus-label, or the chart's prometheus.labels";
        let Some(clusters) = reply.label_values() else {
            let status = reply.status;
            bail!("Prometheus does not list the values of `cluster` ({status}); {fix}");
        };
        ensure!(
            clusters.len() <= 1,
            "Prometheus holds several clusters ({}); {fix}",
            abbreviate_list(&clusters, MAX_LISTED_CLUSTERS)
        );
        Ok(())
    }

    /// The PromQL for the use of each pod that these label matchers select.
    fn usage_query(&self, resource: Resource, selector: &str) -> String {
        let cluster = self.matchers.concat();
        let containers = format!(r#"{{{selector},container!="",container!="POD"{cluster}}}"#);
        let used = match resource {
            Resource::Cpu => {
                format!("1000 * rate(container_cpu_usage_seconds_total{containers}[5m])")
            }
            Resource::Memory => {
                format!("max_over_time(container_memory_working_set_bytes{containers}[5m])")
            }
        };

        // The `max` counts a container only once if it is scraped twice.
        format!("sum by (namespace, pod) (max by (namespace, pod, container) ({used}))")
    }

    async fn query(&self, query: RangeQuery<'_>) -> Result<Vec<RangeSeries>> {
        // A point describes the five minutes before it, so each slot is asked for at its end.
        let parameters = [
            ("query", query.promql.into()),
            ("timeout", self.connection.timeout.as_secs_f64().to_string()),
            ("start", to_seconds(query.slots.start.0 + 1)),
            ("end", to_seconds(query.slots.end.0)),
            ("step", to_seconds(query.stride)),
        ];
        let reply = self
            .connection
            .get("/api/v1/query_range", &parameters, query.max_reply_bytes)
            .await?;
        reply.series_within(&query.slots)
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
