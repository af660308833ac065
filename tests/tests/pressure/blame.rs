//! A leaking pod beside steady replicas.
//!
//! The policy's own threshold draws the line far above the kernel's, so that no result depends on
//! how fast the emulated guest runs.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::{Lab, NODE};

use crate::{MEMORY_TAINT, govern, hog, holding, pods_hold};

const REPLICAS: [&str; 3] = ["steady-1", "steady-2", "steady-3"];
const REPLICA_MIB: u64 = 40;
const OUTAGE: Duration = Duration::from_secs(60);
/// A file in the guest, whose creation starts a leak.
const TRIGGER: &str = "/run/start-leak";

/// Starts replicas that keep to their requests and consent to eviction.
fn start_replicas(cluster: &Cluster) -> Result<()> {
    let replica = |name| {
        Ok(holding(cluster, name, REPLICA_MIB)?
            .request("memory", "200Mi")
            .evictable())
    };
    cluster.start(
        &REPLICAS
            .map(replica)
            .into_iter()
            .collect::<Result<Vec<_>>>()?,
    )?;
    cluster.until("the replicas' memory", || {
        Ok(pods_hold(cluster)? >= 3 * REPLICA_MIB)
    })
}

/// Turns memory eviction on, with this much left before the policy's threshold.
fn leave_room(cluster: &Cluster, room_mib: u64) -> Result<()> {
    let available = cluster.exec("awk '/^MemAvailable/ {print $2}' /proc/meminfo")?;
    let threshold = available.trim().parse::<u64>()? / 1024 - room_mib;
    let memory = json!({"systemFreeMemoryThresholdMinimum": format!("{threshold}Mi")});
    govern(
        cluster,
        &json!({"memoryPressureEvictionConfig": memory, "cpuSystemPressureEvictionConfig": null}),
    )
}

/// It ranks after the replicas by its priority, and passes its request at once.
fn as_leaker(cluster: &Cluster, pod: Workload) -> Result<Workload> {
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
        "metadata": {"name": "important"}, "value": 1000,
    });
    cluster.apply(&class.to_string())?;
    Ok(pod
        .request("memory", "20Mi")
        .with("spec priorityClassName", "important"))
}

fn ensure_replicas_stayed(cluster: &Cluster) -> Result<()> {
    let evictions = cluster.events("Evict")?;
    ensure!(
        !evictions.concat().contains("evicted default/steady"),
        "{evictions:#?}"
    );
    for replica in REPLICAS {
        ensure!(cluster.is_running(replica)?, "{replica} is gone");
    }
    Ok(())
}

fn until_the_first_eviction(cluster: &Cluster) -> Result<()> {
    cluster.until("an eviction", || Ok(!cluster.events("Evict")?.is_empty()))?;
    ensure_replicas_stayed(cluster)?;
    cluster.until("the leaker to go", || Ok(cluster.pod("leaker")?.is_null()))
}

#[test]
#[ignore = "needs the lab"]
fn a_leak_is_evicted_and_its_steady_neighbours_stay() -> Result<()> {
    let cluster = Cluster::clean()?;
    let kills = cluster.oom_kills(NODE)?;
    start_replicas(&cluster)?;
    leave_room(&cluster, 450)?;
    cluster.create(&as_leaker(
        &cluster,
        hog(&cluster, "leaker", "leak 20 1200")?.evictable(),
    )?)?;

    until_the_first_eviction(&cluster)?;
    let evictions = cluster.events("Evict")?;
    ensure!(
        evictions
            .iter()
            .all(|event| event.contains("default/leaker has grown to")),
        "{evictions:#?}"
    );
    ensure!(cluster.oom_kills(NODE)? == kills);
    ensure_replicas_stayed(&cluster)
}

#[test]
#[ignore = "needs the lab"]
fn a_leak_that_may_not_be_evicted_is_named_and_costs_no_other_pod() -> Result<()> {
    let cluster = Cluster::clean()?;
    start_replicas(&cluster)?;
    leave_room(&cluster, 450)?;
    cluster.create(&as_leaker(
        &cluster,
        hog(&cluster, "leaker", "leak 20 900")?,
    )?)?;

    cluster.until("the agent's verdict", || {
        Ok(
            ![cluster.events("Evict")?, cluster.events("NothingToEvict")?]
                .concat()
                .is_empty(),
        )
    })?;
    ensure_replicas_stayed(&cluster)?;
    let reasons = cluster.events("NothingToEvict")?.concat();
    ensure!(reasons.contains("default/leaker has grown to"), "{reasons}");

    // The leak ends, and the node stays short.
    cluster.until("the leak's end", || {
        Ok(cluster.run("logs leaker -n default")?.contains("full"))
    })?;
    cluster.throughout(15, "the taint", || cluster.is_tainted(MEMORY_TAINT))?;
    ensure_replicas_stayed(&cluster)
}

#[test]
#[ignore = "needs the lab"]
fn a_leak_that_outlasts_an_outage_of_the_api_server_is_evicted_afterwards() -> Result<()> {
    let cluster = Cluster::clean()?;
    let hog = cluster.copy_to_guest(env!("CARGO_BIN_EXE_hog"))?;
    let script = format!("sh -c 'until rm {TRIGGER}; do sleep 1; done; exec {hog} leak 15 1400'");
    cluster.start(&[Workload::on_host("leaker", &script)
        .request("memory", "20Mi")
        .evictable()])?;
    leave_room(&cluster, 250)?;
    cluster.until("the agent to have the policy", || {
        Ok(cluster
            .plimsoll(&["explain", NODE])?
            .contains("Memory pressure: AdminQoS"))
    })?;

    let mut lab = Lab::attach()?;
    lab.stop_api_server()?;
    let started = cluster.exec(&format!("touch {TRIGGER}"));
    sleep(OUTAGE);
    lab.start_api_server()?;
    started?;

    let unanswered = [("reason", "memory_pressure"), ("outcome", "unknown")];
    cluster.until("three failed requests", || {
        Ok(cluster.metric("plimsoll_evictions_total", &unanswered)? >= 3.0)
    })?;
    cluster.until("the leaker to go, or the rule to halt", || {
        let halted = cluster
            .plimsoll(&["status", NODE])?
            .contains("evictions halted");
        Ok(halted || cluster.pod("leaker")?.is_null())
    })?;
    ensure!(
        cluster.pod("leaker")?.is_null(),
        "the outage has halted the rule"
    );
    Ok(())
}
