//! Tests that the agent tells real pressure from what only looks like it.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{apply_memory_rules, ensure_no_action, has_eviction_event, hog_pod, pods_anon_mib};

const NUMA_PRESSURE_TAINT: &str = "node.katalyst.kubewharf.io/NumaMemoryPressure";

/// Returns a pod that holds memory on one NUMA node.
fn holding_on_numa_node(name: &str, mib: u64, numa_node: u32) -> Workload {
    // Memory comes from the NUMA node of the CPU that first touches it. In the guest, each NUMA
    // node has the CPU with its own number.
    let script =
        format!("taskset -c {numa_node} dd if=/dev/zero bs={mib}M count=1 | sleep 1000000");
    Workload::new(name, &script)
}

/// Returns a pod that keeps reading a sparse file, which fills the page cache as any data does.
fn streaming_pod(name: &str, file_size: &str) -> Workload {
    let script =
        format!("truncate -s {file_size} /hole; while dd if=/hole of=/dev/null bs=1M; do :; done");
    Workload::new(name, &script)
}

#[test]
#[ignore = "needs the lab"]
fn the_pod_that_fills_a_numa_node_goes_and_a_bigger_one_on_the_other_stays() -> Result<()> {
    let cluster = Cluster::clean()?;
    let kills_before = cluster.oom_kills(NODE)?;
    cluster.exec("sync; echo 1 > /proc/sys/vm/drop_caches")?;

    let filler = hog_pod(&cluster, "filler", "fill 1")?.evictable();
    cluster.start(&[
        holding_on_numa_node("ballast", 850, 1),
        holding_on_numa_node("big", 600, 0).evictable(),
        filler,
    ])?;
    cluster.until("both to hold their memory", || {
        Ok(pods_anon_mib(&cluster)? > 850 + 600)
    })?;

    // Only the NUMA rule stays on. The others would rightly take the filling for a leak, or a slow
    // guest for an overload.
    cluster.apply_eviction_policy(&json!({
        "memoryPressureEvictionConfig": {"enableSystemLevelEviction": false},
        "cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false},
    }))?;

    // Bind the filler's memory to NUMA node 1, so that it cannot spill over to the other.
    let filler_dir = cluster.pod_dir(&cluster.pod("filler")?)?;
    cluster.exec(&format!("echo 1 > {filler_dir}/cpuset.mems"))?;

    cluster.until("the eviction", || has_eviction_event(&cluster))?;
    cluster.until("the taint", || cluster.is_tainted(NUMA_PRESSURE_TAINT))?;
    cluster.throughout(20, "the others to stay", || {
        Ok(cluster.is_running("big")? && cluster.is_running("ballast")?)
    })?;

    let events = cluster.events("Evict")?;
    eprintln!("{events:?}");
    for event in events {
        ensure!(event.contains("default/filler") && event.contains("on NUMA node 1"));
    }
    ensure!(cluster.oom_kills(NODE)? == kills_before);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn streaming_a_file_and_thrashing_at_a_limit_evict_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    apply_memory_rules(&cluster)?;
    let kswapd_wakeups = || cluster.metric("plimsoll_kswapd_wakeups_total", &[]);
    let wakeups_before = kswapd_wakeups()?;

    // The streamer's file is twice the node's 3 GiB, and the thrasher's is larger than its limit.
    // The bait is there for a mistaken eviction to take.
    let streamer = streaming_pod("streamer", "6G");
    let thrasher = streaming_pod("thrasher", "200M")
        .limit("memory", "64Mi")
        .limit("cpu", "300m");
    let bait = Workload::holding("bait", 100);
    let pods =
        [streamer, thrasher, bait].map(|pod| pod.evictable().with("spec restartPolicy", "Never"));
    cluster.start(&pods)?;
    cluster.until("the whole file to be read", || {
        let log = cluster.run("logs streamer -n default")?;
        Ok(log.contains("6144+0 records out"))
    })?;

    // The cache is full by now, and this is longer than the NUMA rule needs to act.
    cluster.throughout(65, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;

    // Both kinds of reclaim did happen, and the agent saw them.
    let labels = [("pod", "thrasher")];
    ensure!(cluster.metric("plimsoll_pod_limit_stall_seconds_total", &labels)? > 0.0);
    ensure!(kswapd_wakeups()? > wakeups_before);
    ensure_no_action(&cluster, &pods)
}

#[test]
#[ignore = "needs the lab"]
fn best_effort_pods_that_fill_their_budget_evict_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;

    // Every run queue wait is long in an emulated guest, so the latency guard would leave no budget
    // to fill.
    let policy = json!({"cpu": {"thresholdPercent": 95, "latencyGuard": {"enabled": false}}});
    cluster.colocate(&policy)?;
    let pods = [
        Workload::spinning("offline", 2).evictable(),
        Workload::idle("online").request("cpu", "10m").evictable(),
    ];
    cluster.start(&pods)?;
    cluster.apply_eviction_policy(&json!({}))?;

    // The node's use passes the CPU rule's threshold of 80%. The whole node is measured, since the
    // daemons' part of it depends on the host's speed.
    let print_millicores = "cd /sys/fs/cgroup; read _ a <cpu.stat; sleep 5; read _ b <cpu.stat; \
                            echo $(((b - a) / 5000))";
    cluster.until("a full node", || {
        let millicores: u64 = cluster.exec(print_millicores)?.trim().parse()?;
        Ok(millicores > 1700)
    })?;

    cluster.throughout(60, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;
    ensure_no_action(&cluster, &pods)
}
