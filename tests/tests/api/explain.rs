//! What an operator is told about a node's size.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, Cluster};
use serde_json::{Value, json};
use xtask::lab::NODE;

fn set_ratio(cluster: &Cluster, name: &str, cpu: f64) -> Result<()> {
    let policy = json!({
        "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1",
        "kind": "NodeOvercommitConfig",
        "metadata": {"name": name},
        "spec": {"nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"cpu": cpu}},
    });
    cluster.apply(&policy.to_string()).map(drop)
}

fn until_allocatable_is(cluster: &Cluster, millis: u64) -> Result<()> {
    cluster.until_node(&format!("{millis}m"), |node| {
        node.status.allocatable.cpu.0 == millis && node.taints.is_empty()
    })
}

/// The condition's status and message, or nothing.
fn condition(cluster: &Cluster, object: &str, name: &str) -> Result<String> {
    let of = |field| format!("{{.status.conditions[?(@.type==\"{name}\")].{field}}}");
    cluster.run(&format!(
        "get {object} -o jsonpath={}:{}",
        of("status"),
        of("message")
    ))
}

#[test]
#[ignore = "needs a lab with no guest"]
fn conditions_and_explain_say_which_policy_won_and_why() -> Result<()> {
    let cluster = ApiLab::installed(&[])?;
    cluster.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("explain")?;
    let _controller = cluster.start_controller()?;
    let _agent = cluster.start_agent(NODE, &tree)?;

    for refused in [3.5, 0.5] {
        ensure!(
            set_ratio(&cluster, "a-older", refused).is_err(),
            "a ratio of {refused} was taken"
        );
    }
    set_ratio(&cluster, "a-older", 1.5)?;
    set_ratio(&cluster, "test", 2.0)?;
    until_allocatable_is(&cluster, 4000)?;
    cluster.until("the older one to say so", || {
        Ok(condition(&cluster, "noc a-older", "Superseded")?
            == "True:by NodeOvercommitConfig test on 1 node")
    })?;
    eprintln!("{}", cluster.run("get noc")?);

    let text = cluster.plimsoll(&["explain", NODE, "--since", "10m"])?;
    eprintln!("{text}");
    for part in [
        "Amplification: NodeOvercommitConfig test",
        "2000m × 2.000 = 4000m",
        "a-older is superseded",
        "cpu ratio 2.00",
    ] {
        ensure!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    let account: Value =
        serde_json::from_str(&cluster.plimsoll(&["explain", NODE, "-o", "json"])?)?;
    ensure!(
        account["ratio"]["cpu"] == 2.0 && account["allocatable"]["cpuMillis"] == 4000,
        "{account}"
    );

    cluster.plimsoll(&["pause"])?;
    set_ratio(&cluster, "test", 3.0)?;
    cluster.throughout(12, "no rise", || {
        Ok(cluster.node()?.status.allocatable.cpu.0 == 4000)
    })?;
    cluster.plimsoll(&["resume"])?;
    until_allocatable_is(&cluster, 6000)
}
