//! Tests that a leaking pod takes the blame for memory pressure, and its steady neighbours do not.
//!
//! The policy's threshold is set far above the kernel's, so that no result depends on how fast the
//! emulated guest runs.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MEMORY_PRESSURE_TAINT, Workload};
use serde_json::json;
use xtask::lab::{Lab, NODE};

use crate::{has_eviction_event, hog_pod, holding_pod, pods_anon_mib};

const REPLICAS: [&str; 3] = ["steady-1", "steady-2", "steady-3"];
const REPLICA_MIB: u64 = 40;

/// The part of an Event that names the leaker as the cause.
const LEAKER_IS_BLAMED: &str = "default/leaker has grown to";

/// Starts evictable replicas that keep within their requests.
fn start_replicas(cluster: &Cluster) -> Result<()> {
    let mut replicas = Vec::new();
    for name in REPLICAS {
        let pod = holding_pod(cluster, name, REPLICA_MIB)?;
        replicas.push(pod.request("memory", "200Mi").evictable());
    }

    cluster.start(&replicas)?;
    cluster.until("the replicas' memory", || {
        Ok(pods_anon_mib(cluster)? >= 3 * REPLICA_MIB)
    })
}

/// Turns memory eviction on, with its threshold this far below what is available now.
fn apply_policy_with_headroom(cluster: &Cluster, headroom_mib: u64) -> Result<()> {
    let available_kib = cluster.exec("awk '/^MemAvailable/ {print $2}' /proc/meminfo")?;
    let available_mib = available_kib.trim().parse::<u64>()? / 1024;
    let threshold = format!("{}Mi", available_mib - headroom_mib);

    cluster.apply_eviction_policy(&json!({
        "memoryPressureEvictionConfig": {"systemFreeMemoryThresholdMinimum": threshold},
        "cpuSystemPressureEvictionConfig": null,
    }))
}

/// Creates `pod` with a request that it passes at once, and with a high priority, by which it would
/// be evicted after the replicas.
fn create_leaker(cluster: &Cluster, pod: Workload) -> Result<()> {
    let priority_class = json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "important"},
        "value": 1000,
    });
    cluster.apply(&priority_class.to_string())?;

    let pod = pod
        .request("memory", "20Mi")
        .with("spec priorityClassName", "important");
    cluster.create(&pod)
}

fn ensure_replicas_stayed(cluster: &Cluster) -> Result<()> {
    let evictions = cluster.events("Evict")?;
    let replica_was_evicted = evictions.concat().contains("evicted default/steady");
    ensure!(!replica_was_evicted, "{evictions:#?}");

    for replica in REPLICAS {
        ensure!(cluster.is_running(replica)?, "{replica} is gone");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_leak_is_evicted_and_its_steady_neighbours_stay() -> Result<()> {
    let cluster = Cluster::clean()?;
    let kills_before = cluster.oom_kills(NODE)?;
    start_replicas(&cluster)?;
    apply_policy_with_headroom(&cluster, 450)?;

    let leaker = hog_pod(&cluster, "leaker", "leak 20 1200")?.evictable();
    create_leaker(&cluster, leaker)?;

    cluster.until("an eviction", || has_eviction_event(&cluster))?;
    ensure_replicas_stayed(&cluster)?;
    cluster.until("the leaker to go", || Ok(cluster.pod("leaker")?.is_null()))?;

    let evictions = cluster.events("Evict")?;
    for event in &evictions {
        ensure!(event.contains(LEAKER_IS_BLAMED), "{evictions:#?}");
    }
    ensure!(cluster.oom_kills(NODE)? == kills_before);
    ensure_replicas_stayed(&cluster)
}

#[test]
#[ignore = "needs the lab"]
fn a_leak_that_may_not_be_evicted_is_named_and_costs_no_other_pod() -> Result<()> {
    let cluster = Cluster::clean()?;
    start_replicas(&cluster)?;
    apply_policy_with_headroom(&cluster, 450)?;

    // This leaker is not marked as evictable.
    let leaker = hog_pod(&cluster, "leaker", "leak 20 900")?;
    create_leaker(&cluster, leaker)?;

    cluster.until("the agent's decision", || {
        let events = [cluster.events("Evict")?, cluster.events("NothingToEvict")?].concat();
        Ok(!events.is_empty())
    })?;
    ensure_replicas_stayed(&cluster)?;
    let reasons = cluster.events("NothingToEvict")?.concat();
    ensure!(reasons.contains(LEAKER_IS_BLAMED), "{reasons}");

    // The leak ends, and the node stays short of memory. The replicas are still not to blame.
    cluster.until("the leak's end", || {
        Ok(cluster.run("logs leaker -n default")?.contains("full"))
    })?;
    cluster.throughout(15, "the taint", || {
        cluster.is_tainted(MEMORY_PRESSURE_TAINT)
    })?;
    ensure_replicas_stayed(&cluster)
}

/// Requests that get no answer must not count as evictions that did not help, or the rule's circuit
/// breaker would halt it.
#[test]
#[ignore = "needs the lab"]
fn a_leak_that_outlasts_an_outage_of_the_api_server_is_evicted_afterwards() -> Result<()> {
    const OUTAGE: Duration = Duration::from_secs(60);
    const TRIGGER_FILE: &str = "/run/start-leak";

    // The leak starts when a file appears in the guest, which needs no API server.
    let cluster = Cluster::clean()?;
    let hog = cluster.copy_to_guest(env!("CARGO_BIN_EXE_hog"))?;
    let command =
        format!("sh -c 'until rm {TRIGGER_FILE}; do sleep 1; done; exec {hog} leak 15 1400'");
    let leaker = Workload::on_host("leaker", &command)
        .request("memory", "20Mi")
        .evictable();
    cluster.start(&[leaker])?;

    apply_policy_with_headroom(&cluster, 250)?;
    cluster.until("the agent to have the policy", || {
        let explanation = cluster.plimsoll(&["explain", NODE])?;
        Ok(explanation.contains("Memory pressure: AdminQoS"))
    })?;

    let mut lab = Lab::attach()?;
    lab.stop_api_server()?;
    let triggered = cluster.exec(&format!("touch {TRIGGER_FILE}"));
    sleep(OUTAGE);
    lab.start_api_server()?;
    triggered?;

    let unanswered = [("reason", "memory_pressure"), ("outcome", "unknown")];
    cluster.until("three failed requests", || {
        Ok(cluster.metric("plimsoll_evictions_total", &unanswered)? >= 3.0)
    })?;
    cluster.until("the leaker to go, or the rule to halt", || {
        let status = cluster.plimsoll(&["status", NODE])?;
        Ok(status.contains("evictions halted") || cluster.pod("leaker")?.is_null())
    })?;

    let leaker_is_gone = cluster.pod("leaker")?.is_null();
    ensure!(leaker_is_gone, "the outage has halted the rule");
    Ok(())
}
