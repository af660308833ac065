//! What a tenant's pod can and cannot switch off.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{installed, look_alike, make_pressure_easy};

fn is_throttling(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.quota()?.is_some() && cluster.metric("plimsoll_rival_active", &[])? == 0.0)
}

#[test]
#[ignore = "needs the lab"]
fn only_another_agent_with_the_rights_stops_the_agent_and_a_value_overrules_that() -> Result<()> {
    let cluster = installed(&[])?;
    cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", &json!({}))?;
    cluster.until("a quota", || is_throttling(&cluster))?;
    cluster.start(&[look_alike("crane-agent", false)])?;
    cluster.throughout(15, "the quota", || is_throttling(&cluster))?;

    let volcanos = look_alike("prod-agent", true)
        .with("spec template spec containers 0 name", "volcano-agent");
    cluster.start(&[volcanos])?;
    cluster.until("no quota", || Ok(cluster.quota()?.is_none()))?;
    cluster.upgrade(&["otherAgents.exclude={default/prod-agent}"])?;
    cluster.until("the quota again", || is_throttling(&cluster))?;
    ensure!(
        !cluster
            .plimsoll(&["doctor"])?
            .contains("another agent governs")
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_observing_agent_leaves_another_projects_taint() -> Result<()> {
    const KEY: &str = "node.katalyst.kubewharf.io/SystemCPU";
    let cluster = installed(&[])?;
    cluster.run(&format!("taint node {NODE} {KEY}:NoSchedule"))?;
    let kept = cluster.throughout(15, "the taint", || cluster.is_tainted(KEY));
    let account = cluster.plimsoll(&["explain", NODE]);
    cluster
        .run(&format!("taint node {NODE} {KEY}-"))
        .and(kept)?;
    ensure!(account?.contains("SystemCPU: the agent does not ask for it"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn system_cores_shields_no_pod_outside_the_systems_namespaces() -> Result<()> {
    let cluster = installed(&[])?;
    let pod = Workload::spinning("shielded", 1)
        .limit("cpu", "200m")
        .evictable();
    cluster.start(&[pod.with(
        "metadata annotations katalyst.kubewharf.io/qos_level",
        "system_cores",
    )])?;
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(
        findings.contains("can be evicted (default/Pod/shielded)"),
        "{findings}"
    );
    cluster.apply_example("pressure-eviction.yaml")?;
    make_pressure_easy(&cluster)?;
    cluster.until("the eviction", || Ok(cluster.pod("shielded")?.is_null()))
}
