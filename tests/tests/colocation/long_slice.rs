//! Tests that the chart's agent gives the long slice to the threads that a real runtime starts.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::Kernel;

const SCHED_NORMAL: &str = "0";
const SCHED_BATCH: &str = "3";

/// Returns the scheduling policy of each thread of a pod's containers, the sandbox among them.
fn policies(cluster: &Cluster, pod_dir: &str) -> Result<Vec<String>> {
    let listing = cluster.exec(&format!(
        "for thread in $(cat {pod_dir}/*/cgroup.threads); do \
         sed -n 's/^policy *: *//p' /proc/$thread/sched || true; done"
    ))?;
    Ok(listing.lines().map(String::from).collect())
}

#[test]
#[ignore = "needs the lab"]
fn containers_and_exec_sessions_get_the_slice_until_the_agent_stops() -> Result<()> {
    let cluster = Cluster::clean()?;
    if cluster.options().kernel == Kernel::V6_1 {
        eprintln!("skipped: the long slice needs Linux 6.12");
        return Ok(());
    }
    cluster.colocate(&json!({}))?;
    cluster.start(&[Workload::idle("offline")])?;
    let pod_dir = cluster.pod_dir(&cluster.pod("offline")?)?;

    // The session ends at once, and leaves a busy process behind.
    let threads_before = policies(&cluster, &pod_dir)?.len();
    let script = "(while :; do sleep 1; done) >/dev/null 2>&1 &";
    cluster.kubectl(&["exec", "offline", "--", "sh", "-c", script])?;
    cluster.until("the slice on every thread", || {
        let policies = policies(&cluster, &pod_dir)?;
        Ok(policies.len() > threads_before && policies.iter().all(|policy| policy == SCHED_BATCH))
    })?;

    cluster.without_agent("TERM", || {
        let policies = policies(&cluster, &pod_dir)?;
        let is_default = policies.iter().all(|policy| policy == SCHED_NORMAL);
        ensure!(is_default && !policies.is_empty(), "{policies:?}");
        Ok(())
    })
}
