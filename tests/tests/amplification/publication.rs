//! How the amplified size gets to the Node, and stays right.

use anyhow::{Result, ensure};
use plimsoll_core::model::{Amount, Millicores};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;
use xtask::lab::NODE;

use crate::{LOAD_TAINT, amplify, set_ratio};

#[test]
#[ignore = "needs the lab"]
fn the_examples_amplify_their_pool_and_touch_no_other_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    let size = json!({"cpu": "4", "memory": "8Gi"});
    let metadata = json!({"name": "outsider", "labels": {plimsoll_tests::POOL_LABEL: "other"}});
    let outsider = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": size}});
    cluster.apply(&outsider.to_string())?;
    cluster.run(&format!(
        "label node {NODE} --overwrite vke.node.katalyst.deploy=true"
    ))?;
    for file in [
        "node-overcommit-config.yaml",
        "node-scheduling-config.yaml",
        "pressure-eviction.yaml",
    ] {
        cluster.apply_example(file)?;
    }
    let matched =
        || cluster.run("get noc nodeovercommit-test -o jsonpath={.status.matchedNodeList}");
    cluster.until("the matched node", || {
        Ok(matched()? == format!("[\"{NODE}\"]"))
    })?;
    cluster.until_node("a larger status", |node| {
        node.status.capacity.memory > node.real.capacity.memory
            && node.status.allocatable.memory > node.real.allocatable.memory
    })?;
    let notes = cluster.run(&format!(
        "get node {NODE} -o jsonpath={{.metadata.annotations}}"
    ))?;
    ensure!(
        notes.contains("cpu_overcommit_ratio\":\"2\"")
            && notes.contains("memory_overcommit_ratio\":\"1.5\""),
        "{notes}"
    );
    let valid = "get noc,nodeschedulingconfigs,aqc,kcc -A -o jsonpath={.items[*].status.conditions[0].status}";
    cluster.until("every kind to be valid", || {
        Ok(cluster.run(valid)? == "True True True True")
    })?;

    cluster.run(&format!(
        "patch node outsider --subresource=status --type=merge -p {}",
        json!({"status": {"capacity": {"cpu": "5"}}})
    ))?;
    let outsider = cluster.get("node outsider")?;
    cluster.run("delete node outsider")?;
    ensure!(
        outsider["status"]["capacity"]["cpu"] == "5"
            && !outsider["metadata"]["annotations"]
                .to_string()
                .contains("overcommit_a")
    );
    ensure!(
        !cluster
            .writes_by("plimsoll-")?
            .iter()
            .any(|write| write["objectRef"]["name"] == "outsider")
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_hundred_status_updates_compound_nothing_and_a_steady_agent_is_silent() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 2.0)?;
    let before = cluster.node()?;
    let writes = cluster.writes_by("plimsoll-agent")?.len();
    let kubelet =
        format!("--as=system:node:{NODE} --as-group=system:nodes --as-group=system:authenticated");
    let (mut object, file) = (
        cluster.get(&format!("node {NODE}"))?,
        tempfile::NamedTempFile::new()?,
    );
    for round in 0..100 {
        let (writer, cpu) = match round % 5 {
            0 => (kubelet.as_str(), "2"),
            1 => (kubelet.as_str(), "4"),
            2 => ("--as=detector --as-group=system:masters", "4"),
            3 => ("--as=rival --as-group=system:masters", "8"),
            _ => ("--as=stale --as-group=system:masters", "2"),
        };
        let status = &mut object["status"];
        (status["capacity"]["cpu"], status["allocatable"]["cpu"]) = (cpu.into(), cpu.into());
        status["nodeInfo"]["osImage"] = round.to_string().into();
        object["metadata"]["resourceVersion"].take();
        std::fs::write(file.path(), object.to_string())?;
        let path = file.path().display();
        let stored = cluster.run(&format!(
            "replace {writer} --raw /api/v1/nodes/{NODE}/status -f {path}"
        ))?;
        object = serde_json::from_str(&stored)?;
        let node = plimsoll_core::model::Node::from_api(&serde_json::from_str(&stored)?);
        ensure!(
            node.is_some_and(|node| (node.real, node.status) == (before.real, before.status)),
            "round {round}: {stored}"
        );
    }
    cluster.throughout(45, "no write by the agent", || {
        Ok(cluster.writes_by("plimsoll-agent")?.len() == writes)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_new_reservation_is_picked_up_and_exclusive_cores_are_not_amplified() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 2.0)?;
    let checks = || {
        cluster.until_node("twice the new allocatable", |node| {
            (node.real.allocatable.cpu.0, node.status.allocatable.cpu.0) == (1750, 3500)
                && node.taints.is_empty()
        })?;
        cluster.start(&[Workload::idle("pinned")
            .limit("cpu", "1")
            .limit("memory", "64Mi")])?;
        cluster.until_node("the real CPU", |node| node.status.allocatable.cpu.0 == 1750)?;

        cluster.run("annotate noc test plimsoll.dev/amplify-static-cpus=true")?;
        set_ratio(&cluster, "test", 3.0)?;
        cluster.until_node("three times the shared part", |node| {
            node.status.allocatable.cpu == Millicores(750).scale(3.0) + Millicores(1000)
                && node.status.capacity.cpu.0 == 4000
                && node.taints.is_empty()
        })?;

        // There is room for it, and no core.
        cluster.create(
            &Workload::idle("drawn")
                .limit("cpu", "1")
                .limit("memory", "64Mi"),
        )?;
        cluster.until("the node to close", || {
            let told = cluster
                .events("Taint")?
                .concat()
                .contains("no whole cores for default/drawn");
            Ok(told && cluster.is_tainted(LOAD_TAINT)?)
        })?;
        ensure!(
            cluster
                .plimsoll(&["doctor"])?
                .contains("kubelet had no whole cores")
        );
        Ok(())
    };
    cluster.with_kubelet(
        "cpuManagerPolicy: static\nsystemReserved: {cpu: 250m}",
        checks,
    )?;
    cluster.until_node("the old allocatable", |node| {
        node.status.allocatable.cpu.0 == 6000
    })
}

