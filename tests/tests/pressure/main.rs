//! Tests of taints and evictions under pressure, with real memory in the lab's guest.
//!
//! Most tests start from the example eviction policy, which has rules for memory and CPU pressure
//! and evicts only the pods that are marked as evictable. The guest has 3 GiB in two NUMA nodes.

mod blame;
mod defaults;
mod leaks;
mod memory;
mod nodes;
mod victims;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MIB, Workload};
use serde_json::json;

/// Applies the example eviction policy without its rule for CPU pressure.
fn apply_memory_rules(cluster: &Cluster) -> Result<()> {
    cluster.apply_eviction_policy(&json!({"cpuSystemPressureEvictionConfig": null}))
}

/// Copies the `hog` program to the guest, and returns a pod that runs it with these arguments.
///
/// `leak RATE [LIMIT]` grows by RATE MiB a second, and prints "full" at LIMIT MiB. `fill N` keeps
/// NUMA node N nearly full.
fn hog_pod(cluster: &Cluster, name: &str, arguments: &str) -> Result<Workload> {
    let hog = cluster.copy_to_guest(env!("CARGO_BIN_EXE_hog"))?;
    Ok(Workload::on_host(name, &format!("{hog} {arguments}")))
}

/// Returns a pod that holds this much memory. Unlike those of [`Workload::holding`], its pages are
/// not zeros, which a kernel under pressure can take back.
fn holding_pod(cluster: &Cluster, name: &str, mib: u64) -> Result<Workload> {
    hog_pod(cluster, name, &format!("leak 1000 {mib}"))
}

/// Fails if the agent has tainted the node or evicted a pod, or if one of `pods` does not run.
fn ensure_no_action(cluster: &Cluster, pods: &[Workload]) -> Result<()> {
    let events = [cluster.events("Taint")?, cluster.events("Evict")?].concat();
    ensure!(events.is_empty(), "{events:?}");

    for pod in pods {
        ensure!(cluster.is_running(pod.name())?, "{} is gone", pod.name());
    }
    Ok(())
}

fn has_eviction_event(cluster: &Cluster) -> Result<bool> {
    Ok(!cluster.events("Evict")?.is_empty())
}

/// Returns the anonymous memory of all pods together, in MiB.
fn pods_anon_mib(cluster: &Cluster) -> Result<u64> {
    let all_pods = format!("{}/..", cluster.best_effort_dir());
    Ok(cluster.memory_stat(&all_pods, "anon")? / MIB)
}
