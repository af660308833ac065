//! Tests of the queries to Prometheus, and of the parsing of its replies.

use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::json;

use super::{options::parse_matcher, reply::PrometheusReply, *};
use crate::mock_api::{MockReply, MockRequest, MockServer};

/// The last slot of the week that the tests ask for. It ends at second 3,000,000.
const LAST_SLOT: HistorySlot = HistorySlot(9999);
const FIRST_SLOT: HistorySlot = HistorySlot(7984);

/// A reply whose first and last points lie just outside that week, and two of which are invalid.
const REPLY: &str = r#"{"data": {"result": [{"values": [
    [2395200, "1"], [2395500, "2.5"], [2999400, "NaN"], [2999700, "-1"],
    [3000000, "3"], [3000300, "4"]
]}]}}"#;

fn readings_of_the_week(body: &[u8]) -> Result<Vec<(HistorySlot, f64)>> {
    let reply = PrometheusReply {
        status: StatusCode::OK,
        retry_after: None,
        body: Bytes::copy_from_slice(body),
    };
    let all_series = reply.series_within(&week_ending_with(LAST_SLOT))?;
    let readings = all_series.into_iter().flat_map(|series| series.readings);
    Ok(readings.collect())
}

fn default_options() -> PrometheusOptions {
    PrometheusOptions {
        url: None,
        token_file: None,
        ca_file: None,
        timeout: Duration::from_secs(30),
        matchers: Vec::new(),
        headers_file: None,
    }
}

fn prometheus_at(server: &MockServer, options: &PrometheusOptions) -> Prometheus {
    Prometheus {
        connection: PrometheusConnection::new(server.client.clone(), String::new(), options),
        address: "test".into(),
        matchers: options.matchers.concat(),
    }
}

/// Reads three days in pieces, from a server that gives each request's `answer`, or else no series.
async fn read_three_days(
    mut answer: impl FnMut(&MockRequest) -> Option<MockReply> + Send + 'static,
) -> (Result<()>, Vec<MockRequest>) {
    let server = MockServer::new(move |request| {
        answer(request).unwrap_or_else(|| MockReply::ok(json!({"data": {"result": []}})))
    });
    let query = BulkQuery {
        promql: &|_, matchers| format!("up{{{matchers}}}"),
        sampling: Sampling::EachSlot,
        slots: HistorySlot(0)..HistorySlot(3 * 288),
        series: 1,
        is_by_pod: true,
    };

    let prometheus = prometheus_at(&server, &default_options());
    let outcome = prometheus.query_in_pieces(&query, |_, _| Ok(())).await;
    (outcome, server.take_requests())
}

/// The slots that a request asks for.
fn slots_of(request: &MockRequest) -> Range<i64> {
    let slot = |name: &str| {
        let value = request
            .query
            .iter()
            .find_map(|pair| pair.strip_prefix(name));
        value.unwrap().parse::<i64>().unwrap() / HistorySlot::SECONDS
    };
    slot("start=") - 1..slot("end=")
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_asked_again() {
    let mut statuses = vec![429, 503, 502];

    let (outcome, requests) =
        read_three_days(move |_| Some(MockReply::status(statuses.pop()?, "busy"))).await;

    outcome.unwrap();
    assert_eq!(requests.len(), 3 + 3);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_is_too_large_is_narrowed_by_time_and_then_by_pod() {
    let is_small = |request: &MockRequest| {
        slots_of(request).count() <= 12 && request.query[0].contains("pod=~")
    };
    let too_large =
        || MockReply::ok(json!({"error": "query processing would load too many samples"}));

    let (outcome, requests) =
        read_three_days(move |request| (!is_small(request)).then(too_large)).await;

    // Both halves of the pods are read in every slot, and the size is found only once.
    outcome.unwrap();
    let (answered, refused): (Vec<_>, Vec<_>) =
        requests.iter().partition(|request| is_small(request));
    assert_eq!(answered.into_iter().flat_map(slots_of).count(), 2 * 3 * 288);
    assert_eq!(refused.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_failure_names_the_server_and_the_days_that_could_be_read() {
    let partial =
        || MockReply::ok(json!({"data": {"result": []}, "warnings": ["a store is down"]}));

    let (outcome, _) =
        read_three_days(move |request| (slots_of(request).start < 288).then(partial)).await;

    assert_eq!(
        outcome.unwrap_err().to_string(),
        "Prometheus at test gives a partial reply: a store is down; the later part could be read, \
         so try --days 2"
    );
}

#[tokio::test]
async fn the_likeliest_services_come_first_and_exporters_are_left_out() {
    let service = |namespace: &str, name: &str, port: i32| json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"ports": [{"port": port}]}});
    let services = [
        service("tenant", "prometheus", 9090),
        service("monitoring", "prometheus-node-exporter", 9100),
        service("monitoring", "prometheus-server", 80),
        service("monitoring", "vmselect-main", 8481),
    ];
    let server = MockServer::new(move |_| MockReply::list(&services));

    let candidates = PrometheusService::candidates(&server.client).await;

    let paths: Vec<_> = candidates
        .iter()
        .map(PrometheusService::proxy_path)
        .collect();
    let expected = [
        "/api/v1/namespaces/monitoring/services/vmselect-main:8481/proxy/select/0/prometheus",
        "/api/v1/namespaces/monitoring/services/prometheus-server:80/proxy",
        "/api/v1/namespaces/tenant/services/prometheus:9090/proxy",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn only_valid_readings_within_the_week_count() {
    let readings = readings_of_the_week(REPLY.as_bytes()).unwrap();

    assert_eq!(readings, [(FIRST_SLOT, 2.5), (LAST_SLOT, 3.0)]);
}

#[tokio::test]
async fn a_shared_server_is_sent_the_clusters_label_and_the_tenants_header() {
    let headers_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&headers_file, "\u{feff}X-Scope-OrgID: shop\r\n\r\n").unwrap();
    let server = MockServer::new(|_| MockReply::ok(REPLY.parse().unwrap()));
    let options = PrometheusOptions {
        headers_file: Some(headers_file.path().into()),
        matchers: vec![parse_matcher(r#"cluster=a"} or {b"#).unwrap()],
        ..default_options()
    };
    let prometheus = prometheus_at(&server, &options);
    let workload = "team/Job/a".parse().unwrap();

    prometheus.history(&workload, LAST_SLOT).await.unwrap();

    let request = &server.take_requests()[0];
    let promql = &request.query[0];
    assert!(promql.contains(r#",cluster="a\"} or {b","#), "{promql}");
    assert_eq!(request.headers["x-scope-orgid"], "shop");
}

#[test]
fn a_label_needs_a_valid_name() {
    assert!(parse_matcher("a-b=c").is_err());
    assert!(parse_matcher("=c").is_err());
}

#[test]
fn a_reply_survives_fuzzing() {
    plimsoll_testing::fuzz::run(REPLY.as_bytes(), |bytes| {
        let mut series = Series::default();
        for (slot, used) in readings_of_the_week(bytes).unwrap_or_default() {
            series.record(Resource::Cpu, slot, used);
        }
        series != Series::default()
    });
}
