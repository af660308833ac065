//! Amplification, the quota, the taint and eviction, each by its policy.

use anyhow::{Result, ensure};
use plimsoll_core::model::Amount;
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::Driver;

const CPU_TAINT: &str = "node.katalyst.kubewharf.io/SystemCPU";

#[test]
#[ignore = "needs the lab"]
fn pods_run_past_the_real_size_and_an_edit_needs_no_restart() -> Result<()> {
    let cluster = Cluster::clean()?;
    let (real, agent) = (cluster.node()?.real, cluster.agent_pod()?);
    // The dynamic CPU ratio depends on how fast the host emulates Plimsoll's own pods.
    let [one, two] = ["one", "two"].map(|name| Workload::idle(name).request("memory", "1450Mi"));
    cluster.start(&[one])?;
    cluster.create(&two)?;
    cluster.until("the scheduler to find no room for a second pod", || {
        Ok(cluster.pod("two")?["status"]["conditions"]
            .to_string()
            .contains("Insufficient memory"))
    })?;
    cluster.apply_example("node-overcommit-config.yaml")?;
    cluster.until("room for it", || cluster.is_running("two"))?;
    ensure!(real.allocatable.memory.0 < 2900 << 20 && cluster.node()?.real == real);

    let edit = json!({"spec": {"overcommitStrategyType": "static", "resourceOvercommitRatio": {"cpu": 3}}});
    cluster.patch("noc nodeovercommit-test", &edit)?;
    cluster.until_node("the edited ratio", |node| {
        node.status.allocatable.cpu == real.allocatable.cpu.scale(3.0)
            && node.status.capacity.cpu == real.capacity.cpu.scale(3.0)
            && node.status.allocatable.memory == real.allocatable.memory.scale(1.5)
    })?;
    ensure!(
        cluster.agent_pod()?["status"]["containerStatuses"] == agent["status"]["containerStatuses"]
    );
    ensure!(
        cluster
            .events("Amplify")?
            .iter()
            .any(|event| event.contains("cpu ratio 3.00, set by the static ratio"))
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_quota_follows_online_load_and_outlasts_a_reload() -> Result<()> {
    let cluster = Cluster::clean()?;
    ensure!(cluster.quota()?.is_none());
    let budget = cluster.node()?.real.allocatable.cpu.scale(0.8).0;
    let near = |goal: u64| {
        Ok(cluster
            .quota()?
            .is_some_and(|quota| quota.abs_diff(goal) <= 150))
    };
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    cluster.until("the whole budget", || near(budget))?;
    cluster.start(&[Workload::spinning("online", 1).request("cpu", "500m")])?;
    cluster.until("a core less", || near(budget - 1000))?;

    // With the agent frozen, only systemd itself can have kept the quota.
    cluster.signal_agent("STOP")?;
    let kept = cluster
        .exec("systemctl daemon-reload")
        .and_then(|_| cluster.quota());
    cluster.signal_agent("CONT")?;
    ensure!(kept?.is_some(), "the reload wiped the quota");
    cluster.exec("systemctl daemon-reload")?;
    cluster.until("the same quota after a reload", || near(budget - 1000))?;

    cluster.run("delete pod online -n default")?;
    cluster.until("the whole budget again", || near(budget))?;
    if cluster.options().driver == Driver::Systemd {
        let unit = "systemctl show kubepods-besteffort.slice --property CPUQuotaPerSecUSec --value";
        cluster.until("systemd to know of it", || {
            Ok(cluster.exec(unit)?.starts_with("1."))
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
    // It ranks first, so only the scope saves it. It is small, since an emulated kubelet and
    // containerd can take a third of the node, and the rest must be under the bound.
    let kept = Workload::spinning("kept", 1).limit("cpu", "250m").with(
        "metadata annotations katalyst.kubewharf.io/qos_level",
        "reclaimed_cores",
    );
    cluster.start(&[kept])?;
    cluster.start(&[Workload::spinning("evictable", 2)
        .request("cpu", "500m")
        .evictable()])?;

    cluster.until("the taint", || cluster.is_tainted(CPU_TAINT))?;
    cluster.until("the eviction", || Ok(cluster.pod("evictable")?.is_null()))?;
    cluster.until("the taint to clear", || Ok(!cluster.is_tainted(CPU_TAINT)?))?;
    ensure!(cluster.is_running("kept")?);
    let events = cluster.events("Evict")?;
    for subject in [
        "evictable: evicted default/evictable",
        "lab-node: evicted default/evictable",
    ] {
        ensure!(
            events.iter().any(|event| event.starts_with(subject)),
            "{events:?}"
        );
    }
    let labels = [("reason", "cpu_pressure"), ("outcome", "evicted")];
    ensure!(cluster.metric("plimsoll_evictions_total", &labels)? == 1.0);
    Ok(())
}
