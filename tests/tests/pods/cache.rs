//! A test that `cacheFirst` protects an online pod's page cache from a best-effort pod that streams
//! files.
//!
//! The measure is the online pod's *refaults*: reads of pages that the kernel had dropped.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

const MEASUREMENT_WINDOW: Duration = Duration::from_secs(100);
const MIB: f64 = 1024.0 * 1024.0;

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

/// Counts the online pod's refaults during one [`MEASUREMENT_WINDOW`].
fn measure_refaults(cluster: &Cluster) -> Result<u64> {
    let dir = cluster.pod_dir(&cluster.pod("online")?)?;
    let total_refaults = || -> Result<u64> {
        let text = cluster.exec(&format!(
            "awk '/^workingset_refault_file/ {{print $2}}' {dir}/memory.stat"
        ))?;
        Ok(text.trim().parse()?)
    };

    let before = total_refaults()?;
    sleep(MEASUREMENT_WINDOW);
    Ok(total_refaults()? - before)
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
    let online = reading_pod("online", 400, 45)
        .request("cpu", "100m")
        .request("memory", "700Mi");
    let streamer = reading_pod("stream", 6000, 0);
    cluster.start(&[online.evictable(), streamer.evictable()])?;
    cluster.until("a full cache", || {
        Ok(count_passes(&cluster, "stream")? >= 1 && count_passes(&cluster, "online")? >= 1)
    })?;

    // Measure with the policy.
    let passes_at_start = count_passes(&cluster, "stream")?;
    let refaults_with = measure_refaults(&cluster)?;
    let passes_at_switch = count_passes(&cluster, "stream")?;
    let reclaimed_mib = cluster.metric("plimsoll_besteffort_reclaimed_bytes_total", &[])? / MIB;
    let at_limit = [("cause", "limit")];
    let stall_seconds = cluster.metric("plimsoll_reclaim_stall_seconds_total", &at_limit)?;

    // Measure without it.
    cluster.run("delete colocationpolicy test")?;
    let refaults_without = measure_refaults(&cluster)?;
    let passes_at_end = count_passes(&cluster, "stream")?;

    eprintln!(
        "refaults: {refaults_with} with and {refaults_without} without; \
         passes of the streamer: {} and {}; \
         {reclaimed_mib:.0} MiB reclaimed; {stall_seconds:.2} s of stalls",
        passes_at_switch - passes_at_start,
        passes_at_end - passes_at_switch,
    );

    // The streamer does real harm without the policy, and at most a fifth as much with it.
    ensure!(refaults_without > 10_000);
    ensure!(5 * refaults_with <= refaults_without);
    ensure!(cluster.events("Evict")?.is_empty());
    ensure!(cluster.is_running("online")?);
    ensure!(cluster.is_running("stream")?);
    Ok(())
}
