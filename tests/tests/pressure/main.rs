//! Pressure in the lab's guest, with real memory.

mod blame;
mod defaults;
mod leaks;
mod memory;
mod nodes;
mod victims;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};

const AQC: &str = "aqc katalyst-config -n katalyst-system";
const MEMORY_TAINT: &str = "node.katalyst.kubewharf.io/MemoryPressure";

/// The example policy, with these changes to its `evictionConfig`.
fn govern(cluster: &Cluster, change: &Value) -> Result<()> {
    cluster.apply_example("pressure-eviction.yaml")?;
    cluster.patch(
        AQC,
        &json!({"spec": {"config": {"evictionConfig": change}}}),
    )
}

/// A pod that runs the `hog` program from the guest's own disk.
fn hog(cluster: &Cluster, name: &str, arguments: &str) -> Result<Workload> {
    Ok(Workload::on_host(
        name,
        &format!(
            "{} {arguments}",
            cluster.copy_to_guest(env!("CARGO_BIN_EXE_hog"))?
        ),
    ))
}

/// Its pages are not zeros, which a kernel under pressure can take back.
fn holding(cluster: &Cluster, name: &str, mib: u64) -> Result<Workload> {
    hog(cluster, name, &format!("leak 1000 {mib}"))
}

fn nothing_happened(cluster: &Cluster, pods: &[Workload]) -> Result<()> {
    let events = [cluster.events("Taint")?, cluster.events("Evict")?].concat();
    ensure!(events.is_empty(), "{events:?}");
    for pod in pods {
        ensure!(cluster.is_running(pod.name())?, "{} is gone", pod.name());
    }
    Ok(())
}

/// What the pods hold in anonymous memory, in MiB.
fn pods_hold(cluster: &Cluster) -> Result<u64> {
    let script = format!(
        "awk '/^anon / {{print $2}}' {}/../memory.stat",
        cluster.best_effort_dir()
    );
    Ok(cluster.exec(&script)?.trim().parse::<u64>()? >> 20)
}
