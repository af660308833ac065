//! Tests of how the amplified size gets into the Node's status, and stays right there.

use std::{fs, time::Instant};

use anyhow::{Result, ensure};
use plimsoll_core::model::{Amount, Millicores, Node};
use plimsoll_tests::{Cluster, LOAD_TAINT, POOL_LABEL, Workload, is_long_run};
use serde_json::json;
use tempfile::NamedTempFile;
use xtask::lab::NODE;

use crate::{amplify_cpu, set_cpu_ratio};

#[test]
#[ignore = "needs the lab"]
fn the_examples_amplify_their_pool_and_touch_no_other_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    let outsider = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "outsider", "labels": {POOL_LABEL: "other"}},
        "status": {"capacity": {"cpu": "4", "memory": "8Gi"}},
    });
    cluster.apply(&outsider.to_string())?;
    cluster.run(&format!(
        "label node {NODE} --overwrite vke.node.katalyst.deploy=true"
    ))?;

    cluster.apply_example("node-overcommit-config.yaml")?;
    cluster.apply_example("node-scheduling-config.yaml")?;
    cluster.apply_example("pressure-eviction.yaml")?;

    check_pool_is_amplified(&cluster)?;
    check_outsider_is_untouched(&cluster)
}

fn check_pool_is_amplified(cluster: &Cluster) -> Result<()> {
    cluster.until("the matched node", || {
        let matched =
            cluster.run("get noc nodeovercommit-test -o jsonpath={.status.matchedNodeList}")?;
        Ok(matched == format!(r#"["{NODE}"]"#))
    })?;
    cluster.until_node("a larger status", |node| {
        node.status.capacity.memory > node.real.capacity.memory
            && node.status.allocatable.memory > node.real.allocatable.memory
    })?;

    let annotations = cluster.run(&format!(
        "get node {NODE} -o jsonpath={{.metadata.annotations}}"
    ))?;
    for expected in [
        r#"cpu_overcommit_ratio":"2""#,
        r#"memory_overcommit_ratio":"1.5""#,
    ] {
        ensure!(annotations.contains(expected), "{annotations}");
    }

    let get_validity = "get noc,nodeschedulingconfigs,aqc,kcc -A \
                        -o jsonpath={.items[*].status.conditions[0].status}";
    cluster.until("every kind to be valid", || {
        Ok(cluster.run(get_validity)? == "True True True True")
    })
}

/// Checks that admission passes a status update of the other pool's Node unchanged, and that
/// Plimsoll has never written to that Node. This deletes the Node.
fn check_outsider_is_untouched(cluster: &Cluster) -> Result<()> {
    let report = json!({"status": {"capacity": {"cpu": "5"}}});
    cluster.patch("node outsider --subresource=status", &report)?;
    let outsider = cluster.get("node outsider")?;
    cluster.run("delete node outsider")?;

    let annotations = outsider["metadata"]["annotations"].to_string();
    ensure!(outsider["status"]["capacity"]["cpu"] == "5");
    ensure!(!annotations.contains("overcommit_a"));

    for write in cluster.writes_by("plimsoll-")? {
        ensure!(write["objectRef"]["name"] != "outsider");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_hundred_status_updates_compound_nothing_and_a_steady_agent_is_silent() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify_cpu(&cluster, 2.0)?;
    let before = cluster.node()?;
    let agent_writes_before = cluster.writes_by("plimsoll-agent")?.len();

    // Kubelet and other clients take turns to write the real size (2), the amplified size (4), or
    // a size that is amplified twice (8).
    let as_kubelet =
        format!("--as=system:node:{NODE} --as-group=system:nodes --as-group=system:authenticated");
    let updates = [
        (as_kubelet.as_str(), "2"),
        (as_kubelet.as_str(), "4"),
        ("--as=detector --as-group=system:masters", "4"),
        ("--as=rival --as-group=system:masters", "8"),
        ("--as=stale --as-group=system:masters", "2"),
    ];

    let mut object = cluster.get(&format!("node {NODE}"))?;
    let file = NamedTempFile::new()?;
    let path = file.path().display();
    for round in 0..100 {
        let (as_writer, cpu) = updates[round % updates.len()];
        object["status"]["capacity"]["cpu"] = cpu.into();
        object["status"]["allocatable"]["cpu"] = cpu.into();

        // A changed field makes the API server store the update, and without a resource version
        // the update cannot conflict.
        object["status"]["nodeInfo"]["osImage"] = round.to_string().into();
        object["metadata"]["resourceVersion"].take();

        fs::write(&file, object.to_string())?;
        let stored = cluster.run(&format!(
            "replace {as_writer} --raw /api/v1/nodes/{NODE}/status -f {path}"
        ))?;
        object = serde_json::from_str(&stored)?;

        let node = Node::from_api(&serde_json::from_str(&stored)?);
        let kept_its_sizes =
            node.is_some_and(|node| node.real == before.real && node.status == before.status);
        ensure!(kept_its_sizes, "round {round}: {stored}");
    }

    cluster.throughout(45, "no write by the agent", || {
        Ok(cluster.writes_by("plimsoll-agent")?.len() == agent_writes_before)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_new_reservation_is_picked_up_and_exclusive_cores_are_not_amplified() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify_cpu(&cluster, 2.0)?;

    let settings = "cpuManagerPolicy: static\nsystemReserved: {cpu: 250m}";
    cluster.with_kubelet(settings, || check_static_cpu_manager(&cluster))?;

    // The checks left the ratio at 3.
    cluster.until_node("the old allocatable", |node| {
        node.status.allocatable.cpu.0 == 6000
    })
}

/// Returns a Guaranteed pod, to which kubelet's static CPU manager gives a core of its own.
fn pod_with_exclusive_core(name: &str) -> Workload {
    Workload::idle(name)
        .limit("cpu", "1")
        .limit("memory", "64Mi")
}

fn check_static_cpu_manager(cluster: &Cluster) -> Result<()> {
    cluster.until_node("twice the new allocatable", |node| {
        node.real.allocatable.cpu.0 == 1750
            && node.status.allocatable.cpu.0 == 3500
            && node.taints.is_empty()
    })?;

    // By default, a pod with an exclusive core ends the amplification of CPU.
    cluster.start(&[pod_with_exclusive_core("pinned")])?;
    cluster.until_node("the real CPU", |node| node.status.allocatable.cpu.0 == 1750)?;

    // The annotation has the shared CPU amplified, while the exclusive core counts once.
    cluster.run("annotate noc test plimsoll.dev/amplify-static-cpus=true")?;
    set_cpu_ratio(cluster, 3.0)?;
    cluster.until_node("three times the shared part", |node| {
        node.status.allocatable.cpu == Millicores(750).scale(3.0) + Millicores(1000)
            && node.status.capacity.cpu.0 == 4000
            && node.taints.is_empty()
    })?;

    // This pod fits the amplified size, but kubelet has no core left for it.
    cluster.create(&pod_with_exclusive_core("drawn"))?;
    cluster.until("the node to close", || {
        let is_reported = cluster.has_event("Taint", "no whole cores for default/drawn")?;
        Ok(is_reported && cluster.is_tainted(LOAD_TAINT)?)
    })?;

    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(findings.contains("kubelet had no whole cores"));
    Ok(())
}

fn count_pods_in_phase(cluster: &Cluster, phase: &str) -> Result<usize> {
    let names = cluster.run(&format!(
        "get pods -n default -o name --field-selector=status.phase={phase}"
    ))?;
    Ok(names.lines().count())
}

/// Kubelet fails a pod that arrives before it has seen the larger size, so the agent taints the
/// node during each rise.
#[test]
#[ignore = "needs the lab"]
fn rises_with_pods_waiting_fail_none() -> Result<()> {
    let rises = if is_long_run() { 20 } else { 5 };
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::idle("filler").request("cpu", "1650m")])?;
    for number in 1..=rises {
        cluster.create(&Workload::idle(&format!("waiting-{number}")).request("cpu", "200m"))?;
    }

    // Each rise of 0.1 adds 200m, which lets exactly one more pod in.
    let started_at = Instant::now();
    for rise in 1..=rises {
        set_cpu_ratio(&cluster, (10 + rise) as f64 / 10.0)?;
        cluster.until("one more pod", || {
            let running = count_pods_in_phase(&cluster, "Running")?;
            let failed = count_pods_in_phase(&cluster, "Failed")?;
            Ok(running + failed > rise)
        })?;
    }

    // The journal also has the rises of earlier tests.
    let since_start = format!("--since={}s", started_at.elapsed().as_secs() + 5);
    let decisions = cluster.plimsoll(&["explain", NODE, &since_start, "-o=json"])?;
    let guarded_rises = decisions.matches("allocatable is raised").count();
    let failed = count_pods_in_phase(&cluster, "Failed")?;
    ensure!(
        failed == 0 && guarded_rises == rises,
        "{failed} failed, and {guarded_rises} rises were guarded"
    );
    Ok(())
}

/// Kubelet would register the Node again, and admit its pods against the real size.
#[test]
#[ignore = "needs the lab"]
fn an_overfull_node_cannot_be_deleted_until_it_is_drained() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify_cpu(&cluster, 2.0)?;
    cluster.start(&["one", "two"].map(|name| Workload::idle(name).request("cpu", "1100m")))?;

    let try_delete = || cluster.run(&format!("delete node {NODE} --dry-run=server"));
    cluster.until("a refusal", || {
        Ok(try_delete().is_err_and(|error| error.to_string().contains("drain it first")))
    })?;

    cluster.run("delete pod two -n default")?;
    cluster.until("the deletion to be allowed", || try_delete().map(|_| true))
}
