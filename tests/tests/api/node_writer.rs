//! Tests of the agent's writes to its Node that concern pods which are not yet bound.

use anyhow::{Context, Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::Workload;
use serde_json::json;
use xtask::lab::NODE;

use crate::support::{
    DOUBLED_MILLICORES, allocatable_millicores, ensure_fails_with, lab_with_node, set_cpu_ratio,
    until_allocatable_is,
};

#[test]
#[ignore = "needs a lab with no guest"]
fn a_cut_leaves_enough_for_a_pod_that_waits_for_its_volume() -> Result<()> {
    let lab = lab_with_node(&["admission=policy"])?;
    let tree = Tree::create("nominated")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    set_cpu_ratio(&lab, 2.0)?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;

    // The test nominates the pod, as the scheduler of Kubernetes 1.35 does before a slow bind. The
    // scheduler's name keeps the real scheduler from binding it.
    lab.create(
        &Workload::idle("slow")
            .request("cpu", "3")
            .with("spec schedulerName", "test"),
    )?;
    let nomination = json!({"status": {"nominatedNodeName": NODE}});
    lab.patch("pod slow -n default --subresource=status", &nomination)?;

    set_cpu_ratio(&lab, 1.0)?;
    lab.until_node("the cut", |node| {
        node.status.allocatable.cpu.0 < DOUBLED_MILLICORES
    })?;

    let remaining = allocatable_millicores(&lab)?;
    ensure!(remaining >= 3000, "the cut left {remaining}m");
    Ok(())
}

/// An agent briefly swaps its taints for a cordon, so that a DaemonSet can place its pod. The
/// annotation `plimsoll.dev/cordoned` says that the cordon is Plimsoll's.
#[test]
#[ignore = "needs a lab with no guest"]
fn a_new_agent_lifts_its_predecessors_cordon_and_cannot_lift_another() -> Result<()> {
    const CORDONED: &str = "plimsoll.dev/cordoned";
    let lab = lab_with_node(&[])?;
    let node = format!("node {NODE}");

    // The Node is as an agent that died during such a swap would leave it.
    let suspended_taints = json!({"version": 1, "taints": ["load"]}).to_string();
    let annotations = json!({"plimsoll.dev/suspended-taints": suspended_taints, CORDONED: "true"});
    let swap = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}});
    lab.patch(&node, &swap)?;

    let tree = Tree::create("cordon")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.until("a schedulable node", || {
        Ok(lab.get(&node)?["spec"]["unschedulable"].is_null())
    })?;
    ensure!(!lab.node()?.annotations.contains_key(CORDONED));

    // The agent's token can neither lift an operator's cordon, nor claim it as its own.
    lab.run(&format!("cordon {NODE}"))?;
    let as_agent = lab.as_agent()?;
    let uncordon = json!({"spec": {"unschedulable": null}});
    let claim = json!({"metadata": {"annotations": {CORDONED: "true"}}});
    for change in [uncordon, claim] {
        let outcome = lab.patch(&format!("{node} {as_agent}"), &change);
        ensure_fails_with(outcome, "its own cordon").with_context(|| change.to_string())?;
    }
    Ok(())
}
