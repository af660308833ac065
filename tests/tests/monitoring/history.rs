//! Tests of the client that fetches a workload's usage history from Prometheus.
//!
//! Most of them load made-up cAdvisor samples into a real server, and then compare the peaks of the
//! history that the client returns.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_cluster::prometheus::{Prometheus, PrometheusOptions};
use plimsoll_core::{
    decide::{History, HistorySlot},
    model::Resource,
};
use plimsoll_rig::free_loopback_address;
use plimsoll_tests::{
    MIB, PodHistory, PrometheusServer, backfill, backfill_cluster, import_samples,
};
use serde_json::json;
use tempfile::NamedTempFile;

/// A workload's highest usage in the last week, as the mean over its pods. A
/// workload with less than a day of history has none.
#[derive(Debug, PartialEq, Eq)]
struct Peaks {
    millicores: Option<u64>,
    memory_bytes: Option<u64>,
}

impl Peaks {
    const NO_HISTORY: Self = Self {
        millicores: None,
        memory_bytes: None,
    };

    fn new(millicores: u64, memory_bytes: u64) -> Self {
        Self {
            millicores: Some(millicores),
            memory_bytes: Some(memory_bytes),
        }
    }
}

/// Fetches the history of `workload`, given as `NAMESPACE/KIND/NAME`, up to the slot `end`.
async fn fetch_peaks(
    options: &PrometheusOptions,
    workload: &str,
    end: HistorySlot,
) -> Result<Peaks> {
    let workload = workload.parse().map_err(anyhow::Error::msg)?;
    let client = Prometheus::new(options)?.context("no URL")?;

    let mut history = History::default();
    *history.series_mut(&workload) = client.history(&workload, end).await?;

    let peak = |resource| {
        let week = history.week(&workload, resource, end)?;
        week.into_iter().map(|usage| usage as u64).max()
    };
    Ok(Peaks {
        millicores: peak(Resource::Cpu),
        memory_bytes: peak(Resource::Memory),
    })
}

/// Returns the options for a server at `url` that needs no credentials.
fn client_options(url: &str) -> Result<PrometheusOptions> {
    Ok(PrometheusOptions {
        url: Some(url.parse()?),
        token_file: None,
        ca_file: None,
        timeout: Duration::from_secs(30),
        matchers: Vec::new(),
        headers_file: None,
    })
}

fn unix_now() -> Result<i64> {
    Ok(UNIX_EPOCH.elapsed()?.as_secs() as i64)
}

fn last_complete_slot(unix_seconds: i64) -> HistorySlot {
    HistorySlot(unix_seconds / HistorySlot::SECONDS - 1)
}

/// Serves the data in `folder` over plain HTTP. Returns the server and the options that reach it.
fn serve_http(folder: &Path) -> Result<(PrometheusServer, PrometheusOptions)> {
    let address = free_loopback_address()?.to_string();
    let command = Command::new("prometheus");
    let server = PrometheusServer::start(command, &address, folder, &json!({}), &json!({}))?;

    Ok((server, client_options(&format!("http://{address}"))?))
}

