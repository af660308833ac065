//! Nodes whose memory is set up in other ways than the plainest.

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::json;
use xtask::lab::NODE;

use crate::{govern, hog, holding, nothing_happened, pods_hold};

/// With this much held, the node is left alone, and then a leak is caught.
fn idles_and_catches_a_leak(cluster: &Cluster, held_mib: u64) -> Result<()> {
    let idle = [holding(cluster, "idle", held_mib)?.evictable()];
    cluster.start(&idle)?;
    cluster.until("its memory", || Ok(pods_hold(cluster)? >= held_mib))?;
    govern(cluster, &json!({"cpuSystemPressureEvictionConfig": null}))?;
    cluster.throughout(30, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;
    nothing_happened(cluster, &idle)?;

    let kills = cluster.oom_kills(NODE)?;
    cluster.create(&hog(cluster, "leaker", "leak 20")?.evictable())?;
    cluster.until("the leaker to go", || {
        Ok(cluster.pod("leaker")?.is_null() && !cluster.events("Evict")?.is_empty())
    })?;
    println!("{:?}", cluster.events("Evict")?);
    ensure!(cluster.oom_kills(NODE)? == kills && cluster.is_running("idle")?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn half_the_memory_in_huge_pages_is_no_pressure() -> Result<()> {
    let cluster = Cluster::clean()?;
    let reserve = |pages| {
        cluster.exec(&format!(
            "echo 3 > /proc/sys/vm/drop_caches; echo {pages} > /proc/sys/vm/nr_hugepages"
        ))
    };
    reserve(746)?;
    cluster.with_kubelet("systemReserved: {memory: 200Mi}", || {
        let reported = cluster.until("the Node to show them", || {
            let capacity = cluster.get(&format!("node {NODE}"))?["status"]["capacity"].take();
            Ok(capacity["hugepages-2Mi"] == "1492Mi")
        });
        let outcome = reported.and_then(|()| idles_and_catches_a_leak(&cluster, 60));
        reserve(0).and(outcome)
    })
}

/// The gap between the kubepods limit and the allocatable is then 1,300Mi, and 900Mi is available.
#[test]
#[ignore = "needs the lab"]
fn a_reservation_that_is_not_enforced_is_not_taken_for_kubelets_threshold() -> Result<()> {
    let cluster = Cluster::clean()?;
    let settings = "systemReserved: {memory: 1200Mi}\nenforceNodeAllocatable: [none]";
    cluster.with_kubelet(settings, || {
        cluster.until_node("the reservation", |node| {
            node.real.allocatable.memory.0 < 2 << 30
        })?;
        idles_and_catches_a_leak(&cluster, 1100)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_threshold_in_percent_is_kept_clear() -> Result<()> {
    let cluster = Cluster::clean()?;
    let settings = r#"systemReserved: {memory: 500Mi}
evictionHard: {memory.available: "15%"}"#;
    cluster.with_kubelet(settings, || {
        cluster.until_node("the reservation", |node| {
            node.real.allocatable.memory.0 < 2 << 30
        })?;
        idles_and_catches_a_leak(&cluster, 1000)
    })
}

#[test]
#[ignore = "needs the lab"]
fn memory_that_is_swapped_out_is_not_offered_again() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.start(&[holding(&cluster, "sleeper", 300)?])?;
    cluster.until("its memory", || Ok(pods_hold(&cluster)? >= 300))?;
    let dir = cluster.pod_dir(&cluster.pod("sleeper")?)?;
    // Kubelet looks for swap only when it starts.
    cluster.exec("fallocate -l 400M /swap && chmod 600 /swap && busybox mkswap /swap && busybox swapon /swap")?;
    let checks = || {
        cluster.exec(&format!("for f in {dir}/memory.swap.max {dir}/*/memory.swap.max; do echo max > $f; done; echo 400M > {dir}/memory.reclaim; true"))?;
        ensure!(pods_hold(&cluster)? < 150, "it was not swapped out");
        cluster.amplify(json!({
            "overcommitStrategyType": "dynamic",
            "resourceOvercommitRatio": {"memory": 2}, "targetLoadThreshold": {"memory": 90},
        }))?;
        cluster.until("it to count as use", || {
            let account: serde_json::Value =
                serde_json::from_str(&cluster.plimsoll(&["explain", NODE, "-o", "json"])?)?;
            let counted = account["workings"]["realtime"]["memory"]["usage"].as_f64();
            let resident =
                cluster.metric("plimsoll_memory_working_set_bytes", &[("class", "online")])?;
            Ok(counted > Some(resident + f64::from(280 << 20)))
        })
    };
    let outcome = checks();
    cluster.run("delete pod sleeper -n default")?;
    cluster.exec("busybox swapoff /swap; rm /swap")?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn an_alarm_at_the_agents_start_takes_nothing_off_the_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_policy(
        "plimsoll.dev/v1alpha1",
        "ColocationPolicy",
        &json!({"batch": {}}),
    )?;
    cluster.until_node("batch resources", |node| node.batch.is_some())?;
    let always = json!({"systemFreeMemoryThresholdMinimum": "1Ti"});
    govern(&cluster, &json!({"memoryPressureEvictionConfig": always}))?;
    cluster.until("the alarm", || {
        Ok(!cluster.events("NothingToEvict")?.is_empty())
    })?;
    for _ in 0..2 {
        cluster.exec(&format!("kill -KILL {}", cluster.agent_pid()?))?;
        cluster.throughout(25, "batch resources", || {
            Ok(cluster.node()?.batch.is_some())
        })?;
    }
    Ok(())
}
