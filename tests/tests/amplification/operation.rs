//! What an operator sees and does: the stop line, conditions, explanations and the brakes.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{LOAD_TAINT, amplify, set_ratio, until_ratio};

/// The condition's status and message, or nothing.
fn condition(cluster: &Cluster, object: &str, name: &str) -> Result<String> {
    let of = |field| format!("{{.status.conditions[?(@.type==\"{name}\")].{field}}}");
    cluster.run(&format!("get {object} -o jsonpath={}:{}", of("status"), of("message")))
}

#[test]
#[ignore = "needs the lab"]
fn past_the_stop_line_a_pod_waits_until_load_falls_or_the_node_is_paused() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("node-scheduling-config.yaml")?;
    cluster.start(&[Workload::spinning("load", 3).request("cpu", "1500m")])?;
    cluster.until("the taint", || cluster.is_tainted(LOAD_TAINT))?;
    cluster.plimsoll(&["pause", "-l", "kubernetes.io/os=linux"])?;
    cluster.until("the pause to clear it", || Ok(!cluster.is_tainted(LOAD_TAINT)?))?;
    cluster.plimsoll(&["resume", NODE])?;
    cluster.until("the taint again", || cluster.is_tainted(LOAD_TAINT))?;

    let node_writes = || {
        Ok::<_, anyhow::Error>(
            cluster
                .writes_by("plimsoll-")?
                .iter()
                .filter(|write| write["objectRef"]["resource"] == "nodes")
                .count(),
        )
    };
    let before = node_writes()?;
    cluster.create(&Workload::idle("waiting"))?;
    cluster.throughout(25, "a pending pod", || {
        Ok(cluster.pod("waiting")?["spec"]["nodeName"].is_null())
    })?;
    cluster.run("delete pod load -n default")?;
    cluster.until("the pod to be placed", || cluster.is_running("waiting"))?;
    ensure!(node_writes()? == before + 1, "the taint flapped");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn conditions_and_explain_say_which_policy_won_and_why() -> Result<()> {
    let cluster = Cluster::clean()?;
    for refused in [3.5, 0.5] {
        ensure!(set_ratio(&cluster, "a-older", refused).is_err(), "a ratio of {refused} was taken");
    }
    set_ratio(&cluster, "a-older", 1.5)?;
    amplify(&cluster, 2.0)?;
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
    cluster.throughout(12, "no rise", || Ok(cluster.node()?.status.allocatable.cpu.0 == 4000))?;
    cluster.plimsoll(&["resume"])?;
    until_ratio(&cluster, 3.0)
}

#[test]
#[ignore = "needs the lab"]
fn a_bad_edit_changes_nothing_even_for_an_agent_that_never_saw_the_good_one() -> Result<()> {
    const MAP: &str = "configmap volcano-agent-configuration -n kube-system";
    let cluster = Cluster::clean()?;
    let note = |name: &str| {
        Ok::<_, anyhow::Error>(cluster.get(MAP)?["metadata"]["annotations"][name].to_string())
    };
    cluster.apply_example("volcano-agent-configuration.yaml")?;
    cluster.until("the good version to be kept", || {
        Ok(note("plimsoll.dev/last-good")?.contains("Threshold"))
    })?;

    // The other replica takes over, and does the rest.
    let leader = || {
        cluster.run(
            "get lease plimsoll-controller -n plimsoll-system -o jsonpath={.spec.holderIdentity}",
        )
    };
    let first = leader()?;
    cluster.run(&format!("delete pod {first} -n plimsoll-system"))?;
    cluster.patch(MAP, &json!({"data": {"colocation-config": "{\"globalConfig\": {"}}))?;
    cluster.until("the verdict", || {
        Ok(note("plimsoll.dev/status")?.contains("LastGoodVersionInForce"))
    })?;
    ensure!(leader()? != first && cluster.plimsoll(&["validate"]).is_err());

    cluster.without_agent("TERM", || cluster.exec("rm -r /var/lib/plimsoll").map(drop))?;
    cluster.until("the last good quota", || Ok(cluster.quota()?.is_some()))
}
