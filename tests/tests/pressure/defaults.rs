//! Tests that the defaults are safe: what the shortest documented steps do to a node and its pods.

use anyhow::{Result, ensure};
use plimsoll_tests::{
    Cluster, EVICTION_POLICY, LOAD_TAINT, MEMORY_PRESSURE_TAINT, POOL_LABEL, Workload,
};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{MIB, apply_memory_rules, has_eviction_event, hog_pod};

#[test]
#[ignore = "needs the lab"]
fn cpu_pressure_spares_marked_pods_local_data_and_bare_pods() -> Result<()> {
    let cluster = Cluster::clean()?;
    let spinner = |name, limit| Workload::spinning(name, 1).limit("cpu", limit);

    let opt_outs = json!({
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "katalyst.kubewharf.io/evictable": "false",
    });
    let marked = spinner("marked", "120m")
        .with("metadata annotations", opt_outs)
        .owned_by("StatefulSet");
    let with_local_data = spinner("data", "120m")
        .with("spec volumes", json!([{"name": "data", "emptyDir": {}}]))
        .owned_by("Deployment");
    let bare = spinner("bare", "120m");

    // The one pod that may be evicted uses least, so it ranks last.
    let plain = spinner("plain", "50m").owned_by("Deployment");
    cluster.start(&[marked, with_local_data, bare, plain])?;

    let outcome = check_cpu_pressure_evicts_only_plain(&cluster);

    // `Cluster::clean` does not delete StatefulSets.
    cluster.run("delete statefulset marked -n default")?;
    outcome
}

fn check_cpu_pressure_evicts_only_plain(cluster: &Cluster) -> Result<()> {
    // The scope is the widest, and the pods stay above the threshold.
    cluster.apply_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {
            "usageUpperBoundRatio": 0.05,
            "metricRingSize": 2,
            "evictionCoolDownTime": "10s",
            "evictionWorkloadScope": "all",
        },
    }))?;
    cluster.until("an eviction", || has_eviction_event(cluster))?;
    cluster.run("delete deployment plain -n default")?;
    ensure_only_plain_was_evicted(cluster)?;

    cluster.until("nothing to evict", || {
        Ok(!cluster.events("NothingToEvict")?.is_empty())
    })?;
    ensure_only_plain_was_evicted(cluster)
}

