//! Asks Prometheus what the pods of a workload have used.

use std::{
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode, Uri,
    header::{AUTHORIZATION, HeaderName, HeaderValue},
};
use kube::{Client, Config, client::Body};
use serde::Deserialize;

use super::{pod_pattern, proxy};
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK, Series},
    model::{Resource, Workload},
    text::{abbreviate_list, quote_excerpt},
};

/// A week of one series takes about 70 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_REPLY_BYTES_OF_PODS: usize = 128 << 20;

#[derive(Clone, clap::Args)]
#[group(id = "prometheus")]
pub struct Options {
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
    #[arg(long = "prometheus-timeout", value_name = "DURATION", default_value = "30s", value_parser = plimsoll_core::text::parse_duration)]
    pub timeout: Duration,

    /// A label that this cluster's series have, such as cluster=prod
    #[arg(long = "prometheus-label", value_name = "NAME=VALUE", requires = "url", value_parser = matcher)]
    pub matchers: Vec<String>,
    /// A file of `Name: value` lines to send, such as X-Scope-OrgID, which is read for each query
    #[arg(
        long = "prometheus-headers-file",
        value_name = "FILE",
        requires = "url"
    )]
    pub headers_file: Option<PathBuf>,
}

/// The value stays text in the query, whatever it holds.
fn matcher(text: &str) -> Result<String, &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (name, value) = text
        .split_once('=')
        .filter(|it| is_name(it.0))
        .ok_or("write it like cluster=prod")?;
    Ok(format!(",{name}={}", serde_json::Value::from(value)))
}

/// An error names the line and never repeats it, since it may hold a secret.
fn headers(path: &Path) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let text = read(path)?;
    let lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    let header = |(line, number): (&str, u32)| {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        });
        parsed.with_context(|| format!("{}:{number}: write it like Name: value", path.display()))
    };
    lines.map(header).collect()
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub struct Prometheus {
    client: Client,
    /// The label matchers that pick this cluster on a server that holds several.
    matchers: Vec<String>,
    headers_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    timeout: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    error: Option<String>,
    warnings: Vec<String>,
    is_partial: bool,
    data: Option<Matrix>,
}

#[derive(Deserialize)]
struct LabelValues {
    data: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Points>,
}

#[derive(Deserialize)]
struct Points {
    #[serde(default)]
    metric: HashMap<String, String>,
    /// Seconds since 1970, and a number as text.
    values: Vec<(f64, String)>,
}

/// One series. Its labels are empty where the query has summed over them.
#[derive(Debug, PartialEq)]
pub struct Found {
    pub namespace: String,
    pub pod: String,
    pub readings: Vec<(HistorySlot, f64)>,
}

