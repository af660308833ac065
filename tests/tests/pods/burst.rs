//! A burst must never stand in kubelet's way.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;
use xtask::lab::{Cgroup, Kubernetes, NODE};

/// Of the pod's cgroup and those below it, in microseconds, without the zeros.
fn bursts(cluster: &Cluster, app: &str) -> Result<Vec<u64>> {
    let file = if cluster.options().cgroup == Cgroup::V1 {
        "cpu.cfs_burst_us"
    } else {
        "cpu.max.burst"
    };
    let dir = cluster.pod_dir(&cluster.pod(app)?)?;
    let text = cluster.exec(&format!("cat {dir}/{file} {dir}/*/{file}"))?;
    Ok(text
        .lines()
        .flat_map(str::parse)
        .filter(|micros| *micros > 0)
        .collect())
}

fn resize(cluster: &Cluster, millis: u64) -> Result<()> {
    if cluster.options().kubernetes < Kubernetes::V1_33 {
        eprintln!("SKIPPED: the resize to {millis}m, which needs Kubernetes 1.33");
        return Ok(());
    }
    let limit = format!("{millis}m");
    let change = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": limit}}}]}});
    cluster.kubectl(&[
        "patch",
        "pod",
        "web",
        "--subresource=resize",
        "-p",
        &change.to_string(),
    ])?;
    let (dir, file) = (
        cluster.pod_dir(&cluster.pod("web")?)?,
        cluster.quota_file().name,
    );
    cluster.until(&format!("a limit of {limit}"), || {
        let status = &cluster.pod("web")?["status"];
        Ok(
            status["containerStatuses"][0]["resources"]["limits"]["cpu"] == *limit
                && !status["conditions"].to_string().contains("PodResize")
                && cluster
                    .read(&dir, file)?
                    .starts_with(&format!("{}", millis * 100)),
        )
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_bursting_pod_is_resized_down_and_kubelet_restarts_with_the_agent_alive_and_dead() -> Result<()>
{
    let cluster = Cluster::clean()?;
    let limited = |name| {
        Workload::idle(name)
            .request("cpu", "10m")
            .limit("cpu", "500m")
    };
    let web = limited("web").with("metadata annotations volcano.sh/enable-quota-burst", "true");
    cluster.colocate(&json!({"burst": {}}))?;
    cluster.start(&[web, limited("plain")])?;
    let is_full = || {
        let quota = cluster.read(
            &cluster.pod_dir(&cluster.pod("web")?)?,
            cluster.quota_file().name,
        )?;
        Ok(bursts(&cluster, "web")?
            == [quota.split(' ').next().unwrap_or_default().parse::<u64>()?; 2])
    };
    cluster.until("its burst", is_full)?;
    ensure!(bursts(&cluster, "plain")?.is_empty());

    resize(&cluster, 350)?;
    eprintln!(
        "kubelet's refused writes: {:?}",
        cluster.events("ResizeError")?
    );
    cluster.exec("systemctl daemon-reload")?;
    cluster.restart_kubelet()?;
    // After a refused write it stays away for five minutes, or until the agent starts again.
    if !is_long_run() && !is_full()? {
        cluster.signal_agent("TERM")?;
    }
    cluster
        .until("its burst again", is_full)
        .or_else(|_| cluster.until("its burst again", is_full))?;
    ensure!(
        cluster
            .plimsoll(&["explain", NODE])?
            .contains("given to 1 of 1 pod")
    );

    // A frozen agent can do nothing, and its pod stays.
    cluster.signal_agent("STOP")?;
    let outcome = (|| {
        resize(&cluster, 200)?;
        cluster.until("the guard to take the burst", || {
            Ok(bursts(&cluster, "web")?.is_empty())
        })?;
        cluster.exec("systemctl daemon-reload")?;
        cluster.restart_kubelet()
    })();
    let _ = cluster.signal_agent("KILL");
    outcome?;
    cluster.until("its burst from a new agent", is_full)?;

    cluster.without_agent("KILL", || {
        ensure!(
            bursts(&cluster, "web")?.is_empty(),
            "the burst outlasts the agent's pod"
        );
        resize(&cluster, 100)?;
        cluster.restart_kubelet()
    })?;
    cluster.until("its burst once more", is_full)?;
    cluster.plimsoll(&["release", NODE])?;
    cluster.until("the release to take it", || {
        Ok(bursts(&cluster, "web")?.is_empty())
    })?;
    ensure!(cluster.pod("web")?["status"]["containerStatuses"][0]["restartCount"] == 0);
    cluster.plimsoll(&["resume", NODE]).map(drop)
}
