//! What the shortest documented path does to a node and its pods.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::{AQC, MEMORY_TAINT, govern, hog};

const LOAD_TAINT: &str = "plimsoll.dev/load";

#[test]
#[ignore = "needs the lab"]
fn cpu_pressure_spares_marked_pods_local_data_and_bare_pods() -> Result<()> {
    let cluster = Cluster::clean()?;
    let spinner = |name, limit| Workload::spinning(name, 1).limit("cpu", limit);
    let marks = json!({
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "katalyst.kubewharf.io/evictable": "false",
    });
    let scratch = json!([{"name": "data", "emptyDir": {}}]);
    // The one pod that may go uses least, so it ranks last.
    let spared = [
        spinner("marked", "120m")
            .with("metadata annotations", marks)
            .owned_by("StatefulSet"),
        spinner("data", "120m")
            .with("spec volumes", scratch)
            .owned_by("Deployment"),
        spinner("bare", "120m"),
    ];
    cluster.start(
        &[
            &spared[..],
            &[spinner("plain", "50m").owned_by("Deployment")],
        ]
        .concat(),
    )?;

    let checks = || {
        let cpu = json!({
            "usageUpperBoundRatio": 0.05, "metricRingSize": 2,
            "evictionCoolDownTime": "10s", "evictionWorkloadScope": "all",
        });
        govern(&cluster, &json!({"cpuSystemPressureEvictionConfig": cpu}))?;
        cluster.until("an eviction", || Ok(!cluster.events("Evict")?.is_empty()))?;
        cluster.run("delete deployment plain -n default")?;
        let only_plain_went = || {
            let evictions = cluster.events("Evict")?;
            ensure!(
                evictions
                    .iter()
                    .all(|it| it.contains("evicted default/plain")),
                "{evictions:#?}"
            );
            Ok(())
        };
        only_plain_went()?;
        cluster.until("nothing to evict", || {
            Ok(!cluster.events("NothingToEvict")?.is_empty())
        })?;
        only_plain_went()
    };
    let outcome = checks();
    cluster.run("delete statefulset marked -n default")?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn observe_only_closes_an_overfull_node_keeps_its_guards_and_takes_its_size_back() -> Result<()> {
    let cluster = Cluster::clean()?;
    govern(&cluster, &json!({"cpuSystemPressureEvictionConfig": null}))?;
    cluster.amplify(json!({"resourceOvercommitRatio": {"memory": 2}}))?;
    cluster.start(&[Workload::idle("large").request("memory", "3500Mi")])?;

    let checks = || {
        cluster.upgrade(&["observeOnly=true"])?;
        cluster.until_node("the size to come down to the pods' requests", |node| {
            node.status.allocatable.memory.0 < 4000 << 20 && !node.taints.is_empty()
        })?;
        let account = cluster.plimsoll(&["explain", NODE])?;
        let memory_rule = account
            .lines()
            .find(|line| line.starts_with("Memory pressure: Admin"));
        ensure!(
            memory_rule.is_some_and(|line| !line.contains("observed")),
            "{account}"
        );
        ensure!(account.contains("Default stop line"), "{account}");

        cluster.create(&Workload::idle("new").request("memory", "500Mi"))?;
        cluster.until("the new pod to find no room", || {
            Ok(cluster.pod("new")?["status"]["conditions"][0]["reason"] == "Unschedulable")
        })?;
        ensure!(cluster.is_running("large")?);

        cluster.run("delete pods large new -n default")?;
        cluster.until_node("the real size", |node| {
            node.amplified.is_none() && node.taints.is_empty()
        })
    };
    let outcome = checks();
    cluster.upgrade(&[])?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_is_only_amplified_is_guarded_and_the_operator_is_told_what_it_lacks() -> Result<()> {
    const WARNING: &str = "amplifies memory with no rule that evicts";
    let cluster = Cluster::clean()?;
    cluster.amplify(json!({"resourceOvercommitRatio": {"memory": 2}}))?;
    cluster.until_node("amplified memory", |node| {
        node.amplified.is_some() && node.taints.is_empty()
    })?;
    let validated = cluster.plimsoll(&["validate"])?;
    ensure!(validated.contains(WARNING), "{validated}");
    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(
        findings.contains("memory is amplified, and no rule evicts"),
        "{findings}"
    );
    cluster.until("the condition", || {
        Ok(cluster.get("noc test")?["status"]
            .to_string()
            .contains(WARNING))
    })?;

    // It stops several hundred MiB short of filling the node.
    cluster.start(&[hog(&cluster, "leaker", "leak 60 2000")?.evictable()])?;
    cluster.until("the taint", || cluster.is_tainted(MEMORY_TAINT))?;
    ensure!(cluster.is_running("leaker")? && cluster.events("Evict")?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn emptying_the_memory_section_is_refused_and_its_rules_stay_on() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("pressure-eviction.yaml")?;
    let valid = || anyhow::Ok(cluster.get(AQC)?["status"]["conditions"][0].clone());
    cluster.until("the policy to be accepted", || {
        Ok(valid()?["status"] == "True")
    })?;

    let applied = cluster.run(&format!("apply view-last-applied {AQC} -o json"))?;
    let mut manifest: serde_json::Value = serde_json::from_str(&applied)?;
    manifest["spec"]["config"]["evictionConfig"]["memoryPressureEvictionConfig"] = json!(null);
    cluster.apply(&manifest.to_string())?;
    cluster.until("the edit to be judged", || {
        let object = cluster.get(AQC)?;
        Ok(object["status"]["observedGeneration"] == object["metadata"]["generation"])
    })?;

    let condition = valid()?;
    ensure!(
        condition["message"].to_string().contains("is empty"),
        "{condition}"
    );
    ensure!(
        cluster
            .plimsoll(&["explain", NODE])?
            .contains("Memory pressure: AdminQoS")
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_tenants_system_cores_pod_leaves_the_node_its_quota_and_idle_root() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"cpu": {"latencyGuard": {"enabled": false}}}))?;
    let is_idle = || Ok(cluster.read(cluster.best_effort_dir(), "cpu.idle")? == "1");
    cluster.until("a quota and an idle root", || {
        Ok(cluster.quota()?.is_some() && is_idle()?)
    })?;

    let claim = "metadata annotations katalyst.kubewharf.io/qos_level";
    cluster.start(&[Workload::idle("claimant").with(claim, "system_cores")])?;
    cluster.throughout(10, "the quota", || Ok(cluster.quota()?.is_some()))?;
    cluster.until("the idle root", is_idle)
}

#[test]
#[ignore = "needs the lab"]
fn with_no_batch_pod_a_change_of_load_closes_no_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster
        .run("label nodes --all --overwrite katalyst.kubewharf.io/overcommit_node_pool=general")?;
    cluster.run("apply -f deploy/examples/colocation.yaml")?;
    cluster.until_node("the first offer", |node| {
        node.batch.is_some() && node.taints.is_empty()
    })?;

    cluster.start(&[Workload::spinning("online", 1).request("cpu", "100m")])?;
    // The offer may move once a minute.
    cluster.throughout(80, "an open node", || Ok(!cluster.is_tainted(LOAD_TAINT)?))
}
