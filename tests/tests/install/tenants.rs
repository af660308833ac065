//! Tests of what a tenant's pod can and cannot switch off.
//!
//! Plimsoll's agent stands down when another project's agent, a *rival*, manages the same cgroups.

use anyhow::{Result, ensure};
use plimsoll_tests::{CPU_PRESSURE_TAINT, Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{Privilege, fake_agent, installed, lower_cpu_pressure_threshold};

/// Returns whether the agent has set a quota, and sees no rival.
fn is_throttling(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.quota()?.is_some() && cluster.metric("plimsoll_rival_active", &[])? == 0.0)
}

#[test]
#[ignore = "needs the lab"]
fn only_another_agent_with_the_rights_stops_the_agent_and_a_value_overrules_that() -> Result<()> {
    let cluster = installed(&[])?;
    cluster.colocate(&json!({}))?;
    cluster.until("a quota", || is_throttling(&cluster))?;

    // A rival's name is not enough, since any tenant can use it.
    cluster.start(&[fake_agent("crane-agent", Privilege::Unprivileged)])?;
    cluster.throughout(15, "the quota", || is_throttling(&cluster))?;

    // A privileged pod is a rival, even if only its container has the name.
    let volcano_agent = fake_agent("prod-agent", Privilege::Privileged)
        .with("spec template spec containers 0 name", "volcano-agent");
    cluster.start(&[volcano_agent])?;
    cluster.until("no quota", || Ok(cluster.quota()?.is_none()))?;

    cluster.upgrade(&["otherAgents.exclude={default/prod-agent}"])?;
    cluster.until("the quota again", || is_throttling(&cluster))?;
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(!findings.contains("another agent governs"));
    Ok(())
}

/// Katalyst uses the same taint key, so an agent with no policy must not take it for its own.
#[test]
#[ignore = "needs the lab"]
fn an_observing_agent_leaves_another_projects_taint() -> Result<()> {
    let cluster = installed(&[])?;
    cluster.run(&format!(
        "taint node {NODE} {CPU_PRESSURE_TAINT}:NoSchedule"
    ))?;

    let taint_stayed =
        cluster.throughout(15, "the taint", || cluster.is_tainted(CPU_PRESSURE_TAINT));
    let explanation = cluster.plimsoll(&["explain", NODE]);
    cluster.run(&format!("taint node {NODE} {CPU_PRESSURE_TAINT}-"))?;

    taint_stayed?;
    ensure!(explanation?.contains("SystemCPU: the agent does not ask for it"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn system_cores_shields_no_pod_outside_the_systems_namespaces() -> Result<()> {
    let cluster = installed(&[])?;
    let qos_level = "metadata annotations katalyst.kubewharf.io/qos_level";
    let pod = Workload::spinning("shielded", 1)
        .limit("cpu", "200m")
        .evictable()
        .with(qos_level, "system_cores");
    cluster.start(&[pod])?;

    // `doctor` warns that the annotation has no effect in this namespace.
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(
        findings.contains("can be evicted (default/Pod/shielded)"),
        "{findings}"
    );

    cluster.apply_example("pressure-eviction.yaml")?;
    lower_cpu_pressure_threshold(&cluster)?;
    cluster.until("the eviction", || Ok(cluster.pod("shielded")?.is_null()))
}