fn ensure_only_plain_was_evicted(cluster: &Cluster) -> Result<()> {
    let evictions = cluster.events("Evict")?;
    for event in &evictions {
        ensure!(event.contains("evicted default/plain"), "{evictions:#?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn observe_only_closes_an_overfull_node_keeps_its_guards_and_takes_its_size_back() -> Result<()> {
    let cluster = Cluster::clean()?;
    apply_memory_rules(&cluster)?;
    cluster.amplify(json!({"resourceOvercommitRatio": {"memory": 2}}))?;

    // The pod requests more than the node really has.
    cluster.start(&[Workload::idle("large").request("memory", "3500Mi")])?;

    let outcome = check_switch_to_observe_only(&cluster);

    cluster.upgrade(&[])?;
    outcome
}

fn check_switch_to_observe_only(cluster: &Cluster) -> Result<()> {
    cluster.upgrade(&["observeOnly=true"])?;
    cluster.until_node("the size to come down to the pods' requests", |node| {
        node.status.allocatable.memory.0 < 4000 * MIB && !node.taints.is_empty()
    })?;

    // While the node is still amplified, its memory rule and its stop line stay in force.
    let explanation = cluster.plimsoll(&["explain", NODE])?;
    let memory_rule = explanation
        .lines()
        .find(|line| line.starts_with("Memory pressure: Admin"));
    let is_enforced = memory_rule.is_some_and(|line| !line.contains("observed"));
    ensure!(is_enforced, "{explanation}");
    ensure!(
        explanation.contains("Default scheduling threshold"),
        "{explanation}"
    );

    cluster.create(&Workload::idle("new").request("memory", "500Mi"))?;
    cluster.until("the new pod to find no room", || {
        Ok(cluster.pod("new")?["status"]["conditions"][0]["reason"] == "Unschedulable")
    })?;
    ensure!(cluster.is_running("large")?);

    cluster.run("delete pods large new -n default")?;
    cluster.until_node("the real size", |node| {
        node.amplified.is_none() && node.taints.is_empty()
    })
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

    // `validate`, `doctor` and the policy's status all warn that no rule evicts.
    let validation = cluster.plimsoll(&["validate"])?;
    ensure!(validation.contains(WARNING), "{validation}");

    let findings = cluster.plimsoll(&["doctor"])?;
    ensure!(
        findings.contains("memory is amplified, and no rule evicts"),
        "{findings}"
    );

    cluster.until("the condition", || {
        let status = cluster.get("noc test")?["status"].to_string();
        Ok(status.contains(WARNING))
    })?;

    // A leak then gets the node tainted, and nothing is evicted. The leak stops several hundred MiB
    // short of filling the node.
    cluster.start(&[hog_pod(&cluster, "leaker", "leak 60 2000")?.evictable()])?;
    cluster.until("the taint", || cluster.is_tainted(MEMORY_PRESSURE_TAINT))?;
    ensure!(cluster.is_running("leaker")?);
    ensure!(cluster.events("Evict")?.is_empty());
    Ok(())
}

/// Returns the eviction policy's first condition, which says whether the policy is valid.
fn valid_condition(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.get(EVICTION_POLICY)?["status"]["conditions"][0].clone())
}

#[test]
#[ignore = "needs the lab"]
fn emptying_the_memory_section_is_refused_and_its_rules_stay_on() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.apply_example("pressure-eviction.yaml")?;
    cluster.until("the policy to be accepted", || {
        Ok(valid_condition(&cluster)?["status"] == "True")
    })?;

    // A section of a YAML file whose fields have all been deleted is null.
    let last_applied = cluster.run(&format!(
        "apply view-last-applied {EVICTION_POLICY} -o json"
    ))?;
    let mut manifest: Value = serde_json::from_str(&last_applied)?;
    manifest["spec"]["config"]["evictionConfig"]["memoryPressureEvictionConfig"] = Value::Null;
    cluster.apply(&manifest.to_string())?;
    cluster.until("the edit to be validated", || {
        let policy = cluster.get(EVICTION_POLICY)?;
        Ok(policy["status"]["observedGeneration"] == policy["metadata"]["generation"])
    })?;

    let condition = valid_condition(&cluster)?;
    let message = condition["message"].to_string();
    ensure!(message.contains("is empty"), "{condition}");

    let explanation = cluster.plimsoll(&["explain", NODE])?;
    ensure!(explanation.contains("Memory pressure: AdminQoS"));
    Ok(())
}

/// A best-effort system pod would lift the quota, so a tenant must not be able to pose as one.
#[test]
#[ignore = "needs the lab"]
fn a_tenants_system_cores_pod_leaves_the_node_its_quota_and_idle_root() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.colocate(&json!({"cpu": {"latencyGuard": {"enabled": false}}}))?;
    let root_is_idle = || Ok(cluster.read(cluster.best_effort_dir(), "cpu.idle")? == "1");
    cluster.until("a quota and an idle root", || {
        Ok(cluster.quota()?.is_some() && root_is_idle()?)
    })?;

    let qos_level = "metadata annotations katalyst.kubewharf.io/qos_level";
    cluster.start(&[Workload::idle("claimant").with(qos_level, "system_cores")])?;

    cluster.throughout(10, "the quota", || Ok(cluster.quota()?.is_some()))?;
    cluster.until("the idle root", root_is_idle)
}

#[test]
#[ignore = "needs the lab"]
fn with_no_batch_pod_a_change_of_load_closes_no_node() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.run(&format!(
        "label nodes --all --overwrite {POOL_LABEL}=general"
    ))?;
    cluster.run("apply -f deploy/examples/colocation.yaml")?;
    cluster.until_node("the first offer", |node| {
        node.batch.is_some() && node.taints.is_empty()
    })?;

    // Online load cuts the offer of batch resources.
    cluster.start(&[Workload::spinning("online", 1).request("cpu", "100m")])?;

    // The offer may change once a minute, so this covers at least one change.
    cluster.throughout(80, "an open node", || Ok(!cluster.is_tainted(LOAD_TAINT)?))
}
