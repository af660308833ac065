//! A test that `cacheFirst` protects an online pod's page cache from a best-effort pod that streams
//! files.
//!
//! The measure is `pgsteal`: the pages that the kernel takes from the online pod. Refaults would
//! not do, since under this pressure the kernel counts only a small and erratic share of them.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

const MEASUREMENT_WINDOW: Duration = Duration::from_secs(100);
const MIB: f64 = 1024.0 * 1024.0;

const ONLINE_FILE_MIB: u64 = 400;
const PAGES_PER_MIB: u64 = 256;

/// Returns a pod that reads a sparse file again and again, and logs a line after each pass. That
/// fills the page cache, and needs no disk.
fn reading_pod(name: &str, file_mib: u64, pause_seconds: u64) -> Workload {
    // Each part is read twice, as when a job checks and then uses it. The kernel by itself drops
    // what is read only once.
    let read_part = "dd if=/file of=/dev/null bs=1M count=100 skip=$at 2>/dev/null";
    let pass =
        format!("for at in $(seq 0 100 {file_mib}); do {read_part}; {read_part}; done; echo read");
    let script =
        format!("truncate -s {file_mib}M /file; while :; do {pass}; sleep {pause_seconds}; done");

    Workload::new(name, &script)
}

fn count_passes(cluster: &Cluster, pod: &str) -> Result<usize> {
    // On a node that reclaims all the time, kubelet may not answer at the first attempt.
    let mut log = String::new();
    cluster.until("the pod's log", || {
        log = cluster.run(&format!("logs {pod} -n default"))?;
        Ok(true)
    })?;
    Ok(log.lines().count())
}

/// Counts the pages that the online pod loses during one [`MEASUREMENT_WINDOW`].
fn measure_lost_pages(cluster: &Cluster) -> Result<u64> {
    let dir = cluster.pod_dir(&cluster.pod("online")?)?;
    let total_lost = || cluster.memory_stat(&dir, "pgsteal");

    let before = total_lost()?;
    sleep(MEASUREMENT_WINDOW);
    Ok(total_lost()? - before)
}

#[test]
#[ignore = "needs the lab"]
fn best_effort_cache_goes_first_and_nothing_is_evicted() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false},
        "memoryPressureEvictionConfig": {},
    }))?;
    cluster.colocate(&json!({"cpu": {"enabled": false}, "cacheFirst": {}}))?;

    // The online pod reads a small file now and then. The other keeps reading one that is about
    // twice the node's memory.
    let online = reading_pod("online", ONLINE_FILE_MIB, 45)
        .request("cpu", "100m")
        .request("memory", "700Mi");
    let streamer = reading_pod("stream", 6000, 0);
    cluster.start(&[online.evictable(), streamer.evictable()])?;
    cluster.until("a full cache", || {
        Ok(count_passes(&cluster, "stream")? >= 1 && count_passes(&cluster, "online")? >= 1)
    })?;

    // Measure with the policy.
    let passes_at_start = count_passes(&cluster, "stream")?;
    let lost_with = measure_lost_pages(&cluster)?;
    let passes_at_switch = count_passes(&cluster, "stream")?;
    let reclaimed_mib = cluster.metric("plimsoll_besteffort_reclaimed_bytes_total", &[])? / MIB;
    let at_limit = [("cause", "limit")];
    let stall_seconds = cluster.metric("plimsoll_reclaim_stall_seconds_total", &at_limit)?;

    // Measure without it.
    cluster.run("delete colocationpolicy test")?;
    let lost_without = measure_lost_pages(&cluster)?;
    let passes_at_end = count_passes(&cluster, "stream")?;

    eprintln!(
        "pages lost: {lost_with} with and {lost_without} without; \
         passes of the streamer: {} and {}; \
         {reclaimed_mib:.0} MiB reclaimed; {stall_seconds:.2} s of stalls",
        passes_at_switch - passes_at_start,
        passes_at_end - passes_at_switch,
    );

    // The comparison means something only if the streamer does harm without the policy. How much
    // it does depends on its speed, so the online pod need lose only a tenth of its file.
    ensure!(lost_without > ONLINE_FILE_MIB * PAGES_PER_MIB / 10);
    ensure!(5 * lost_with <= lost_without);
    ensure!(cluster.events("Evict")?.is_empty());
    ensure!(cluster.is_running("online")?);
    ensure!(cluster.is_running("stream")?);
    Ok(())
}
