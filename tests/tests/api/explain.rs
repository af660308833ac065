//! A test of what policies' conditions and `plimsoll explain` tell an operator about a node's size.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::ApiLab;
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::support::{DOUBLED_MILLICORES, allocatable_millicores, lab_with_node};

/// Applies a `NodeOvercommitConfig` of this name for the node's pool.
fn apply_named_ratio(lab: &ApiLab, name: &str, cpu_ratio: f64) -> Result<()> {
    let policy = json!({
        "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1",
        "kind": "NodeOvercommitConfig",
        "metadata": {"name": name},
        "spec": {
            "nodeOvercommitSelectorVal": "test-pool",
            "resourceOvercommitRatio": {"cpu": cpu_ratio},
        },
    });
    lab.apply(&policy.to_string())?;
    Ok(())
}

/// Waits until the node has this allocatable CPU, and has lost the taint that guards a resize.
fn until_resized_to(lab: &ApiLab, millicores: u64) -> Result<()> {
    lab.until_node(&format!("{millicores}m"), |node| {
        node.status.allocatable.cpu.0 == millicores && node.taints.is_empty()
    })
}

/// Returns one of an object's conditions as `STATUS:MESSAGE`. Both parts are empty if it is absent.
fn condition(lab: &ApiLab, object: &str, condition_type: &str) -> Result<String> {
    let path = format!(r#".status.conditions[?(@.type=="{condition_type}")]"#);
    lab.run(&format!(
        "get {object} -o jsonpath={{{path}.status}}:{{{path}.message}}"
    ))
}

#[test]
#[ignore = "needs a lab with no guest"]
fn conditions_and_explain_say_which_policy_won_and_why() -> Result<()> {
    let lab = lab_with_node(&[])?;
    let tree = Tree::create("explain")?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;

    for out_of_range in [3.5, 0.5] {
        let outcome = apply_named_ratio(&lab, "a-older", out_of_range);
        ensure!(outcome.is_err(), "a ratio of {out_of_range} was taken");
    }

    // Two policies select the node. The newer wins, and the older says so in its status.
    apply_named_ratio(&lab, "a-older", 1.5)?;
    apply_named_ratio(&lab, "test", 2.0)?;
    until_resized_to(&lab, DOUBLED_MILLICORES)?;
    lab.until("the older one to say so", || {
        let superseded = condition(&lab, "noc a-older", "Superseded")?;
        Ok(superseded == "True:by NodeOvercommitConfig test on 1 node")
    })?;
    eprintln!("{}", lab.run("get noc")?);

    let text = lab.plimsoll(&["explain", NODE, "--since", "10m"])?;
    eprintln!("{text}");
    for expected in [
        "Amplification: NodeOvercommitConfig test",
        "2000m × 2.000 = 4000m",
        "a-older is superseded",
        "cpu ratio 2.00",
    ] {
        ensure!(text.contains(expected), "{expected:?} is not in:\n{text}");
    }

    let json: Value = serde_json::from_str(&lab.plimsoll(&["explain", NODE, "-o", "json"])?)?;
    ensure!(json["ratio"]["cpu"] == 2.0, "{json}");
    ensure!(
        json["allocatable"]["cpuMillis"] == DOUBLED_MILLICORES,
        "{json}"
    );

    // A higher ratio waits for as long as the cluster is paused.
    lab.plimsoll(&["pause"])?;
    apply_named_ratio(&lab, "test", 3.0)?;
    lab.throughout(12, "no rise", || {
        Ok(allocatable_millicores(&lab)? == DOUBLED_MILLICORES)
    })?;

    lab.plimsoll(&["resume"])?;
    until_resized_to(&lab, 6000)
}
