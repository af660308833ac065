//! An online pod's cache beside a best-effort pod that streams files.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;

const WINDOW: Duration = Duration::from_secs(100);

/// Reads a sparse file again and again, which fills the cache and needs no disk.
/// Each part is read twice, as when a job checks and then uses it: the kernel
/// by itself drops what is read only once.
fn reading(name: &str, mib: u64, pause: u64) -> Workload {
    let part = "dd if=/file of=/dev/null bs=1M count=100 skip=$at 2>/dev/null";
    let read = format!("for at in $(seq 0 100 {mib}); do {part}; {part}; done; echo read");
    Workload::new(
        name,
        &format!("truncate -s {mib}M /file; while :; do {read}; sleep {pause}; done"),
    )
}

/// The online pod's, in one window.
fn refaults(cluster: &Cluster) -> Result<u64> {
    let dir = cluster.pod_dir(&cluster.pod("online")?)?;
    let count = || {
        let text = cluster.exec(&format!(
            "awk '/^workingset_refault_file/ {{print $2}}' {dir}/memory.stat"
        ))?;
        anyhow::Ok(text.trim().parse::<u64>()?)
    };
    let before = count()?;
    sleep(WINDOW);
    Ok(count()? - before)
}

#[test]
#[ignore = "needs the lab"]
fn best_effort_cache_goes_first_and_nothing_is_evicted() -> Result<()> {
    let cluster = Cluster::clean()?;
    let passes = |name: &str| {
        anyhow::Ok(
            cluster
                .run(&format!("logs {name} -n default"))?
                .lines()
                .count(),
        )
    };
    cluster.apply_example("pressure-eviction.yaml")?;
    let no_cpu_rule = json!({"cpuSystemPressureEvictionConfig": {"enableCPUSystemPressureEviction": false}, "memoryPressureEvictionConfig": {}});
    cluster.patch(
        "aqc katalyst-config -n katalyst-system",
        &json!({"spec": {"config": {"evictionConfig": no_cpu_rule}}}),
    )?;
    cluster.colocate(&json!({"cpu": {"enabled": false}, "cacheFirst": {}}))?;
    let online = reading("online", 400, 45)
        .request("cpu", "100m")
        .request("memory", "700Mi");
    cluster.start(&[online.evictable(), reading("stream", 6000, 0).evictable()])?;
    cluster.until("a full cache", || {
        Ok(passes("stream")? >= 1 && passes("online")? >= 1)
    })?;

    let (start, with) = (passes("stream")?, refaults(&cluster)?);
    let (middle, reclaimed) = (
        passes("stream")?,
        cluster.metric("plimsoll_besteffort_reclaimed_bytes_total", &[])?,
    );
    let stalled = cluster.metric(
        "plimsoll_reclaim_stall_seconds_total",
        &[("cause", "limit")],
    )?;
    cluster.run("delete colocationpolicy test")?;
    let without = refaults(&cluster)?;
    eprintln!(
        "refaults: {with} with and {without} without; passes of the streamer: {} and {}; {:.0} MiB reclaimed; {stalled:.2} s of stalls",
        middle - start,
        passes("stream")? - middle,
        reclaimed / f64::from(1 << 20)
    );
    ensure!(without > 10_000 && 5 * with <= without);
    ensure!(
        cluster.events("Evict")?.is_empty()
            && cluster.is_running("online")?
            && cluster.is_running("stream")?
    );
    Ok(())
}