impl Prometheus {
    /// Absent without a URL.
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let Some(url) = options.url.clone() else {
            return Ok(None);
        };
        let is_web = matches!(url.scheme_str(), Some("http" | "https"));
        ensure!(
            is_web,
            "--prometheus-url: write it like https://prometheus.monitoring:9090"
        );
        // The API server's client does all that is needed: a base path, and TLS with its own authority.
        let mut config = Config::new(url);
        config.proxy_url = proxy::from_environment(&config.cluster_url)?;
        config.root_cert_file.clone_from(&options.ca_file);
        let client = super::client(config).context("check --prometheus-ca-file")?;
        let (token_file, timeout) = (options.token_file.clone(), options.timeout);
        Ok(Some(Self {
            client,
            matchers: options.matchers.clone(),
            headers_file: options.headers_file.clone(),
            token_file,
            timeout,
        }))
    }

    /// The mean pod's week up to `end`. It is empty if Prometheus knows no such pods.
    pub async fn history(&self, workload: &Workload, end: HistorySlot) -> Result<Series> {
        let mut series = Series::default();
        let Some(pods) = pod_pattern(workload) else {
            return Ok(series);
        };
        let selector = format!(r#"namespace="{}",pod=~`{pods}`"#, workload.namespace);
        let week = HistorySlot(end.0 + 1 - SLOTS_PER_WEEK as i64)..HistorySlot(end.0 + 1);
        for resource in Resource::ALL {
            let query = format!("avg({})", self.by_pod(resource, &selector));
            let found = self.ask(&query, (&week, 1), MAX_REPLY_BYTES).await?;
            found
                .into_iter()
                .flat_map(|it| it.readings)
                .for_each(|(slot, used)| series.record(resource, slot, used));
        }

        if series != Series::default() {
            self.ensure_one_cluster(&week).await?;
        }
        Ok(series)
    }

    /// Refuses a server that holds several clusters, unless a label says which one is ours. Their
    /// pods have the same names, and would be averaged together.
    async fn ensure_one_cluster(&self, slots: &Range<HistorySlot>) -> Result<()> {
        if !self.matchers.is_empty() {
            return Ok(());
        }
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("match[]", "container_memory_working_set_bytes")
            .append_pair("start", &(slots.start.0 * HistorySlot::SECONDS).to_string())
            .append_pair("end", &(slots.end.0 * HistorySlot::SECONDS).to_string())
            .finish();
        let path = format!("/api/v1/label/cluster/values?{parameters}");
        let (status, body) = self.in_time(self.get(&path, MAX_REPLY_BYTES)).await?;

        let fix = "name this cluster with --prometheus-label, or the chart's prometheus.labels";
        let reply = serde_json::from_slice::<LabelValues>(&body);
        let clusters = match reply {
            Ok(reply) if status.is_success() => reply.data.unwrap_or_default(),
            _ => bail!("Prometheus does not list the values of `cluster` ({status}); {fix}"),
        };
        ensure!(
            clusters.len() <= 1,
            "Prometheus holds several clusters ({}); {fix}",
            abbreviate_list(&clusters, 5)
        );
        Ok(())
    }

    /// What each pod in these namespaces has used.
    pub async fn pods(
        &self,
        namespaces: &[&str],
        slots: &Range<HistorySlot>,
    ) -> Result<Vec<(Resource, Found)>> {
        let (selector, mut all) = (format!("namespace=~`{}`", namespaces.join("|")), Vec::new());
        for resource in Resource::ALL {
            let found = self
                .ask(
                    &self.by_pod(resource, &selector),
                    (slots, 1),
                    MAX_REPLY_BYTES_OF_PODS,
                )
                .await?;
            all.extend(found.into_iter().map(|it| (resource, it)));
        }
        Ok(all)
    }

    /// From when on it has any pod's use, to the hour. It looks a day at a time, which a large
    /// cluster's server can bear.
    pub async fn first_slot(&self, slots: &Range<HistorySlot>) -> Result<Option<HistorySlot>> {
        const HOUR: i64 = 12;
        let query = format!("count({})", self.by_pod(Resource::Cpu, r#"namespace!="""#));
        let day = |start| {
            (
                HistorySlot(start)..slots.end.min(HistorySlot(start + SLOTS_PER_DAY as i64)),
                HOUR,
            )
        };
        let last_hour = (HistorySlot(slots.end.0 - HOUR)..slots.end, 1);
        for (part, stride) in (slots.start.0..slots.end.0)
            .step_by(SLOTS_PER_DAY)
            .map(day)
            .chain([last_hour])
        {
            let found = self.ask(&query, (&part, stride), MAX_REPLY_BYTES).await?;
            if let Some((slot, _)) = found.iter().find_map(|it| it.readings.first()) {
                return Ok(Some(*slot));
            }
        }
        Ok(None)
    }

    fn by_pod(&self, resource: Resource, selector: &str) -> String {
        let selector = format!(
            r#"{{{selector},container!="",container!="POD"{}}}"#,
            self.matchers.concat()
        );
        let used = match resource {
            Resource::Cpu => {
                format!("1000 * rate(container_cpu_usage_seconds_total{selector}[5m])")
            }
            Resource::Memory => {
                format!("max_over_time(container_memory_working_set_bytes{selector}[5m])")
            }
        };
        // The `max` counts a container once that is scraped twice.
        format!("sum by (namespace, pod) (max by (namespace, pod, container) ({used}))")
    }

    async fn ask(
        &self,
        query: &str,
        slots: (&Range<HistorySlot>, i64),
        most_bytes: usize,
    ) -> Result<Vec<Found>> {
        self.in_time(self.query(query, slots, most_bytes)).await
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let reply = tokio::time::timeout(self.timeout, request).await;
        reply
            .ok()
            .context("Prometheus does not answer within --prometheus-timeout")?
    }

    /// A week of slots is far below Prometheus's limit of 11,000 points a query.
    async fn query(
        &self,
        query: &str,
        (slots, stride): (&Range<HistorySlot>, i64),
        most_bytes: usize,
    ) -> Result<Vec<Found>> {
        let numbers = [
            ("start", slots.start.0 + 1),
            ("end", slots.end.0),
            ("step", stride),
        ];
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .append_pair("timeout", &self.timeout.as_secs_f64().to_string())
            .extend_pairs(
                numbers.map(|(name, number)| (name, (number * HistorySlot::SECONDS).to_string())),
            )
            .finish();
        let path = format!("/api/v1/query_range?{parameters}");
        let (status, body) = self.get(&path, most_bytes).await?;
        points(status, &body, slots)
    }

    async fn get(&self, path: &str, most_bytes: usize) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::get(path);
        if let Some(path) = &self.token_file {
            request = request.header(AUTHORIZATION, format!("Bearer {}", read(path)?.trim()));
        }
        for (name, value) in self
            .headers_file
            .as_deref()
            .map_or(Ok(Vec::new()), headers)?
        {
            request = request.header(name, value);
        }
        let request = request.body(Body::empty())?;
        let (head, body) = self
            .client
            .send(request)
            .await
            .context("cannot reach Prometheus")?
            .into_parts();
        let body = Limited::new(body, most_bytes).collect().await;
        let body = body
            .map_err(|error| anyhow!("cannot read Prometheus's reply: {error}"))?
            .to_bytes();
        Ok((head.status, body))
    }
}

/// The readings in a reply that lie in these slots.
fn points(status: StatusCode, body: &[u8], slots: &Range<HistorySlot>) -> Result<Vec<Found>> {
    let ranges = match serde_json::from_slice::<Reply>(body).unwrap_or_default() {
        Reply {
            error: Some(error), ..
        } => bail!("Prometheus refuses the query: {error}"),
        // What is missing from it would read as less use.
        Reply {
            warnings,
            is_partial,
            ..
        } if is_partial || !warnings.is_empty() => {
            bail!("Prometheus's reply is partial: {}", warnings.join("; "))
        }
        Reply {
            data: Some(matrix), ..
        } => matrix.result,
        _ => {
            let body = quote_excerpt(&String::from_utf8_lossy(body));
            bail!("Prometheus answers {status} with {body}; check its URL and token")
        }
    };
    let point = |(seconds, value): (f64, String)| {
        // A point describes the five minutes before it.
        let slot = seconds as i64 / HistorySlot::SECONDS - 1;
        let used = value
            .parse()
            .ok()
            .filter(|used: &f64| used.is_finite() && *used >= 0.0)?;
        slots
            .contains(&HistorySlot(slot))
            .then_some((HistorySlot(slot), used))
    };
    let found = |Points { mut metric, values }| {
        let [namespace, pod] =
            ["namespace", "pod"].map(|key| metric.remove(key).unwrap_or_default());
        Found {
            namespace,
            pod,
            readings: values.into_iter().filter_map(point).collect(),
        }
    };
    Ok(ranges.into_iter().map(found).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(
        status: StatusCode,
        body: &[u8],
        end: HistorySlot,
    ) -> Result<Vec<(HistorySlot, f64)>> {
        let found = super::points(
            status,
            body,
            &(HistorySlot(end.0 + 1 - SLOTS_PER_WEEK as i64)..HistorySlot(end.0 + 1)),
        )?;
        Ok(found.into_iter().flat_map(|it| it.readings).collect())
    }

    const END: HistorySlot = HistorySlot(9999);
    const REPLY: &str = r#"{"data": {"result": [{"values":
        [[2395200, "1"], [2395500, "2.5"], [2999400, "NaN"], [2999700, "-1"], [3000000, "3"], [3000300, "4"]]}]}}"#;

    #[test]
    fn only_readings_within_the_week_count() {
        let found = points(StatusCode::OK, REPLY.as_bytes(), END).unwrap();
        assert_eq!(found, [(HistorySlot(7984), 2.5), (END, 3.0)]);
    }

    #[tokio::test]
    async fn a_shared_server_is_told_the_cluster_and_the_tenant() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}X-Scope-OrgID: shop\r\n\r\n").unwrap();
        let (sent, requests) = std::sync::mpsc::channel();
        let server = tower::service_fn(move |request: Request<Body>| {
            sent.send(request.into_parts().0).unwrap();
            std::future::ready(hyper::Response::builder().body(Body::from(Vec::from(REPLY))))
        });
        let matchers = vec![matcher(r#"cluster=a"} or {b"#).unwrap()];
        let prometheus = Prometheus {
            client: Client::new(server, "default"),
            matchers,
            headers_file: Some(file.path().into()),
            token_file: None,
            timeout: Duration::from_secs(30),
        };
        prometheus
            .history(&"team/Job/a".parse().unwrap(), END)
            .await
            .unwrap();
        let request = requests.recv().unwrap();
        let query = form_urlencoded::parse(request.uri.query().unwrap().as_bytes())
            .next()
            .unwrap();
        assert!(query.1.contains(r#",cluster="a\"} or {b"}["#), "{query:?}");
        assert_eq!(request.headers["x-scope-orgid"], "shop");
        assert!(matcher("a-b=c").is_err() && matcher("=c").is_err());
    }

    #[test]
    fn a_reply_survives_fuzzing() {
        plimsoll_testing::fuzz::run(REPLY.as_bytes(), |bytes| {
            let mut series = Series::default();
            for (slot, used) in points(StatusCode::OK, bytes, END).unwrap_or_default() {
                series.record(Resource::Cpu, slot, used);
            }
            series != Series::default()
        });
    }
}
