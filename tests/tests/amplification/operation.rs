//! Tests of what an operator sees and does: the stop line, `pause` and `resume`, and a bad edit.
//!
//! The *stop line* is the use above which the agent taints its node, so that new pods go elsewhere.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, LOAD_TAINT, NAMESPACE, Workload};
use serde_json::json;
use xtask::lab::NODE;

/// The ConfigMap of Volcano's example policy, as kubectl's arguments.
const VOLCANO_POLICY: &str = "configmap volcano-agent-configuration -n kube-system";

/// Counts the writes to Nodes by the agents and the controller.
fn count_node_writes(cluster: &Cluster) -> Result<usize> {
    let writes = cluster.writes_by("plimsoll-")?;
    let node_writes = writes
        .iter()
        .filter(|write| write["objectRef"]["resource"] == "nodes");
    Ok(node_writes.count())
}

#[test]
#[ignore = "needs the lab"]
fn past_the_stop_line_a_pod_waits_until_load_falls_or_the_node_is_paused() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("node-scheduling-config.yaml")?;
    cluster.start(&[Workload::spinning("load", 3).request("cpu", "1500m")])?;
    cluster.until("the taint", || cluster.is_tainted(LOAD_TAINT))?;

    let output = cluster.plimsoll(&["pause", "-l", "kubernetes.io/os=linux"])?;
    ensure!(output.contains("`plimsoll resume`"), "{output}");
    cluster.until("the pause to clear it", || {
        Ok(!cluster.is_tainted(LOAD_TAINT)?)
    })?;
    cluster.plimsoll(&["resume", NODE])?;
    cluster.until("the taint again", || cluster.is_tainted(LOAD_TAINT))?;

    let writes_before = count_node_writes(&cluster)?;
    cluster.create(&Workload::idle("waiting"))?;
    cluster.throughout(25, "a pending pod", || {
        Ok(cluster.pod("waiting")?["spec"]["nodeName"].is_null())
    })?;

    // When the load ends, a single write removes the taint.
    cluster.run("delete pod load -n default")?;
    cluster.until("the pod to be placed", || cluster.is_running("waiting"))?;
    let writes_after = count_node_writes(&cluster)?;
    ensure!(writes_after == writes_before + 1, "the taint flapped");
    Ok(())
}

fn policy_annotation(cluster: &Cluster, key: &str) -> Result<String> {
    Ok(cluster.get(VOLCANO_POLICY)?["metadata"]["annotations"][key].to_string())
}

/// Returns the name of the controller's pod that is the leader.
fn controller_leader(cluster: &Cluster) -> Result<String> {
    cluster.run(&format!(
        "get lease plimsoll-controller -n {NAMESPACE} -o jsonpath={{.spec.holderIdentity}}"
    ))
}

#[test]
#[ignore = "needs the lab"]
fn a_bad_edit_changes_nothing_even_for_an_agent_that_never_saw_the_good_one() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    cluster.until("the good version to be kept", || {
        Ok(policy_annotation(&cluster, "plimsoll.dev/last-good")?.contains("Threshold"))
    })?;

    // The leader is deleted first, so that a new one must handle the bad edit.
    let first_leader = controller_leader(&cluster)?;
    cluster.run(&format!("delete pod {first_leader} -n {NAMESPACE}"))?;

    let truncated_json = r#"{"globalConfig": {"#;
    let bad_edit = json!({"data": {"colocation-config": truncated_json}});
    cluster.patch(VOLCANO_POLICY, &bad_edit)?;
    cluster.until("the edit to be refused", || {
        let status = policy_annotation(&cluster, "plimsoll.dev/status")?;
        Ok(status.contains("LastGoodVersionInForce"))
    })?;
    ensure!(controller_leader(&cluster)? != first_leader);
    ensure!(cluster.plimsoll(&["validate"]).is_err());

    // A new agent with no state folder can get the good version only from the annotation.
    cluster.without_agent("TERM", || cluster.exec("rm -r /var/lib/plimsoll"))?;
    cluster.until("the last good quota", || Ok(cluster.quota()?.is_some()))
}
