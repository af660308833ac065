//! A test of pods that wait for CPU: their Events, what `why` and `doctor` say of them, and the
//! eviction of a batch pod that starves.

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
        node.batch.is_some_and(|batch| batch.cpu > Some(800))
    })?;
    start_pods(&cluster)?;

    // The tiny quota comes after the pods, since no container would start under it in the emulated
    // guest.
    cluster.colocate(&json!({
        "cpu": {"thresholdPercent": 1, "floor": "50m"},
        "batch": {"starvation": {"belowPercent": 50, "after": "1m", "evict": true}},
        "slowPods": {"after": "1m"},
    }))?;
    let hungry = pod_name(&cluster, "hungry")?;
    let sleepy = pod_name(&cluster, "sleepy")?;

    // `why` tells a wait at a pod's own limit from a wait at the best-effort quota.
    let capped_waits = why(&cluster, "capped")?;
    let hungry_waits = why(&cluster, &format!("default/{hungry}"))?;
    eprintln!("{capped_waits}\n{hungry_waits}");
    ensure!(capped_waits["ownLimitShare"].as_f64() > Some(0.6));
    ensure!(hungry_waits["bestEffortQuotaShare"].as_f64() > Some(0.6));

    let is_reported = |text: &str| cluster.has_event("Degraded", text);
    cluster.until("an Event about a slow pod", || {
        is_reported("shows for whom")
    })?;
    cluster.until("an Event about the starving one", || {
        is_reported(&format!("{hungry} starves"))
    })?;

    // The sleeping batch pod uses just as little CPU, but it does not wait for any.
    cluster.until("its eviction", || {
        Ok(pod_name(&cluster, "hungry")? != hungry)
    })?;
    ensure!(pod_name(&cluster, "sleepy")? == sleepy);
    ensure!(!is_reported("sleepy")?);
    let labels = [("reason", "starvation"), ("outcome", "evicted")];
    ensure!(cluster.metric("plimsoll_evictions_total", &labels)? == 1.0);

    check_eviction_is_explained(&cluster, &hungry)?;
    eprintln!("{}", cluster.plimsoll(&["explain", NODE, "--since=10m"])?);

    // `doctor` names the pod that is throttled in spikes, and not the one that is always at its
    // limit.
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(findings.contains("default/Pod/spiky"), "{findings}");
    ensure!(!findings.contains("Pod/capped"), "{findings}");
    Ok(())
}

/// Starts two batch pods, of which one spins and one sleeps, and two online pods with CPU limits,
/// of which one always spins and one does so for a second in five.
fn start_pods(cluster: &Cluster) -> Result<()> {
    let as_batch = |pod: Workload| pod.request(BATCH_CPU, "300").owned_by("Deployment");
    let spikes = "while :; do timeout 1 sh -c 'while :; do :; done'; sleep 4; done";

    cluster.start(&[
        as_batch(Workload::spinning("hungry", 1)),
        as_batch(Workload::idle("sleepy")),
        Workload::spinning("capped", 1).limit("cpu", "100m"),
        Workload::new("spiky", spikes).limit("cpu", "200m"),
    ])
}

/// Returns the name of the app's present pod, or an empty string if it has none.
fn pod_name(cluster: &Cluster, app: &str) -> Result<String> {
    let pod = cluster.pod(app)?;
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    Ok(name.to_owned())
}

/// Traces a pod's waits for 4 s with `plimsoll why`.
fn why(cluster: &Cluster, pod: &str) -> Result<Value> {
    let json = cluster.plimsoll(&["why", pod, "--for=4s", "-o=json"])?;
    Ok(json.parse()?)
}

/// Checks that the commands, when asked about a pod that has gone, say why it was evicted.
fn check_eviction_is_explained(cluster: &Cluster, pod: &str) -> Result<()> {
    let commands: [&[&str]; 3] = [
        &["why", pod],
        &["why", pod, "--node", NODE],
        &["explain", pod],
    ];

    for arguments in commands {
        let text = cluster.plimsoll(arguments)?;
        ensure!(text.contains("was evicted from"), "{text}");
        ensure!(text.contains("starvation"), "{text}");
    }
    Ok(())
}
