//! Tests of the agent's four actions, each under its example policy: amplifying the node, setting
//! the best-effort CPU quota, tainting the node, and evicting a pod.

use anyhow::{Result, ensure};
use plimsoll_core::model::Amount;
use plimsoll_tests::{CPU_PRESSURE_TAINT, Cluster, MIB, Workload};
use serde_json::json;
use xtask::lab::Driver;

/// How far the quota may be from the expected one, in millicores.
const QUOTA_TOLERANCE: u64 = 150;

#[test]
#[ignore = "needs the lab"]
fn pods_run_past_the_real_size_and_an_edit_needs_no_restart() -> Result<()> {
    let cluster = Cluster::clean()?;
    let real = cluster.node()?.real;
    let agent_before = cluster.agent_pod()?;

    // Two pods request more memory than the node has. They do not request CPU, because the dynamic
    // CPU ratio depends on how fast the host emulates Plimsoll's own pods.
    let large_pod = |name| Workload::idle(name).request("memory", "1450Mi");
    cluster.start(&[large_pod("one")])?;
    cluster.create(&large_pod("two"))?;
    cluster.until("the scheduler to find no room for a second pod", || {
        let conditions = cluster.pod("two")?["status"]["conditions"].to_string();
        Ok(conditions.contains("Insufficient memory"))
    })?;

    // Amplification lets the second pod in, and the recorded real size stays as it was.
    cluster.apply_example("node-overcommit-config.yaml")?;
    cluster.until("room for it", || cluster.is_running("two"))?;
    ensure!(real.allocatable.memory.0 < 2900 * MIB);
    ensure!(cluster.node()?.real == real);

    // The running agent applies an edit. The memory ratio of 1.5 is still the example's.
    let edit = json!({
        "spec": {"overcommitStrategyType": "static", "resourceOvercommitRatio": {"cpu": 3}},
    });
    cluster.patch("noc nodeovercommit-test", &edit)?;
    cluster.until_node("the edited ratio", |node| {
        node.status.allocatable.cpu == real.allocatable.cpu.scale(3.0)
            && node.status.capacity.cpu == real.capacity.cpu.scale(3.0)
            && node.status.allocatable.memory == real.allocatable.memory.scale(1.5)
    })?;

    let agent_after = cluster.agent_pod()?;
    ensure!(
        agent_after["status"]["containerStatuses"] == agent_before["status"]["containerStatuses"]
    );
    ensure!(cluster.has_event("Amplify", "may now fill the node up to cpu 6000m")?);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_quota_follows_online_load_and_outlasts_a_reload() -> Result<()> {
    let cluster = Cluster::clean()?;
    ensure!(cluster.quota()?.is_none());

    // The example gives best-effort pods 80% of the node, less what online pods use.
    let budget = cluster.node()?.real.allocatable.cpu.scale(0.8).0;
    let quota_is_near = |expected: u64| {
        let quota = cluster.quota()?;
        Ok(quota.is_some_and(|quota| quota.abs_diff(expected) <= QUOTA_TOLERANCE))
    };
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    cluster.until("the whole budget", || quota_is_near(budget))?;

    cluster.start(&[Workload::spinning("online", 1).request("cpu", "500m")])?;
    cluster.until("a core less", || quota_is_near(budget - 1000))?;

    // A reload makes systemd write its slices' cgroup files again. With the agent frozen, only
    // systemd itself can have kept the quota.
    cluster.signal_agent("STOP")?;
    let quota_after_reload = cluster
        .exec("systemctl daemon-reload")
        .and_then(|_| cluster.quota());
    cluster.signal_agent("CONT")?;
    ensure!(quota_after_reload?.is_some(), "the reload wiped the quota");

    cluster.exec("systemctl daemon-reload")?;
    cluster.until("the same quota after a reload", || {
        quota_is_near(budget - 1000)
    })?;

    // The quota recovers when the load ends, and systemd's copy follows to between 1 and 2 cores.
    cluster.run("delete pod online -n default")?;
    cluster.until("the whole budget again", || quota_is_near(budget))?;
    if cluster.options().driver == Driver::Systemd {
        let show_quota =
            "systemctl show kubepods-besteffort.slice --property CPUQuotaPerSecUSec --value";
        cluster.until("systemd to know of it", || {
            Ok(cluster.exec(show_quota)?.starts_with("1."))
        })?;

        // Such a quota has a long period, which systemd would otherwise reset with each write.
        let show_period =
            "systemctl show kubepods-besteffort.slice --property CPUQuotaPeriodUSec --value";
        cluster.until("systemd to know of its period", || {
            let period = cluster.exec(show_period)?;
            Ok(!["infinity", "100ms"].contains(&period.trim()))
        })?;
    }

    cluster.run("delete configmap volcano-agent-configuration -n kube-system")?;
    cluster.until("no quota", || Ok(cluster.quota()?.is_none()))
}

#[test]
#[ignore = "needs the lab"]
fn sustained_load_taints_the_node_and_evicts_the_evictable_pod() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("pressure-eviction.yaml")?;

    // This pod ranks first as a victim, so only the policy's scope saves it. It is small, since an
    // emulated kubelet and containerd can take a third of the node, and what remains after the
    // eviction must be under the threshold.
    let kept = Workload::spinning("kept", 1).limit("cpu", "250m").with(
        "metadata annotations katalyst.kubewharf.io/qos_level",
        "reclaimed_cores",
    );
    cluster.start(&[kept])?;

    let evictable = Workload::spinning("evictable", 2)
        .request("cpu", "500m")
        .evictable();
    cluster.start(&[evictable])?;

    cluster.until("the taint", || cluster.is_tainted(CPU_PRESSURE_TAINT))?;
    cluster.until("the eviction", || Ok(cluster.pod("evictable")?.is_null()))?;
    cluster.until("the taint to clear", || {
        Ok(!cluster.is_tainted(CPU_PRESSURE_TAINT)?)
    })?;
    ensure!(cluster.is_running("kept")?);

    // The eviction is reported on the pod, on the Node, and in the metrics.
    let events = cluster.events("Evict")?;
    for expected in [
        "evictable: evicted default/evictable",
        "lab-node: evicted default/evictable",
    ] {
        let is_reported = events.iter().any(|event| event.starts_with(expected));
        ensure!(is_reported, "{events:?}");
    }
    let labels = [("reason", "cpu_pressure"), ("outcome", "evicted")];
    ensure!(cluster.metric("plimsoll_evictions_total", &labels)? == 1.0);
    Ok(())
}
