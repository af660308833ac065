//! What is memory pressure, and what only looks like it.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

use crate::{govern, hog, oom_kills, pods_hold};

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
    let kills = oom_kills(&cluster)?;
    cluster.exec("sync; echo 1 > /proc/sys/vm/drop_caches")?;
    let filler = hog(&cluster, "filler", "fill 1")?.evictable();
    cluster.start(&[
        holding_on("ballast", 850, 1),
        holding_on("big", 600, 0).evictable(),
        filler,
    ])?;
    cluster.until("both to hold their memory", || Ok(pods_hold(&cluster)? > 1450))?;
    // The whole node's rule would rightly take the filling itself for a leak.
    govern(
        &cluster,
        &json!({"memoryPressureEvictionConfig": {"enableSystemLevelEviction": false}}),
    )?;
    cluster.exec(&format!("echo 1 > {}/cpuset.mems", cluster.pod_dir(&cluster.pod("filler")?)?))?;

    cluster.until("the eviction", || Ok(!cluster.events("Evict")?.is_empty()))?;
    ensure!(cluster.is_tainted("node.katalyst.kubewharf.io/NumaMemoryPressure")?);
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
    ensure!(oom_kills(&cluster)? == kills);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn streaming_thrashing_and_a_full_best_effort_budget_evict_nothing() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    govern(&cluster, &json!({}))?;
    // Reading a hole fills the page cache as any other data does. The node has 3 GiB.
    let read =
        |size| format!("truncate -s {size} /hole; while cat /hole > /dev/null; do echo read; done");
    let volume = |pod: Workload| pod.evictable().with("spec restartPolicy", "Never");
    let thrasher =
        Workload::new("thrasher", &read("200M")).limit("memory", "64Mi").limit("cpu", "300m");
    let pods = [
        Workload::new("streamer", &read("6G")),
        thrasher,
        Workload::spinning("offline", 1),
        Workload::holding("bait", 100),
    ];
    cluster.start(&pods.clone().map(volume))?;
    cluster.until("the whole file to be read", || {
        Ok(cluster.run("logs streamer -n default")?.contains("read"))
    })?;
    cluster.throughout(30, "no taint", || Ok(cluster.node()?.taints.is_empty()))?;

    ensure!(
        cluster.metric("plimsoll_pod_limit_stall_seconds_total", &[("pod", "thrasher")])? > 0.0
    );
    ensure!(cluster.metric("plimsoll_kswapd_wakeups_total", &[])? > 0.0);
    ensure!(cluster.events("Taint")?.is_empty() && cluster.events("Evict")?.is_empty());
    for pod in &pods {
        ensure!(cluster.is_running(pod.name())?, "{} is gone", pod.name());
    }
    Ok(())
}
