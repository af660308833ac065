//! What the agent reads of memory, against the guest kernel's own files.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::{Cgroup, Driver};

const MIB: u64 = 1 << 20;

fn kubepods_memory_dir(cluster: &Cluster) -> String {
    Cluster::memory_dir(&format!("{}/..", cluster.best_effort_dir()))
}

/// Reading a hole fills the page cache as any other data does.
fn streaming(name: &str) -> Workload {
    Workload::new(
        name,
        "truncate -s 6G /hole; while dd if=/hole of=/dev/null bs=1M; do :; done",
    )
}

#[test]
#[ignore = "needs the lab"]
fn reclaim_at_a_pods_own_limit_is_not_reclaim_at_the_kubepods_limit() -> Result<()> {
    let cluster = Cluster::clean()?;
    let at_kubepods = || cluster.metric("plimsoll_kubepods_limit_stall_seconds_total", &[]);
    let before = at_kubepods()?;
    cluster.start(&[streaming("limited").limit("memory", "64Mi")])?;
    cluster.until("stalls at the pod's limit", || {
        Ok(cluster.metric(
            "plimsoll_pod_limit_stall_seconds_total",
            &[("pod", "limited")],
        )? > 0.5)
    })?;
    ensure!(
        at_kubepods()? == before,
        "they count as stalls at the kubepods limit"
    );
    cluster.run("delete pod limited -n default")?;

    let dir = kubepods_memory_dir(&cluster);
    let (usage_file, limit_file) = match cluster.options().cgroup {
        Cgroup::V1 => ("memory.usage_in_bytes", "memory.limit_in_bytes"),
        Cgroup::V2 => ("memory.current", "memory.max"),
    };
    let usual_limit = cluster.read(&dir, limit_file)?;
    let low_limit = cluster.read(&dir, usage_file)?.parse::<u64>()? + 400 * MIB;
    cluster.start(&[streaming("unlimited")])?;
    cluster.exec(&format!("echo {low_limit} > {dir}/{limit_file}"))?;
    let outcome = cluster.until("stalls at the kubepods limit", || {
        Ok(at_kubepods()? > before)
    });
    cluster.exec(&format!("echo {usual_limit} > {dir}/{limit_file}"))?;
    cluster.run("delete pod unlimited -n default")?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn names_that_do_not_exist_fill_a_cache_that_is_not_held() -> Result<()> {
    const GROWTH: u64 = 96 * MIB;
    let cluster = Cluster::clean()?;
    cluster.apply_example("pressure-eviction.yaml")?;
    let held = || cluster.metric("plimsoll_memory_held_bytes", &[]);
    cluster.until("a look at memory", || held().map(|_| true))?;
    let before = held()?;

    // A long name takes more memory, so fewer lookups are needed.
    let script = "name=$(printf %0230d 0); i=0; while :; do [ -e /$name$((i += 1)) ]; done";
    cluster.start(&[Workload::new("walker", script).evictable()])?;
    let dir = Cluster::memory_dir(&cluster.pod_dir(&cluster.pod("walker")?)?);
    let cached = match cluster.options().cgroup {
        Cgroup::V1 => format!("cat {dir}/memory.kmem.usage_in_bytes"),
        Cgroup::V2 => format!("awk '/^slab_reclaimable / {{print $2}}' {dir}/memory.stat"),
    };
    // On v1 the agent knows only a lower bound, which is short by the node's other kernel memory.
    let allowed = match cluster.options().cgroup {
        Cgroup::V1 => GROWTH * 3 / 4,
        Cgroup::V2 => GROWTH / 4,
    };
    cluster.until("the cache of names to grow", || {
        Ok(cluster.exec(&cached)?.trim().parse::<u64>()? > GROWTH)
    })?;

    let gain = held()? - before;
    ensure!(gain < allowed as f64, "pods hold {gain} bytes more");
    ensure!(cluster.events("Evict")?.is_empty());
    cluster.run("delete pod walker -n default").map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn memory_protection_on_kubepods_ends_the_amplification_of_memory() -> Result<()> {
    let cluster = Cluster::clean()?;
    if cluster.options().cgroup == Cgroup::V1 {
        eprintln!("skipped: cgroup v1 has no memory.min");
        return Ok(());
    }
    let protect = |bytes: u64| {
        cluster.exec(&match cluster.options().driver {
            Driver::Systemd => {
                format!("systemctl set-property --runtime kubepods.slice MemoryMin={bytes}")
            }
            Driver::Cgroupfs => {
                format!(
                    "echo {bytes} > {}/memory.min",
                    kubepods_memory_dir(&cluster)
                )
            }
        })
    };
    let real = cluster.node()?.real.allocatable;
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": "2", "memory": "1.5"}}))?;
    cluster.until_node("more memory", |node| {
        node.status.allocatable.memory > real.memory
    })?;

    protect(100 * MIB)?;
    let outcome = cluster
        .until_node("the real memory, and still more CPU", |node| {
            node.status.allocatable.memory == real.memory && node.status.allocatable.cpu > real.cpu
        })
        .and_then(|()| cluster.plimsoll(&["doctor"]));
    protect(0)?;
    let findings = outcome?;
    ensure!(findings.contains("kubepods has a memory.min"), "{findings}");
    Ok(())
}
