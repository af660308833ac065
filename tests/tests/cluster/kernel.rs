//! The kernel programs on the guest's kernel.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use xtask::lab::Cgroup;

#[test]
#[ignore = "needs the lab"]
fn bpftool_lists_the_programs_and_maps() -> Result<()> {
    let cluster = Cluster::clean()?;
    ensure!(
        cluster.metric("plimsoll_sensor_ebpf", &[])? == 1.0,
        "{}",
        cluster.agent_log()
    );
    let listed = cluster.exec("bpftool prog show; bpftool map show")?;
    for name in [
        "plimsoll_run",
        "plimsoll_oom",
        "plimsoll_dr_out",
        "plimsoll_cpu_rb",
        "plimsoll_alerts",
    ] {
        ensure!(
            listed.contains(&format!("name {name} ")),
            "{name} is not in:\n{listed}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_oom_kill_is_charged_to_the_victim_whoever_caused_it() -> Result<()> {
    let cluster = Cluster::clean()?;
    // Kubelet has the kernel kill a whole container at once, and then restarts it.
    let victim = Workload::holding("victim", 100);
    cluster.start(&[victim, Workload::idle("bystander").request("memory", "1Gi")])?;
    let of = |metric: &str, pod| {
        cluster.metric(&format!("plimsoll_pod_{metric}_total"), &[("pod", pod)])
    };
    let dir = Cluster::memory_dir(&cluster.pod_dir(&cluster.pod("victim")?)?);
    let is_v1 = cluster.options().cgroup == Cgroup::V1;
    let file = if is_v1 {
        "memory.usage_in_bytes"
    } else {
        "memory.current"
    };
    cluster.until("the victim to grow", || {
        Ok(cluster.read(&dir, file)?.parse::<u64>()? > 100 << 20)
    })?;

    // A kernel thread runs this kill, so the current task is in no pod at all.
    cluster.exec("echo f > /proc/sysrq-trigger")?;
    cluster.until("the kill to be charged", || {
        Ok(of("oom_kills", "victim")? >= 1.0)
    })?;

    cluster.create(&Workload::holding("limited", 100).limit("memory", "32Mi"))?;
    cluster.until("a kill at a limit", || {
        Ok(of("oom_kills", "limited")? >= 1.0 && of("limit_stall_seconds", "limited")? > 0.0)
    })?;
    ensure!(of("oom_kills", "bystander")? == 0.0 && of("limit_stall_seconds", "victim")? == 0.0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn direct_reclaim_and_kswapd_are_counted() -> Result<()> {
    let cluster = Cluster::clean()?;
    let totals = || -> Result<_> {
        let stalled =
            cluster.metric("plimsoll_reclaim_stall_seconds_total", &[("cause", "node")])?;
        Ok((
            stalled,
            cluster.metric("plimsoll_kswapd_wakeups_total", &[])?,
        ))
    };
    let before = totals()?;
    // Asking for more huge pages than fit makes the kernel reclaim, and kills nothing.
    cluster.exec("echo 700 > /sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages; echo 0 > /proc/sys/vm/nr_hugepages")?;
    cluster.until("both counts to rise", || {
        totals().map(|after| after.0 > before.0 && after.1 > before.1)
    })
}
