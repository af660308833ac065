//! Workloads' histories from Prometheus.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::Command,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use plimsoll_cluster::prometheus::{Options, Prometheus};
use plimsoll_core::{
    decide::{History, HistorySlot},
    model::Resource,
};
use plimsoll_tests::{PrometheusServer, backfill, backfill_cluster};
use serde_json::json;

fn options(url: &str) -> Result<Options> {
    Ok(Options {
        url: Some(url.parse()?),
        token_file: None,
        ca_file: None,
        timeout: Duration::from_secs(30),
        matchers: Vec::new(),
        headers_file: None,
    })
}

/// The week's peak of CPU and of memory, if there is a day of history.
async fn peaks(options: &Options, workload: &str, end: HistorySlot) -> Result<[Option<u64>; 2]> {
    let (mut history, workload) = (
        History::default(),
        workload.parse().map_err(anyhow::Error::msg)?,
    );
    *history.series_mut(&workload) = Prometheus::new(options)?
        .context("no URL")?
        .history(&workload, end)
        .await?;
    Ok(Resource::ALL.map(|each| {
        history
            .week(&workload, each, end)?
            .into_iter()
            .map(|used| used as u64)
            .max()
    }))
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn a_week_comes_over_tls_and_less_than_a_day_is_no_history() -> Result<()> {
    let (folder, now) = (tempfile::tempdir()?, UNIX_EPOCH.elapsed()?.as_secs() as i64);
    let (path, end) = (
        |name: &str| folder.path().join(name),
        HistorySlot(now / HistorySlot::SECONDS - 1),
    );
    let pods = [
        ("web-5d9c7b-x2k4m", 192, 0.2, 100),
        ("web-5d9c7b-q7w8z", 192, 0.4, 300),
        ("web-api-5d9c7b-b2c4d", 30, 3.0, 9000),
        ("db-0", 20, 1.0, 500),
    ];
    backfill(folder.path(), now, &pods)?;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    fs::write(path("cert.pem"), issued.cert.pem())?;
    fs::write(path("key.pem"), issued.signing_key.serialize_pem())?;
    let web =
        json!({"tls_server_config": {"cert_file": path("cert.pem"), "key_file": path("key.pem")}});
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let _server = PrometheusServer::start(
        Command::new("prometheus"),
        &address,
        folder.path(),
        &json!({}),
        &web,
    )?;

    let untrusting = options(&format!("https://{address}"))?;
    let trusting = Options {
        ca_file: Some(path("cert.pem")),
        ..untrusting.clone()
    };
    for (workload, expected) in [
        ("default/Deployment/web", [Some(300), Some(200 << 20)]),
        ("default/Deployment/web-api", [Some(3000), Some(9000 << 20)]),
        ("default/Deployment/web.api", [None; 2]),
        ("default/StatefulSet/db", [None; 2]),
        ("other/Deployment/web", [None; 2]),
    ] {
        assert_eq!(
            peaks(&trusting, workload, end).await?,
            expected,
            "{workload}"
        );
    }
    let refused = peaks(&untrusting, "default/Deployment/web", end)
        .await
        .err()
        .context("it was trusted")?;
    ensure!(
        format!("{refused:#}").contains("certificate"),
        "{refused:#}"
    );
    Ok(())
}

/// Serves the data in `folder` over plain HTTP.
fn serve(folder: &Path) -> Result<(PrometheusServer, Options)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let prometheus = Command::new("prometheus");
    let server = PrometheusServer::start(prometheus, &address, folder, &json!({}), &json!({}))?;
    Ok((server, options(&format!("http://{address}"))?))
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn pods_with_shortened_names_and_those_of_indexed_jobs_are_found() -> Result<()> {
    let name = |letter: &str, length| letter.repeat(length);
    // Each row has a workload, and the name that Kubernetes gives its pod.
    let cases = [
        (
            format!("Deployment/{}", name("a", 47)),
            format!("{}-5d9c7b8f64x2k4m", name("a", 47)),
        ),
        (
            format!("Deployment/{}", name("e", 54)),
            format!("{}-5d9x2k4m", name("e", 54)),
        ),
        (
            format!("Deployment/{}", name("i", 63)),
            format!("{}x2k4m", name("i", 58)),
        ),
        (
            format!("DaemonSet/{}", name("o", 60)),
            format!("{}x2k4m", name("o", 58)),
        ),
        ("Job/train".into(), "train-12-x2k4m".into()),
        (
            format!("Job/{}", name("u", 60)),
            format!("{}-12-x2k4m", name("u", 54)),
        ),
        ("CronJob/report".into(), "report-29970720-3-x2k4m".into()),
        (
            format!("CronJob/{}", name("y", 52)),
            format!("{}-29970x2k4m", name("y", 52)),
        ),
    ];
    let folder = tempfile::tempdir()?;
    let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
    let pods = cases
        .iter()
        .zip(1..)
        .map(|((_, pod), mib)| (pod.as_str(), 30, 1.0, mib));
    backfill(folder.path(), now, &pods.collect::<Vec<_>>())?;
    let (_server, options) = serve(folder.path())?;

    let end = HistorySlot(now / HistorySlot::SECONDS - 1);
    for ((workload, _), mib) in cases.iter().zip(1..) {
        let [_, memory] = peaks(&options, &format!("default/{workload}"), end).await?;
        assert_eq!(memory, Some(mib << 20), "{workload}");
    }
    assert_eq!(peaks(&options, "default/Job/report", end).await?, [None; 2]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn a_server_with_several_clusters_is_refused_while_no_label_names_ours() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
    let end = HistorySlot(now / HistorySlot::SECONDS - 1);

    backfill_cluster(folder.path(), now, "staging", &[("db-0", 30, 0.1, 100)])?;
    let (server, options) = serve(folder.path())?;
    assert_eq!(
        peaks(&options, "default/StatefulSet/db", end).await?[1],
        Some(100 << 20)
    );
    drop(server);

    backfill_cluster(folder.path(), now, "prod", &[("cache-0", 30, 4.0, 9000)])?;
    let (_server, options) = serve(folder.path())?;
    let refused = peaks(&options, "default/StatefulSet/db", end).await.err();
    let refused = refused
        .context("another cluster's history was taken")?
        .to_string();
    ensure!(
        refused.contains("prod, staging") && refused.contains("--prometheus-label"),
        "{refused}"
    );
    Ok(())
}

#[tokio::test]
async fn the_token_is_sent_and_a_bad_reply_is_an_error() -> Result<()> {
    let token = tempfile::NamedTempFile::new()?;
    fs::write(&token, "secret\n")?;
    let partial =
        json!({"status": "success", "warnings": ["a store is away"], "data": {"result": []}});
    for (reply, expected) in [
        (
            Some(("200 OK", partial.to_string())),
            "partial: a store is away",
        ),
        (
            Some((
                "400 Bad Request",
                json!({"error": "exceeded maximum resolution"}).to_string(),
            )),
            "refuses the query: exceeded",
        ),
        (
            Some(("401 Unauthorized", "no".into())),
            "401 Unauthorized with \"no\"; check its URL and token",
        ),
        (
            Some(("200 OK", " ".repeat(2 << 20))),
            "length limit exceeded",
        ),
        (None, "does not answer within"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/base", listener.local_addr()?);
        let timeout = Duration::from_millis(if reply.is_some() { 30_000 } else { 1000 });
        let server = thread::spawn(move || {
            let mut stream = listener.accept()?.0;
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            if let Some((status, body)) = reply {
                // The client hangs up on a reply that is too long.
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
            anyhow::Ok((head, stream))
        });
        let options = Options {
            token_file: Some(token.path().into()),
            timeout,
            ..options(&url)?
        };
        let error = peaks(&options, "a/Job/b", HistorySlot(6_000_000))
            .await
            .err()
            .context("it passed")?;
        ensure!(format!("{error:#}").contains(expected), "{error:#}");
        let (head, _stream) = server.join().ok().context("the server failed")??;
        ensure!(
            head[0].starts_with("GET /base/api/v1/query_range?")
                && head.contains(&"authorization: Bearer secret".into()),
            "{head:?}"
        );
    }
    Ok(())
}
