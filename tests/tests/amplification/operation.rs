//! What an operator sees and does: the stop line, the brakes, and a bad edit.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::LOAD_TAINT;

#[test]
#[ignore = "needs the lab"]
fn past_the_stop_line_a_pod_waits_until_load_falls_or_the_node_is_paused() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("node-scheduling-config.yaml")?;
    cluster.start(&[Workload::spinning("load", 3).request("cpu", "1500m")])?;
    cluster.until("the taint", || cluster.is_tainted(LOAD_TAINT))?;
    cluster.plimsoll(&["pause", "-l", "kubernetes.io/os=linux"])?;
    cluster.until("the pause to clear it", || {
        Ok(!cluster.is_tainted(LOAD_TAINT)?)
    })?;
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

    // A new leader takes over, and does the rest.
    let leader = || {
        cluster.run(
            "get lease plimsoll-controller -n plimsoll-system -o jsonpath={.spec.holderIdentity}",
        )
    };
    let first = leader()?;
    cluster.run(&format!("delete pod {first} -n plimsoll-system"))?;
    cluster.patch(
        MAP,
        &json!({"data": {"colocation-config": "{\"globalConfig\": {"}}),
    )?;
    cluster.until("the verdict", || {
        Ok(note("plimsoll.dev/status")?.contains("LastGoodVersionInForce"))
    })?;
    ensure!(leader()? != first && cluster.plimsoll(&["validate"]).is_err());

    cluster.without_agent("TERM", || cluster.exec("rm -r /var/lib/plimsoll").map(drop))?;
    cluster.until("the last good quota", || Ok(cluster.quota()?.is_some()))
}
