//! Pods that wait: the Events, `why`, `doctor`, and the eviction of one that starves.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

const BATCH_CPU: &str = "kubernetes.io/batch-cpu";

#[test]
#[ignore = "needs the lab"]
fn a_slow_pod_is_told_and_one_that_starves_is_evicted_but_not_one_that_sleeps() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {}}))?;
    cluster.until_node("batch resources", |node| {
        node.batch.is_some_and(|it| it.cpu > Some(800))
    })?;
    let batch = |pod: Workload| pod.request(BATCH_CPU, "300").owned_by("Deployment");
    let spiky = Workload::new(
        "spiky",
        "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 4; done",
    );
    cluster.start(&[
        batch(Workload::spinning("hungry", 1)),
        batch(Workload::idle("sleepy")),
        Workload::spinning("capped", 1).limit("cpu", "100m"),
        spiky.limit("cpu", "200m"),
    ])?;
    // Under this quota no container would start in the emulated guest.
    cluster.colocate(&json!({
        "cpu": {"thresholdPercent": 1, "floor": "50m"},
        "batch": {"starvation": {"belowPercent": 50, "after": "1m", "evict": true}},
        "slowPods": {"after": "1m"},
    }))?;
    let name = |app| {
        anyhow::Ok(
            cluster.pod(app)?["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        )
    };
    let (hungry, sleepy) = (name("hungry")?, name("sleepy")?);

    let why = |pod: &str| {
        anyhow::Ok(
            cluster
                .plimsoll(&["why", pod, "--for=4s", "-o=json"])?
                .parse::<Value>()?,
        )
    };
    let (capped, starved) = (why("capped")?, why(&format!("default/{hungry}"))?);
    eprintln!("{capped}\n{starved}");
    ensure!(
        capped["ownLimitShare"].as_f64() > Some(0.6)
            && starved["bestEffortQuotaShare"].as_f64() > Some(0.6)
    );

    let is_told = |part: &str| {
        Ok(cluster
            .events("Degraded")?
            .iter()
            .any(|it| it.contains(part)))
    };
    cluster.until("word of a slow pod", || is_told("shows for whom"))?;
    cluster.until("word of the starving one", || {
        is_told(&format!("{hungry} starves"))
    })?;
    cluster.until("its eviction", || Ok(name("hungry")? != hungry))?;
    ensure!(name("sleepy")? == sleepy && !is_told("sleepy")?);
    ensure!(
        cluster.metric(
            "plimsoll_evictions_total",
            &[("reason", "starvation"), ("outcome", "evicted")]
        )? == 1.0
    );

    for arguments in [
        &["why", &hungry][..],
        &["why", &hungry, "--node", NODE],
        &["explain", &hungry],
    ] {
        let text = cluster.plimsoll(arguments)?;
        ensure!(
            text.contains("was evicted from") && text.contains("starvation"),
            "{text}"
        );
    }
    eprintln!("{}", cluster.plimsoll(&["explain", NODE, "--since=10m"])?);
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(
        findings.contains("default/Pod/spiky") && !findings.contains("Pod/capped"),
        "{findings}"
    );
    Ok(())
}
