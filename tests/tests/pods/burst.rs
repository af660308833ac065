//! A test that CPU burst never stands in kubelet's way.
//!
//! The kernel refuses a CPU quota below a cgroup's burst, so a burst can make kubelet's resize of a
//! pod fail. The agent must then remove the burst. If the agent is dead, the *burst guard*, a
//! second container in its pod, must do so.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;
use xtask::lab::{Cgroup, Kubernetes, NODE};

/// The pod that asks for a burst.
const WEB: &str = "web";

const QUOTA_MICROS_PER_MILLICORE: u64 = 100;

/// Returns the bursts of a pod's cgroup and of those below it, in microseconds, without the zeros.
fn bursts(cluster: &Cluster, app: &str) -> Result<Vec<u64>> {
    let file = match cluster.options().cgroup {
        Cgroup::V1 => "cpu.cfs_burst_us",
        Cgroup::V2 => "cpu.max.burst",
    };
    let dir = cluster.pod_dir(&cluster.pod(app)?)?;
    let text = cluster.exec(&format!("cat {dir}/{file} {dir}/*/{file}"))?;

    let bursts = text.lines().flat_map(str::parse);
    Ok(bursts.filter(|micros| *micros > 0).collect())
}

/// Returns whether [`WEB`] and its container each have a burst as large as the pod's quota.
fn has_full_burst(cluster: &Cluster) -> Result<bool> {
    let dir = cluster.pod_dir(&cluster.pod(WEB)?)?;
    let contents = cluster.read(&dir, cluster.quota_file().name)?;
    let bursts = bursts(cluster, WEB)?;

    let quota: u64 = contents.split(' ').next().unwrap_or_default().parse()?;
    Ok(bursts == [quota, quota])
}

fn has_no_burst(cluster: &Cluster) -> Result<bool> {
    Ok(bursts(cluster, WEB)?.is_empty())
}

/// Changes the CPU limit of [`WEB`] in place, and waits until kubelet has applied it.
fn resize(cluster: &Cluster, millicores: u64) -> Result<()> {
    if cluster.options().kubernetes < Kubernetes::V1_33 {
        eprintln!("SKIPPED: the resize to {millicores}m, which needs Kubernetes 1.33");
        return Ok(());
    }

    let limit = format!("{millicores}m");
    let container = json!({"name": "main", "resources": {"limits": {"cpu": limit}}});
    let patch = json!({"spec": {"containers": [container]}}).to_string();
    cluster.kubectl(&["patch", "pod", WEB, "--subresource=resize", "-p", &patch])?;

    let dir = cluster.pod_dir(&cluster.pod(WEB)?)?;
    let quota_file = cluster.quota_file().name;
    let quota = (millicores * QUOTA_MICROS_PER_MILLICORE).to_string();
    cluster.until(&format!("a limit of {limit}"), || {
        let status = &cluster.pod(WEB)?["status"];
        let is_reported = status["containerStatuses"][0]["resources"]["limits"]["cpu"] == *limit;
        let is_pending = status["conditions"].to_string().contains("PodResize");

        Ok(is_reported && !is_pending && cluster.read(&dir, quota_file)?.starts_with(&quota))
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_bursting_pod_is_resized_down_and_kubelet_restarts_with_the_agent_alive_and_dead() -> Result<()>
{
    let cluster = Cluster::clean()?;
    let limited_pod = |name| {
        Workload::idle(name)
            .request("cpu", "10m")
            .limit("cpu", "500m")
    };
    let web = limited_pod(WEB).with("metadata annotations volcano.sh/enable-quota-burst", "true");

    // Only the annotated pod gets a burst.
    cluster.colocate(&json!({"burst": {}}))?;
    cluster.start(&[web, limited_pod("plain")])?;
    cluster.until("its burst", || has_full_burst(&cluster))?;
    ensure!(bursts(&cluster, "plain")?.is_empty());

    check_resize_with_agent_running(&cluster)?;
    check_resize_with_agent_frozen(&cluster)?;
    check_resize_with_agent_gone(&cluster)?;

    cluster.plimsoll(&["release", NODE])?;
    cluster.until("the release to take it", || has_no_burst(&cluster))?;
    ensure!(cluster.pod(WEB)?["status"]["containerStatuses"][0]["restartCount"] == 0);

    cluster.plimsoll(&["resume", NODE])?;
    Ok(())
}

fn check_resize_with_agent_running(cluster: &Cluster) -> Result<()> {
    resize(cluster, 350)?;
    let resize_errors = cluster.events("ResizeError")?;
    eprintln!("kubelet's refused writes: {resize_errors:?}");
    cluster.exec("systemctl daemon-reload")?;
    cluster.restart_kubelet()?;

    // After a refused write the burst stays off for five minutes, or until the agent starts again.
    // A long run waits that out, which takes longer than one timeout.
    if !is_long_run() && !has_full_burst(cluster)? {
        cluster.signal_agent("TERM")?;
    }
    let await_burst = || cluster.until("its burst again", || has_full_burst(cluster));
    if await_burst().is_err() {
        await_burst()?;
    }

    let explanation = cluster.plimsoll(&["explain", NODE])?;
    ensure!(explanation.contains("given to 1 of 1 pod"));
    Ok(())
}

/// A frozen agent can do nothing, but its pod stays, and with it the burst guard.
fn check_resize_with_agent_frozen(cluster: &Cluster) -> Result<()> {
    cluster.signal_agent("STOP")?;
    let checks = || {
        resize(cluster, 200)?;
        cluster.until("the guard to take the burst", || has_no_burst(cluster))?;
        cluster.exec("systemctl daemon-reload")?;
        cluster.restart_kubelet()
    };
    let outcome = checks();
    let _ = cluster.signal_agent("KILL");
    outcome?;

    cluster.until("its burst from a new agent", || has_full_burst(cluster))
}

fn check_resize_with_agent_gone(cluster: &Cluster) -> Result<()> {
    cluster.without_agent("KILL", || {
        ensure!(has_no_burst(cluster)?, "the burst outlasts the agent's pod");
        resize(cluster, 100)?;
        cluster.restart_kubelet()
    })?;

    cluster.until("its burst once more", || has_full_burst(cluster))
}
