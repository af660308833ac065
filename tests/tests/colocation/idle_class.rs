//! The idle class goes where kubelet can still start.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::Driver;

#[test]
#[ignore = "needs the lab"]
fn kubelet_restarts_with_the_agent_alive_or_not_and_sigterm_lifts_everything() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"cpu": {"fixedBudget": true}}))?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))?;
    // Starting a pod under a quota must work too.
    cluster.start(&[Workload::idle("offline")])?;
    let root = cluster.best_effort_dir();
    let idle_dir = match cluster.options().driver {
        Driver::Systemd => root.into(),
        Driver::Cgroupfs => cluster.pod_dir(&cluster.pod("offline")?)?,
    };
    let is_idle = || Ok(cluster.read(&idle_dir, "cpu.idle")? == "1");
    cluster.until("the idle class", is_idle)?;

    cluster.restart_kubelet()?;
    cluster.until("the idle class after kubelet's reset", is_idle)?;
    // A frozen agent leaves what a killed one would.
    cluster.signal_agent("STOP")?;
    let restarted = cluster.restart_kubelet();
    cluster.signal_agent("CONT")?;
    restarted?;
    cluster.until("the idle class again", is_idle)?;

    let lifted = cluster.without_agent("TERM", || {
        cluster.exec("systemctl daemon-reload")?;
        Ok((
            cluster.quota()?,
            is_idle()?,
            cluster.read(&idle_dir, "cpu.weight")?,
        ))
    })?;
    ensure!(lifted == (None, false, "1".into()), "{lifted:?}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_best_effort_system_pod_is_never_idle() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster
        .colocate(&json!({"cpu": {"fixedBudget": false, "latencyGuard": {"enabled": false}}}))?;
    let system = Workload::idle("proxy").with("spec priorityClassName", "system-node-critical");
    cluster.start(&[Workload::idle("offline"), system])?;
    let dirs = [
        cluster.best_effort_dir().into(),
        cluster.pod_dir(&cluster.pod("proxy")?)?,
        cluster.pod_dir(&cluster.pod("offline")?)?,
    ];
    let classes = || cluster.exec(&format!("cat {}/cpu.idle", dirs.join("/cpu.idle ")));
    cluster.until("the other pod alone to be idle", || {
        Ok(classes()?.split_whitespace().eq(["0", "0", "1"]))
    })?;
    cluster.exec("systemctl daemon-reload")?;
    ensure!(classes()?.split_whitespace().eq(["0", "0", "1"]) && cluster.quota()?.is_none());
    Ok(())
}
