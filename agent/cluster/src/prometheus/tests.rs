//! Tests of the queries to Prometheus, and of the parsing of its replies.

use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;

use super::{options::parse_matcher, reply::PrometheusReply, *};
use crate::mock_api::{MockReply, MockServer};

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
        body: Bytes::copy_from_slice(body),
    };
    let all_series = reply.series_within(&week_ending_with(LAST_SLOT))?;
    let readings = all_series.into_iter().flat_map(|series| series.readings);
    Ok(readings.collect())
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
    let prometheus = Prometheus {
        connection: PrometheusConnection {
            client: server.client.clone(),
            token_file: None,
            headers_file: Some(headers_file.path().into()),
            timeout: Duration::from_secs(30),
        },
        matchers: vec![parse_matcher(r#"cluster=a"} or {b"#).unwrap()],
    };
    let workload = "team/Job/a".parse().unwrap();

    prometheus.history(&workload, LAST_SLOT).await.unwrap();

    let request = &server.take_requests()[0];
    let promql = &request.query[0];
    assert!(promql.contains(r#",cluster="a\"} or {b"}["#), "{promql}");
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
