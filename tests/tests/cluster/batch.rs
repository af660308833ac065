//! Tests of batch pods' limits, where cgroup v1 and v2 behave differently.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MIB, Workload};
use serde_json::json;

/// Writes the CPU quota of the agent's pod, in microseconds of each 100 ms.
fn set_agent_quota(cluster: &Cluster, quota: &str) -> Result<()> {
    let dir = cluster.pod_dir(&cluster.agent_pod()?)?;
    let file = cluster.quota_file().name;
    cluster.exec(&format!("echo {quota} > {dir}/{file}"))?;
    Ok(())
}

/// Cgroup v1 takes a memory limit only once usage is below it. This pod fills the page cache faster
/// than the kernel empties it, so one plain write of its limit would not return.
#[test]
#[ignore = "needs the lab"]
fn a_pod_that_keeps_filling_the_cache_is_brought_down_to_its_memory_limit() -> Result<()> {
    const OWN_LIMIT: u64 = 64 * MIB;
    const RAISED_LIMIT: u64 = 96 * MIB;

    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"batch": {}}))?;
    cluster.until_node("batch memory", |node| {
        node.batch
            .is_some_and(|batch| batch.memory > Some(OWN_LIMIT))
    })?;

    let streaming = Workload::streaming("streaming")
        .limit("kubernetes.io/batch-memory", &OWN_LIMIT.to_string());
    cluster.start(&[streaming])?;

    let pod = cluster.pod("streaming")?;
    let dir = Cluster::memory_dir(&cluster.pod_dir(&pod)?);
    let usage_file = cluster.memory_usage_file();
    let limit_file = cluster.memory_limit_file();

    // The pod and its one container each have the limit. The sandbox has none.
    let find_limited = format!("grep -lx {OWN_LIMIT} {dir}/{limit_file} {dir}/*/{limit_file} || :");
    let both_are_limited = || Ok(cluster.exec(&find_limited)?.lines().count() == 2);
    cluster.until("the limits", both_are_limited)?;

    // A pod that starts while the node has no agent gets past its limit in the same way.
    cluster.signal_agent("STOP")?;
    let overshoot = || {
        cluster.exec(&format!(
            "for file in $({find_limited}); do echo {RAISED_LIMIT} > $file; done"
        ))?;
        cluster.until("a cache past the limit", || {
            let usage: u64 = cluster.read(&dir, usage_file)?.parse()?;
            Ok(usage > RAISED_LIMIT - 8 * MIB)
        })?;

        // On a large node the pod has several times the CPU of the one thread that reclaims.
        // Slowing the agent has the same effect here.
        set_agent_quota(&cluster, "25000")
    };
    let outcome = overshoot();
    cluster.signal_agent("CONT")?;
    outcome?;

    let outcome = cluster.until("the limits to return", both_are_limited);
    set_agent_quota(&cluster, cluster.quota_file().unlimited)?;
    outcome?;

    let pod = cluster.pod("streaming")?;
    ensure!(pod["status"]["containerStatuses"][0]["restartCount"] == 0);
    ensure!(cluster.is_running("streaming")?);

    cluster.run("delete pod streaming -n default")?;
    Ok(())
}