#[test]
#[ignore = "needs the lab"]
fn rises_with_pods_waiting_fail_none() -> Result<()> {
    let rises = if is_long_run() { 20 } else { 5 };
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::idle("filler").request("cpu", "1650m")])?;
    for n in 1..=rises {
        cluster.create(&Workload::idle(&format!("waiting-{n}")).request("cpu", "200m"))?;
    }
    let count = |phase: &str| {
        let pods = cluster.run(&format!(
            "get pods -n default -o name --field-selector=status.phase={phase}"
        ));
        pods.map(|pods| pods.lines().count())
    };
    for n in 1..=rises {
        set_ratio(&cluster, "test", (10 + n) as f64 / 10.0)?;
        cluster.until("one more pod", || {
            Ok(count("Running")? + count("Failed")? > n)
        })?;
    }
    let closings = cluster
        .events("Taint")?
        .iter()
        .filter(|it| it.contains("rising"))
        .count();
    let failed = count("Failed")?;
    ensure!(
        (failed, closings) == (0, rises),
        "{failed} failed, and {closings} rises were guarded"
    );
    Ok(())
}

/// Kubelet would register the Node again, and admit its pods against the real size.
#[test]
#[ignore = "needs the lab"]
fn an_overfull_node_cannot_be_deleted_until_it_is_drained() -> Result<()> {
    let cluster = Cluster::clean()?;
    amplify(&cluster, 2.0)?;
    cluster.start(&["one", "two"].map(|name| Workload::idle(name).request("cpu", "1100m")))?;
    let delete = || cluster.run(&format!("delete node {NODE} --dry-run=server"));
    cluster.until("a refusal", || {
        Ok(delete().is_err_and(|error| error.to_string().contains("drain it first")))
    })?;

    cluster.run("delete pod two -n default")?;
    cluster.until("the deletion to be allowed", || delete().map(|_| true))
}
