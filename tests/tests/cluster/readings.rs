//! Tests of the agent's memory readings, against the guest kernel's own files.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MIB, Workload};
use serde_json::json;
use xtask::lab::{Cgroup, Driver};

fn kubepods_memory_dir(cluster: &Cluster) -> String {
    Cluster::memory_dir(&format!("{}/..", cluster.best_effort_dir()))
}

#[test]
#[ignore = "needs the lab"]
fn reclaim_at_a_pods_own_limit_is_not_reclaim_at_the_kubepods_limit() -> Result<()> {
    let cluster = Cluster::clean()?;
    let kubepods_stall = || cluster.metric("plimsoll_kubepods_limit_stall_seconds_total", &[]);
    let stall_before = kubepods_stall()?;

    // Stalls at a pod's own limit are counted for that pod alone.
    cluster.start(&[Workload::streaming("limited").limit("memory", "64Mi")])?;
    cluster.until("stalls at the pod's limit", || {
        let labels = [("pod", "limited")];
        Ok(cluster.metric("plimsoll_pod_limit_stall_seconds_total", &labels)? > 0.5)
    })?;
    ensure!(
        kubepods_stall()? == stall_before,
        "they count as stalls at the kubepods limit"
    );
    cluster.run("delete pod limited -n default")?;

    // A pod with no limit stalls at that of kubepods, which is lowered for the purpose.
    let dir = kubepods_memory_dir(&cluster);
    let usage_file = cluster.memory_usage_file();
    let limit_file = cluster.memory_limit_file();
    let usual_limit = cluster.read(&dir, limit_file)?;
    let usage: u64 = cluster.read(&dir, usage_file)?.parse()?;
    let low_limit = usage + 400 * MIB;

    // The limit comes first. Cgroup v1 takes one only once usage is below it, and the pod can fill
    // the cache faster than the kernel empties it.
    cluster.exec(&format!("echo {low_limit} > {dir}/{limit_file}"))?;
    let stream = || {
        cluster.start(&[Workload::streaming("unlimited")])?;
        cluster.until("stalls at the kubepods limit", || {
            Ok(kubepods_stall()? > stall_before)
        })
    };
    let outcome = stream();

    cluster.exec(&format!("echo {usual_limit} > {dir}/{limit_file}"))?;
    cluster.run("delete pod unlimited -n default")?;
    outcome
}

/// Failed lookups fill the kernel's cache of negative dentries. The kernel can reclaim those, so
/// they must not count as memory that pods hold.
#[test]
#[ignore = "needs the lab"]
fn names_that_do_not_exist_fill_a_cache_that_is_not_held() -> Result<()> {
    const CACHE_GROWTH: u64 = 96 * MIB;

    let cluster = Cluster::clean()?;
    cluster.apply_example("pressure-eviction.yaml")?;
    let held_bytes = || cluster.metric("plimsoll_memory_held_bytes", &[]);
    cluster.until("a first memory sample", || held_bytes().map(|_| true))?;
    let held_before = held_bytes()?;

    // A long name takes more memory, so fewer lookups are needed.
    let script = "name=$(printf %0230d 0); i=0; while :; do [ -e /$name$((i += 1)) ]; done";
    cluster.start(&[Workload::new("walker", script).evictable()])?;

    let dir = Cluster::memory_dir(&cluster.pod_dir(&cluster.pod("walker")?)?);
    cluster.until("the cache of names to grow", || {
        let cache_size = match cluster.options().cgroup {
            Cgroup::V1 => cluster.read(&dir, "memory.kmem.usage_in_bytes")?.parse()?,
            Cgroup::V2 => cluster.memory_stat(&dir, "slab_reclaimable")?,
        };
        Ok(cache_size > CACHE_GROWTH)
    })?;

    // On v1 the agent knows only a lower bound of the cache, which is short by the node's other
    // kernel memory.
    let allowed_gain = match cluster.options().cgroup {
        Cgroup::V1 => CACHE_GROWTH * 3 / 4,
        Cgroup::V2 => CACHE_GROWTH / 4,
    };
    let gain = held_bytes()? - held_before;
    ensure!(gain < allowed_gain as f64, "pods hold {gain} bytes more");
    ensure!(cluster.events("Evict")?.is_empty());

    cluster.run("delete pod walker -n default")?;
    Ok(())
}

fn set_kubepods_memory_min(cluster: &Cluster, bytes: u64) -> Result<()> {
    let command = match cluster.options().driver {
        Driver::Systemd => {
            format!("systemctl set-property --runtime kubepods.slice MemoryMin={bytes}")
        }
        Driver::Cgroupfs => format!("echo {bytes} > {}/memory.min", kubepods_memory_dir(cluster)),
    };

    cluster.exec(&command)?;
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn memory_protection_on_kubepods_ends_the_amplification_of_memory() -> Result<()> {
    let cluster = Cluster::clean()?;
    if cluster.options().cgroup == Cgroup::V1 {
        eprintln!("skipped: cgroup v1 has no memory.min");
        return Ok(());
    }

    let real = cluster.node()?.real.allocatable;
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": "2", "memory": "1.5"}}))?;
    cluster.until_node("more memory", |node| {
        node.status.allocatable.memory > real.memory
    })?;

    set_kubepods_memory_min(&cluster, 100 * MIB)?;
    let diagnose = || {
        cluster.until_node("the real memory, and still more CPU", |node| {
            let allocatable = node.status.allocatable;
            allocatable.memory == real.memory && allocatable.cpu > real.cpu
        })?;
        cluster.plimsoll(&["doctor"])
    };
    let outcome = diagnose();
    set_kubepods_memory_min(&cluster, 0)?;

    let findings = outcome?;
    ensure!(findings.contains("kubepods has a memory.min"), "{findings}");
    Ok(())
}
