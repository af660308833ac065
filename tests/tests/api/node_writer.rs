//! The agent's writes to its Node, with pods that are not bound yet.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, Workload};
use serde_json::json;
use xtask::lab::NODE;

#[test]
#[ignore = "needs a lab with no guest"]
fn a_cut_leaves_room_for_a_pod_that_waits_for_its_volume() -> Result<()> {
    let lab = ApiLab::installed(&["admission=policy"])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("nominated")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    lab.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == 4000
    })?;

    // The test nominates the pod, as the scheduler of Kubernetes 1.35 does before a slow bind.
    lab.create(
        &Workload::idle("slow")
            .request("cpu", "3")
            .with("spec schedulerName", "test"),
    )?;
    let nominated = json!({"status": {"nominatedNodeName": NODE}});
    lab.patch("pod slow -n default --subresource=status", &nominated)?;

    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 1}}))?;
    lab.until_node("the cut", |node| node.status.allocatable.cpu.0 < 4000)?;
    let left = lab.node()?.status.allocatable.cpu.0;
    ensure!(left >= 3000, "the cut left {left}m");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_new_agent_lifts_its_predecessors_cordon_and_cannot_lift_another() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let node = format!("node {NODE}");
    let suspended = json!({"version": 1, "taints": ["load"]}).to_string();
    let annotations =
        json!({"plimsoll.dev/suspended-taints": suspended, "plimsoll.dev/cordoned": "true"});
    lab.patch(
        &node,
        &json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
    )?;

    let tree = Tree::create("cordon")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.until("an open node", || {
        Ok(lab.get(&node)?["spec"]["unschedulable"].is_null())
    })?;
    ensure!(
        !lab.node()?
            .annotations
            .contains_key("plimsoll.dev/cordoned")
    );

    lab.run(&format!("cordon {NODE}"))?;
    let as_agent = lab.as_agent()?;
    for change in [
        json!({"spec": {"unschedulable": null}}),
        json!({"metadata": {"annotations": {"plimsoll.dev/cordoned": "true"}}}),
    ] {
        let refusal = lab.patch(&format!("{node} {as_agent}"), &change).err();
        ensure!(
            format!("{refusal:?}").contains("its own cordon"),
            "{change}: {refusal:?}"
        );
    }
    Ok(())
}
