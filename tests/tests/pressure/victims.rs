//! Tests of which pods an eviction spares.
//!
//! A policy that asks for more free memory than the node has stands in for real pressure.

use anyhow::{Result, ensure};
use plimsoll_tests::{
    CPU_PRESSURE_TAINT, Cluster, EVICTION_POLICY, MEMORY_PRESSURE_TAINT, Workload,
};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::pods_anon_mib;

/// Returns an `evictionConfig` under which the node is always short of memory. `dry_run` lists the
/// rules that only report.
fn always_short_of_memory(dry_run: &[&str]) -> Value {
    json!({
        "dryRun": dry_run,
        "memoryPressureEvictionConfig": {"systemFreeMemoryThresholdMinimum": "4Gi"},
    })
}

fn apply_disruption_budget(
    cluster: &Cluster,
    name: &str,
    app: &str,
    min_available: u32,
) -> Result<()> {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "maxUnavailable": null,
            "minAvailable": min_available,
            "selector": {"matchLabels": {"app": app}},
        },
    });

    cluster.apply(&budget.to_string())?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn protected_pods_stay_the_next_goes_and_a_dry_run_only_reports() -> Result<()> {
    const PROTECTED: [&str; 4] = ["daemon", "unmarked", "exhausted", "ambiguous"];

    // The pods rank by size, so every protected pod comes before `next`.
    let cluster = Cluster::clean()?;
    let evictable_pod = |name, mib| Workload::holding(name, mib).evictable();
    cluster.start(&[
        evictable_pod("daemon", 70).owned_by("DaemonSet"),
        // A pod with no owner would be spared whatever the scope.
        Workload::holding("unmarked", 60).owned_by("Deployment"),
        evictable_pod("exhausted", 50),
        evictable_pod("ambiguous", 40),
        evictable_pod("next", 30),
    ])?;

    // A pod that is still filling its memory would rank first, as a leak.
    cluster.until("their memory", || Ok(pods_anon_mib(&cluster)? >= 250))?;

    // The API server evicts neither a pod whose budget is exhausted nor one that has two budgets.
    apply_disruption_budget(&cluster, "one", "exhausted", 1)?;
    apply_disruption_budget(&cluster, "two", "ambiguous", 0)?;
    apply_disruption_budget(&cluster, "three", "ambiguous", 0)?;

    // The dry run and the pressure arrive in one patch, so the rule is never live.
    cluster.apply_eviction_policy(&always_short_of_memory(&["*"]))?;
    cluster.until("the report", || {
        cluster.has_event("Evict", "observed only: evict default/exhausted")
    })?;
    ensure!(cluster.node()?.taints.is_empty());
    ensure!(cluster.is_running("next")?);

    cluster.apply_eviction_policy(&always_short_of_memory(&[]))?;
    cluster.until("the next candidate to go", || {
        Ok(cluster.pod("next")?.is_null() && cluster.is_tainted(MEMORY_PRESSURE_TAINT)?)
    })?;
    cluster.throughout(15, "the others to stay", || {
        let is_running = |app| cluster.is_running(app).unwrap_or(false);
        Ok(PROTECTED.into_iter().all(is_running))
    })?;

    let labels = [("reason", "memory_pressure"), ("outcome", "protected")];
    ensure!(cluster.metric("plimsoll_evictions_total", &labels)? >= 2.0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn under_a_crd_that_drops_the_scope_unannotated_pods_stay() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::holding("unmarked", 60).owned_by("Deployment")])?;
    remove_scope_from_crd(&cluster)?;

    let outcome = check_dropped_scope_spares_unmarked_pod(&cluster);

    // The stored policy has no scope, so under Plimsoll's own CRD it would reach every pod.
    cluster.run(&format!("delete {EVICTION_POLICY} --ignore-not-found"))?;
    cluster.run("apply -f deploy/crds")?;
    outcome
}

/// Changes the eviction policy's CRD so that the API server prunes `evictionWorkloadScope`.
fn remove_scope_from_crd(cluster: &Cluster) -> Result<()> {
    const CRD: &str = "crd adminqosconfigurations.config.katalyst.kubewharf.io";
    const RULES_PATH: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec\
                              /properties/config/properties/evictionConfig/properties";

    let mut removals = Vec::new();
    for rule in [
        "cpuSystemPressureEvictionConfig",
        "memoryPressureEvictionConfig",
    ] {
        for part in [
            "properties/evictionWorkloadScope",
            "x-kubernetes-preserve-unknown-fields",
        ] {
            removals.push(json!({"op": "remove", "path": format!("{RULES_PATH}/{rule}/{part}")}));
        }
    }

    cluster.run(&format!("patch {CRD} --type=json -p {}", json!(removals)))?;
    Ok(())
}

fn check_dropped_scope_spares_unmarked_pod(cluster: &Cluster) -> Result<()> {
    cluster.run("apply --validate=false -f tests/examples/pressure-eviction.yaml")?;
    cluster.patch_eviction_policy(&always_short_of_memory(&[]))?;
    let spec = cluster.get(EVICTION_POLICY)?["spec"].to_string();
    ensure!(!spec.contains("declaredEvictable"), "the scope was stored");

    cluster.until("the reason", || {
        let found_no_victim = !cluster.events("NothingToEvict")?.is_empty();
        Ok(found_no_victim && cluster.is_tainted(MEMORY_PRESSURE_TAINT)?)
    })?;
    ensure!(cluster.is_running("unmarked")?);
    ensure!(cluster.events("Evict")?.is_empty());

    cluster.until("the condition", || {
        let status = cluster.get(EVICTION_POLICY)?["status"].to_string();
        Ok(status.contains("cannot store"))
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_new_agent_keeps_the_cooldown_and_clears_only_its_own_stale_taints() -> Result<()> {
    let cluster = Cluster::clean()?;
    let spinner = |name| Workload::spinning(name, 1).limit("cpu", "200m").evictable();
    cluster.start(&[spinner("one"), spinner("two")])?;
    let count_running = || -> Result<usize> {
        Ok(usize::from(cluster.is_running("one")?) + usize::from(cluster.is_running("two")?))
    };

    // Either pod alone passes this threshold, so only the cooldown saves the second.
    cluster.apply_eviction_policy(&json!({
        "cpuSystemPressureEvictionConfig": {"usageUpperBoundRatio": 0.05, "metricRingSize": 2},
    }))?;
    cluster.until("an eviction", || Ok(count_running()? < 2))?;

    // The next agent finds a taint of Plimsoll's that has no cause, and a foreign one.
    cluster.without_agent("KILL", || {
        cluster.run(&format!(
            "taint node {NODE} {MEMORY_PRESSURE_TAINT}:NoSchedule \
             example.com/theirs:PreferNoSchedule"
        ))
    })?;

    let checks = || {
        cluster.until("only the taint that still applies", || {
            Ok(!cluster.is_tainted(MEMORY_PRESSURE_TAINT)?
                && cluster.is_tainted(CPU_PRESSURE_TAINT)?)
        })?;
        cluster.throughout(15, "the other pod to stay", || Ok(count_running()? > 0))
    };
    let outcome = checks();

    // This is an assertion too: it fails if the foreign taint has been lost.
    cluster.run(&format!("taint node {NODE} example.com/theirs-"))?;
    outcome
}
