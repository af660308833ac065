//! Who is spared. Asking for more free memory than the node has stands in for pressure.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::{MEMORY_TAINT, govern, pods_hold};

fn short_of_memory(dry_run: &[&str]) -> Value {
    json!({"dryRun": dry_run, "memoryPressureEvictionConfig": {"systemFreeMemoryThresholdMinimum": "4Gi"}})
}

fn budget(cluster: &Cluster, name: &str, app: &str, unavailable: u32) -> Result<()> {
    let spec = json!({"maxUnavailable": null, "minAvailable": 1 - unavailable, "selector": {"matchLabels": {"app": app}}});
    let metadata = json!({"name": name, "namespace": "default"});
    cluster.apply(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}).to_string()).map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn protected_pods_stay_the_next_goes_and_a_dry_run_only_reports() -> Result<()> {
    let cluster = Cluster::clean()?;
    let evictable = |name, mib| Workload::holding(name, mib).evictable();
    let stay = ["daemon", "unmarked", "exhausted", "ambiguous"];
    cluster.start(&[
        evictable("daemon", 70).owned_by("DaemonSet"),
        // A pod with no owner would be spared whatever the scope.
        Workload::holding("unmarked", 60).owned_by("Deployment"),
        evictable("exhausted", 50),
        evictable("ambiguous", 40),
        evictable("next", 30),
    ])?;
    // A pod that is still filling its memory would rank first, as a leak.
    cluster.until("their memory", || Ok(pods_hold(&cluster)? >= 250))?;
    for (name, app, unavailable) in [
        ("one", "exhausted", 0),
        ("two", "ambiguous", 1),
        ("three", "ambiguous", 1),
    ] {
        budget(&cluster, name, app, unavailable)?;
    }

    // The example comes first, so that the dry run and the pressure arrive together.
    govern(&cluster, &short_of_memory(&["*"]))?;
    let observed = |event: &String| event.contains("observed only: evict default/exhausted");
    cluster.until("the report", || {
        Ok(cluster.events("Evict")?.iter().any(observed))
    })?;
    ensure!(cluster.node()?.taints.is_empty() && cluster.is_running("next")?);

    govern(&cluster, &short_of_memory(&[]))?;
    cluster.until("the next candidate to go", || {
        Ok(cluster.pod("next")?.is_null() && cluster.is_tainted(MEMORY_TAINT)?)
    })?;
    cluster.throughout(15, "the others to stay", || {
        Ok(stay
            .iter()
            .all(|app| cluster.is_running(app).unwrap_or(false)))
    })?;
    let labels = [("reason", "memory_pressure"), ("outcome", "protected")];
    ensure!(cluster.metric("plimsoll_evictions_total", &labels)? >= 2.0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn under_a_crd_that_drops_the_scope_unannotated_pods_stay() -> Result<()> {
    const CRD: &str = "crd adminqosconfigurations.config.katalyst.kubewharf.io";
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::holding("unmarked", 60).owned_by("Deployment")])?;
    let config = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/config/properties/evictionConfig/properties";
    let sections = [
        "cpuSystemPressureEvictionConfig",
        "memoryPressureEvictionConfig",
    ];
    let parts = [
        "properties/evictionWorkloadScope",
        "x-kubernetes-preserve-unknown-fields",
    ];
    let removals = sections.map(|section| {
        parts.map(|part| json!({"op": "remove", "path": format!("{config}/{section}/{part}")}))
    });
    cluster.run(&format!(
        "patch {CRD} --type=json -p {}",
        json!(removals.concat())
    ))?;
    let checks =
        || {
            cluster.run("apply --validate=false -f tests/examples/pressure-eviction.yaml")?;
            cluster.patch(
                crate::AQC,
                &json!({"spec": {"config": {"evictionConfig": short_of_memory(&[])}}}),
            )?;
            ensure!(
                !cluster.get(crate::AQC)?["spec"]
                    .to_string()
                    .contains("declaredEvictable"),
                "the scope was stored"
            );
            cluster.until("the reason", || {
                Ok(!cluster.events("NothingToEvict")?.is_empty()
                    && cluster.is_tainted(MEMORY_TAINT)?)
            })?;
            ensure!(cluster.is_running("unmarked")? && cluster.events("Evict")?.is_empty());
            cluster.until("the condition", || {
                Ok(cluster.get(crate::AQC)?["status"]
                    .to_string()
                    .contains("cannot store"))
            })
        };
    let outcome = checks();
    // Under Plimsoll's CRD the object, now without a scope, would reach every pod.
    cluster.run(&format!("delete {} --ignore-not-found", crate::AQC))?;
    cluster.run("apply -f deploy/crds")?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn a_new_agent_keeps_the_cooldown_and_clears_only_its_own_stale_taints() -> Result<()> {
    const CPU_TAINT: &str = "node.katalyst.kubewharf.io/SystemCPU";
    let cluster = Cluster::clean()?;
    let spinner = |name| Workload::spinning(name, 1).limit("cpu", "200m").evictable();
    cluster.start(&[spinner("one"), spinner("two")])?;
    let running =
        || Ok::<_, anyhow::Error>([cluster.is_running("one")?, cluster.is_running("two")?]);
    let cpu = json!({"usageUpperBoundRatio": 0.05, "metricRingSize": 2});
    govern(&cluster, &json!({"cpuSystemPressureEvictionConfig": cpu}))?;
    cluster.until("an eviction", || Ok(running()?.contains(&false)))?;

    cluster.without_agent("KILL", || {
        cluster.run(&format!(
            "taint node {NODE} {MEMORY_TAINT}:NoSchedule example.com/theirs:PreferNoSchedule"
        ))
    })?;
    let checks = || {
        cluster.until("only the taint that still applies", || {
            Ok(!cluster.is_tainted(MEMORY_TAINT)? && cluster.is_tainted(CPU_TAINT)?)
        })?;
        cluster.throughout(15, "the other pod to stay", || {
            Ok(running()?.contains(&true))
        })
    };
    let outcome = checks();
    // This fails if the taint has been lost.
    cluster.run(&format!("taint node {NODE} example.com/theirs-"))?;
    outcome
}