/// Serves the data in `folder` over HTTPS. The options trust the server's self-signed certificate.
fn serve_https(folder: &Path) -> Result<(PrometheusServer, PrometheusOptions)> {
    let cert_file = folder.join("cert.pem");
    let key_file = folder.join("key.pem");
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    fs::write(&cert_file, identity.cert.pem())?;
    fs::write(&key_file, identity.signing_key.serialize_pem())?;

    let address = free_loopback_address()?.to_string();
    let command = Command::new("prometheus");
    let web_config = json!({"tls_server_config": {"cert_file": cert_file, "key_file": key_file}});
    let server = PrometheusServer::start(command, &address, folder, &json!({}), &web_config)?;

    let options = PrometheusOptions {
        ca_file: Some(cert_file),
        ..client_options(&format!("https://{address}"))?
    };
    Ok((server, options))
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn a_week_comes_over_tls_and_less_than_a_day_is_no_history() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let now = unix_now()?;
    let end = last_complete_slot(now);
    let pods = [
        PodHistory {
            name: "web-5d9c7b-x2k4m",
            age_hours: 192,
            cores: 0.2,
            memory_mib: 100,
        },
        PodHistory {
            name: "web-5d9c7b-q7w8z",
            age_hours: 192,
            cores: 0.4,
            memory_mib: 300,
        },
        PodHistory {
            name: "web-api-5d9c7b-b2c4d",
            age_hours: 30,
            cores: 3.0,
            memory_mib: 9000,
        },
        PodHistory {
            name: "db-0",
            age_hours: 20,
            cores: 1.0,
            memory_mib: 500,
        },
    ];
    backfill(folder.path(), now, &pods)?;
    let (_server, trusting) = serve_https(folder.path())?;

    let cases = [
        // This is the mean of the two pods, and leaves out `web-api`, whose name only starts alike.
        ("default/Deployment/web", Peaks::new(300, 200 * MIB)),
        ("default/Deployment/web-api", Peaks::new(3000, 9000 * MIB)),
        // The dot must not act as a wildcard in the query's regular expression.
        ("default/Deployment/web.api", Peaks::NO_HISTORY),
        // The only pod of `db` is less than a day old.
        ("default/StatefulSet/db", Peaks::NO_HISTORY),
        ("other/Deployment/web", Peaks::NO_HISTORY),
    ];
    for (workload, expected) in cases {
        assert_eq!(
            fetch_peaks(&trusting, workload, end).await?,
            expected,
            "{workload}"
        );
    }

    let untrusting = PrometheusOptions {
        ca_file: None,
        ..trusting
    };
    let outcome = fetch_peaks(&untrusting, "default/Deployment/web", end).await;
    let error = format!(
        "{:#}",
        outcome.err().context("the certificate was trusted")?
    );
    ensure!(error.contains("certificate"), "{error}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn pods_with_shortened_names_and_those_of_indexed_jobs_are_found() -> Result<()> {
    // Each case has a workload, and the name that Kubernetes gives its pod. A generated name is cut
    // to 58 characters before its random suffix, `x2k4m`, is added.
    let long = |letter: &str, length| letter.repeat(length);
    let cases = [
        (
            format!("Deployment/{}", long("a", 47)),
            format!("{}-5d9c7b8f64x2k4m", long("a", 47)),
        ),
        (
            format!("Deployment/{}", long("e", 54)),
            format!("{}-5d9x2k4m", long("e", 54)),
        ),
        (
            format!("Deployment/{}", long("i", 63)),
            format!("{}x2k4m", long("i", 58)),
        ),
        (
            format!("DaemonSet/{}", long("o", 60)),
            format!("{}x2k4m", long("o", 58)),
        ),
        ("Job/train".into(), "train-12-x2k4m".into()),
        (
            format!("Job/{}", long("u", 60)),
            format!("{}-12-x2k4m", long("u", 54)),
        ),
        ("CronJob/report".into(), "report-29970720-3-x2k4m".into()),
        (
            format!("CronJob/{}", long("y", 52)),
            format!("{}-29970x2k4m", long("y", 52)),
        ),
    ];

    // Each pod uses a different amount of memory, which shows whose history was fetched.
    let mut pods = Vec::new();
    for ((_workload, name), memory_mib) in cases.iter().zip(1..) {
        pods.push(PodHistory {
            name,
            age_hours: 30,
            cores: 1.0,
            memory_mib,
        });
    }

    let folder = tempfile::tempdir()?;
    let now = unix_now()?;
    let end = last_complete_slot(now);
    backfill(folder.path(), now, &pods)?;
    let (_server, options) = serve_http(folder.path())?;

    for ((workload, _name), pod) in cases.iter().zip(&pods) {
        let peaks = fetch_peaks(&options, &format!("default/{workload}"), end).await?;
        assert_eq!(peaks.memory_bytes, Some(pod.memory_mib * MIB), "{workload}");
    }

    // A CronJob's pod does not belong to a Job of the CronJob's name.
    let peaks = fetch_peaks(&options, "default/Job/report", end).await?;
    assert_eq!(peaks, Peaks::NO_HISTORY);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn the_owner_that_kube_state_metrics_records_counts_before_a_pods_name() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let now = unix_now()?;
    let pod = |name, memory_mib| PodHistory {
        name,
        age_hours: 30,
        cores: 0.1,
        memory_mib,
    };
    backfill(
        folder.path(),
        now,
        &[
            pod("web-5d9c7b-x2k4m", 100),
            pod("web-7f6d8c-q7w8z", 900),
            pod("db-main-a", 50),
        ],
    )?;

    // The second pod is named as one of the Deployment `web` would be, and the third by no known rule.
    let mut owners = String::new();
    for (pod, kind, owner) in [
        ("web-7f6d8c-q7w8z", "Job", "web-7f6d8c"),
        ("db-main-a", "Cluster", "db"),
    ] {
        let labels =
            format!(r#"namespace="default",pod="{pod}",owner_kind="{kind}",owner_name="{owner}""#);
        for time in (now - 31 * 3600..now).step_by(120) {
            owners += &format!("kube_pod_owner{{{labels}}} 1 {time}\n");
        }
    }
    import_samples(folder.path(), &format!("{owners}# EOF\n"))?;
    let (_server, options) = serve_http(folder.path())?;

    for (workload, mib) in [("default/Deployment/web", 100), ("default/Cluster/db", 50)] {
        let peaks = fetch_peaks(&options, workload, last_complete_slot(now)).await?;
        assert_eq!(peaks.memory_bytes, Some(mib * MIB), "{workload}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn a_server_with_several_clusters_is_refused_while_no_label_names_ours() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let now = unix_now()?;
    let end = last_complete_slot(now);
    let workload = "default/StatefulSet/db";

    // While the server has one cluster, there is nothing to confuse.
    let db = PodHistory {
        name: "db-0",
        age_hours: 30,
        cores: 0.1,
        memory_mib: 100,
    };
    backfill_cluster(folder.path(), now, "staging", &[db])?;
    let (server, options) = serve_http(folder.path())?;
    let peaks = fetch_peaks(&options, workload, end).await?;
    assert_eq!(peaks.memory_bytes, Some(100 * MIB));
    drop(server);

    // A second cluster leaves the client unsure which is its own, even though only one has `db`.
    let cache = PodHistory {
        name: "cache-0",
        age_hours: 30,
        cores: 4.0,
        memory_mib: 9000,
    };
    backfill_cluster(folder.path(), now, "prod", &[cache])?;
    let (_server, options) = serve_http(folder.path())?;
    let outcome = fetch_peaks(&options, workload, end).await;

    let error = outcome
        .err()
        .context("another cluster's history was taken")?
        .to_string();
    ensure!(error.contains("prod, staging"), "{error}");
    ensure!(error.contains("--prometheus-label"), "{error}");
    Ok(())
}

/// What a fake server does with the one request that it accepts.
enum FakeReply {
    Http { status: &'static str, body: String },
    Silence,
}

/// Accepts one request, and returns the lines of its head. The connection is returned too, so that
/// it stays open while a client waits for a silent server.
fn serve_once(listener: &TcpListener, reply: FakeReply) -> Result<(Vec<String>, TcpStream)> {
    let (mut stream, _peer) = listener.accept()?;
    let head = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();

    if let FakeReply::Http { status, body } = reply {
        // The write can fail, since the client hangs up on a reply that is too long.
        let _ = write!(
            stream,
            "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
    }
    Ok((head, stream))
}

/// Checks that the client sends its token to the right path, and fails with `expected_error`.
async fn check_bad_reply(reply: FakeReply, expected_error: &str) -> Result<()> {
    let token_file = NamedTempFile::new()?;
    fs::write(&token_file, "secret\n")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let options = PrometheusOptions {
        token_file: Some(token_file.path().into()),
        timeout: match reply {
            FakeReply::Http { .. } => Duration::from_secs(30),
            FakeReply::Silence => Duration::from_secs(1),
        },
        ..client_options(&format!("http://{}/base", listener.local_addr()?))?
    };
    let server = thread::spawn(move || serve_once(&listener, reply));

    let outcome = fetch_peaks(&options, "a/Job/b", HistorySlot(6_000_000)).await;

    let error = format!("{:#}", outcome.err().context("the reply was accepted")?);
    ensure!(error.contains(expected_error), "{error}");

    let (head, _stream) = server
        .join()
        .map_err(|_| anyhow!("the server panicked"))??;
    ensure!(
        head[0].starts_with("GET /base/api/v1/query_range?"),
        "{head:?}"
    );
    ensure!(
        head.contains(&"authorization: Bearer secret".into()),
        "{head:?}"
    );
    Ok(())
}

#[tokio::test]
async fn the_token_is_sent_and_a_bad_reply_is_an_error() -> Result<()> {
    let http = |status, body: String| FakeReply::Http { status, body };

    let partial =
        json!({"status": "success", "warnings": ["a store is away"], "data": {"result": []}});
    check_bad_reply(
        http("200 OK", partial.to_string()),
        "partial reply: a store is away",
    )
    .await?;

    let refusal = json!({"error": "exceeded maximum resolution"}).to_string();
    check_bad_reply(
        http("400 Bad Request", refusal),
        "refuses the query: exceeded",
    )
    .await?;

    let advice = "401 Unauthorized with \"no\"; check its URL and token";
    check_bad_reply(http("401 Unauthorized", "no".into()), advice).await?;

    let oversized = " ".repeat(2 << 20);
    check_bad_reply(http("200 OK", oversized), "length limit exceeded").await?;

    check_bad_reply(FakeReply::Silence, "does not answer within").await
}
