//! Tests that the agent sets `cpu.idle` only on cgroups where kubelet can still start.
//!
//! The kernel refuses a weight for an idle cgroup, and a starting kubelet writes one to the
//! best-effort root. With the cgroupfs driver, `idleClass: true` therefore goes on each pod.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::Driver;

#[test]
#[ignore = "needs the lab"]
fn kubelet_restarts_with_the_agent_alive_or_not_and_sigterm_lifts_everything() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"cpu": {"fixedBudget": true, "idleClass": true}}))?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))?;

    // The pod starts after the quota is set, because that must work too.
    cluster.start(&[Workload::idle("offline")])?;
    let idle_dir = match cluster.options().driver {
        Driver::Systemd => cluster.best_effort_dir().to_owned(),
        Driver::Cgroupfs => cluster.pod_dir(&cluster.pod("offline")?)?,
    };
    let is_idle = || Ok(cluster.read(&idle_dir, "cpu.idle")? == "1");
    cluster.until("the idle class", is_idle)?;

    cluster.restart_kubelet()?;
    cluster.until("the idle class after kubelet's reset", is_idle)?;

    // A frozen agent leaves the cgroups as a killed one would.
    cluster.signal_agent("STOP")?;
    let outcome = cluster.restart_kubelet();
    cluster.signal_agent("CONT")?;
    outcome?;
    cluster.until("the idle class again", is_idle)?;

    // After a clean shutdown, not even a reload of systemd brings a setting back.
    cluster.without_agent("TERM", || {
        cluster.exec("systemctl daemon-reload")?;
        let quota = cluster.quota()?;
        let is_still_idle = is_idle()?;
        let weight = cluster.read(&idle_dir, "cpu.weight")?;

        ensure!(
            quota.is_none() && !is_still_idle && weight == "1",
            "quota {quota:?}, idle {is_still_idle}, weight {weight}"
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_best_effort_system_pod_is_never_idle() -> Result<()> {
    let cluster = Cluster::clean()?;
    let policy = json!({"cpu": {"fixedBudget": false, "idleClass": true, "latencyGuard": {"enabled": false}}});
    cluster.colocate(&policy)?;
    let system_pod = Workload::idle("proxy").with("spec priorityClassName", "system-node-critical");
    cluster.start(&[Workload::idle("offline"), system_pod])?;

    // An idle root or a quota would hold back the system pod too, so neither may be set.
    let root = cluster.best_effort_dir();
    let system_dir = cluster.pod_dir(&cluster.pod("proxy")?)?;
    let offline_dir = cluster.pod_dir(&cluster.pod("offline")?)?;
    let only_offline_is_idle = || {
        let flags = cluster.exec(&format!(
            "cat {root}/cpu.idle {system_dir}/cpu.idle {offline_dir}/cpu.idle"
        ))?;
        Ok(flags.split_whitespace().eq(["0", "0", "1"]))
    };
    cluster.until("the other pod alone to be idle", only_offline_is_idle)?;

    cluster.exec("systemctl daemon-reload")?;
    ensure!(only_offline_is_idle()?);
    ensure!(cluster.quota()?.is_none());
    Ok(())
}
