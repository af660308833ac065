//! Tests on nodes whose memory is set up in less usual ways: with huge pages, reservations, swap,
//! or a kubelet eviction threshold in percent.

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{
    MIB, apply_memory_rules, ensure_no_action, has_eviction_event, hog_pod, holding_pod,
    pods_anon_mib,
};

/// Checks that the agent does nothing while a pod holds `held_mib`, and that it then evicts a
/// leaking pod before the kernel kills anything.
fn check_quiet_until_a_leak(cluster: &Cluster, held_mib: u64) -> Result<()> {
    let steady_pods = [holding_pod(cluster, "idle", held_mib)?.evictable()];
    cluster.start(&steady_pods)?;
    cluster.until("its memory", || Ok(pods_anon_mib(cluster)? >= held_mib))?;

    apply_memory_rules(cluster)?;
    cluster.throughout(30, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;
    ensure_no_action(cluster, &steady_pods)?;

    let kills_before = cluster.oom_kills(NODE)?;
    cluster.create(&hog_pod(cluster, "leaker", "leak 20")?.evictable())?;
    cluster.until("the leaker to go", || {
        Ok(cluster.pod("leaker")?.is_null() && has_eviction_event(cluster)?)
    })?;

    println!("{:?}", cluster.events("Evict")?);
    ensure!(cluster.oom_kills(NODE)? == kills_before);
    ensure!(cluster.is_running("idle")?);
    Ok(())
}

/// Waits until kubelet's new settings have brought the real allocatable memory below 2 GiB.
fn until_reservation_is_reported(cluster: &Cluster) -> Result<()> {
    cluster.until_node("the reservation", |node| {
        node.real.allocatable.memory.0 < 2048 * MIB
    })
}

/// Sets the number of 2 MiB huge pages.
fn set_huge_pages(cluster: &Cluster, pages: u32) -> Result<()> {
    cluster.exec(&format!(
        "echo 3 > /proc/sys/vm/drop_caches; echo {pages} > /proc/sys/vm/nr_hugepages"
    ))?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn half_the_memory_in_huge_pages_is_no_pressure() -> Result<()> {
    let cluster = Cluster::clean()?;
    set_huge_pages(&cluster, 746)?;

    let checks = || {
        cluster.until("the Node to show them", || {
            let node = cluster.get(&format!("node {NODE}"))?;
            Ok(node["status"]["capacity"]["hugepages-2Mi"] == "1492Mi")
        })?;
        check_quiet_until_a_leak(&cluster, 60)
    };

    // The pages are freed before kubelet restarts with its usual settings.
    cluster.with_kubelet("systemReserved: {memory: 200Mi}", || {
        let outcome = checks();
        set_huge_pages(&cluster, 0)?;
        outcome
    })
}

/// The gap between the kubepods limit and the allocatable is 1,300Mi here, and 900Mi is available.
/// An agent that took the gap for kubelet's eviction threshold would see pressure.
#[test]
#[ignore = "needs the lab"]
fn a_reservation_that_is_not_enforced_is_not_taken_for_kubelets_threshold() -> Result<()> {
    let cluster = Cluster::clean()?;
    let settings = "systemReserved: {memory: 1200Mi}\nenforceNodeAllocatable: [none]";

    cluster.with_kubelet(settings, || {
        until_reservation_is_reported(&cluster)?;
        check_quiet_until_a_leak(&cluster, 1100)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_threshold_in_percent_is_kept_clear() -> Result<()> {
    let cluster = Cluster::clean()?;
    let settings = "systemReserved: {memory: 500Mi}\nevictionHard: {memory.available: \"15%\"}";

    cluster.with_kubelet(settings, || {
        until_reservation_is_reported(&cluster)?;
        check_quiet_until_a_leak(&cluster, 1000)
    })
}

#[test]
#[ignore = "needs the lab"]
fn memory_that_is_swapped_out_is_not_offered_again() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.start(&[holding_pod(&cluster, "sleeper", 300)?])?;
    cluster.until("its memory", || Ok(pods_anon_mib(&cluster)? >= 300))?;
    let pod_dir = cluster.pod_dir(&cluster.pod("sleeper")?)?;

    // Kubelet does not object, since it looks for swap only when it starts.
    cluster.exec(
        "fallocate -l 400M /swap && chmod 600 /swap \
         && busybox mkswap /swap && busybox swapon /swap",
    )?;
    let outcome = check_swap_counts_as_use(&cluster, &pod_dir);

    cluster.run("delete pod sleeper -n default")?;
    cluster.exec("busybox swapoff /swap; rm /swap")?;
    outcome
}

/// Swaps out the pod of 300 MiB whose cgroup is in `dir`, and checks that the dynamic ratio still
/// counts nearly all of it.
fn check_swap_counts_as_use(cluster: &Cluster, dir: &str) -> Result<()> {
    cluster.exec(&format!(
        "for f in {dir}/memory.swap.max {dir}/*/memory.swap.max; do echo max > $f; done; \
         echo 400M > {dir}/memory.reclaim; true"
    ))?;
    ensure!(pods_anon_mib(cluster)? < 150, "it was not swapped out");

    cluster.amplify(json!({
        "overcommitStrategyType": "dynamic",
        "resourceOvercommitRatio": {"memory": 2},
        "targetLoadThreshold": {"memory": 90},
    }))?;

    cluster.until("it to count as use", || {
        let explanation: Value = cluster
            .plimsoll(&["explain", NODE, "-o", "json"])?
            .parse()?;
        let counted = explanation["workings"]["realtime"]["memory"]["usage"].as_f64();
        let resident =
            cluster.metric("plimsoll_memory_working_set_bytes", &[("class", "online")])?;

        Ok(counted > Some(resident + (280 * MIB) as f64))
    })
}

#[test]
#[ignore = "needs the lab"]
fn an_alarm_at_the_agents_start_takes_nothing_off_the_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {}}))?;
    cluster.until_node("batch resources", |node| node.batch.is_some())?;

    // The node never has this much free, so each new agent sees memory pressure at once.
    cluster.apply_eviction_policy(&json!({
        "memoryPressureEvictionConfig": {"systemFreeMemoryThresholdMinimum": "1Ti"},
    }))?;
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
