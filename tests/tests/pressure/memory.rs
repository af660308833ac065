//! What is memory pressure, and what only looks like it.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{govern, hog, nothing_happened, pods_hold};

/// Memory is taken from the NUMA node of the CPU that first touches it.
fn holding_on(name: &str, mib: u64, node: u32) -> Workload {
    Workload::new(
        name,
        &format!("taskset -c {node} dd if=/dev/zero bs={mib}M count=1 | sleep 1000000"),
    )
}

#[test]
#[ignore = "needs the lab"]
fn the_pod_that_fills_a_numa_node_goes_and_a_bigger_one_on_the_other_stays() -> Result<()> {
    let cluster = Cluster::clean()?;
    let kills = cluster.oom_kills(NODE)?;
    cluster.exec("sync; echo 1 > /proc/sys/vm/drop_caches")?;
    let filler = hog(&cluster, "filler", "fill 1")?.evictable();
    cluster.start(&[
        holding_on("ballast", 850, 1),
        holding_on("big", 600, 0).evictable(),
        filler,
    ])?;
    cluster.until("both to hold their memory", || {
        Ok(pods_hold(&cluster)? > 1450)
    })?;
    // The other rules would rightly take the filling for a leak, or a slow guest for an overload.
    let only_numa = json!({
        "memoryPressureEvictionConfig": {"enableSystemLevelEviction": false},
        "cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false},
    });
    govern(&cluster, &only_numa)?;
    cluster.exec(&format!(
        "echo 1 > {}/cpuset.mems",
        cluster.pod_dir(&cluster.pod("filler")?)?
    ))?;

    cluster.until("the eviction", || Ok(!cluster.events("Evict")?.is_empty()))?;
    let taint = "node.katalyst.kubewharf.io/NumaMemoryPressure";
    cluster.until("the taint", || cluster.is_tainted(taint))?;
    cluster.throughout(20, "the others to stay", || {
        Ok(cluster.is_running("big")? && cluster.is_running("ballast")?)
    })?;
    let events = cluster.events("Evict")?;
    eprintln!("{events:?}");
    ensure!(
        events
            .iter()
            .all(|event| event.contains("default/filler") && event.contains("on NUMA node 1"))
    );
    ensure!(cluster.oom_kills(NODE)? == kills);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn streaming_a_file_and_thrashing_at_a_limit_evict_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    govern(&cluster, &json!({"cpuSystemPressureEvictionConfig": null}))?;
    let woken = cluster.metric("plimsoll_kswapd_wakeups_total", &[])?;
    // Reading a hole fills the page cache as any other data does. The node has 3 GiB.
    let read = |size| {
        format!("truncate -s {size} /hole; while dd if=/hole of=/dev/null bs=1M; do :; done")
    };
    let pods = [
        Workload::new("streamer", &read("6G")),
        Workload::new("thrasher", &read("200M"))
            .limit("memory", "64Mi")
            .limit("cpu", "300m"),
        Workload::holding("bait", 100),
    ]
    .map(|pod| pod.evictable().with("spec restartPolicy", "Never"));
    cluster.start(&pods)?;
    cluster.until("the whole file to be read", || {
        Ok(cluster
            .run("logs streamer -n default")?
            .contains("6144+0 records out"))
    })?;
    // Longer than the NUMA rule needs, with the cache full.
    cluster.throughout(65, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;

    let stalled = cluster.metric(
        "plimsoll_pod_limit_stall_seconds_total",
        &[("pod", "thrasher")],
    )?;
    ensure!(stalled > 0.0 && cluster.metric("plimsoll_kswapd_wakeups_total", &[])? > woken);
    nothing_happened(&cluster, &pods)
}

#[test]
#[ignore = "needs the lab"]
fn best_effort_pods_that_fill_their_budget_evict_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    // Every wait is long in an emulated guest, so the guard would leave no budget to fill.
    let spec = json!({"cpu": {"thresholdPercent": 95, "latencyGuard": {"enabled": false}}});
    cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", &spec)?;
    let pods = [
        Workload::spinning("offline", 2).evictable(),
        Workload::idle("online").request("cpu", "10m").evictable(),
    ];
    cluster.start(&pods)?;
    govern(&cluster, &json!({}))?;
    // The whole node is measured, since the daemons' part of it depends on the host's speed.
    let millicores = "cd /sys/fs/cgroup; read _ a <cpu.stat; sleep 5; read _ b <cpu.stat; echo $(((b - a) / 5000))";
    cluster.until("a full node", || {
        Ok(cluster.exec(millicores)?.trim().parse::<u64>()? > 1700)
    })?;
    cluster.throughout(60, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;
    nothing_happened(&cluster, &pods)
}
