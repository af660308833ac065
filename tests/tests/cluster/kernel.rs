//! Tests that the eBPF programs load on the guest's kernel, and count real OOM kills and reclaim.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, MIB, Workload};

#[test]
#[ignore = "needs the lab"]
fn bpftool_lists_the_programs_and_maps() -> Result<()> {
    let cluster = Cluster::clean()?;
    let uses_ebpf = cluster.metric("plimsoll_sensor_ebpf", &[])? == 1.0;
    ensure!(uses_ebpf, "{}", cluster.agent_log());

    let listing = cluster.exec("bpftool prog show; bpftool map show")?;

    for name in [
        "plimsoll_run",
        "plimsoll_oom",
        "plimsoll_dr_out",
        "plimsoll_cpu_rb",
        "plimsoll_alerts",
    ] {
        let is_listed = listing.contains(&format!("name {name} "));
        ensure!(is_listed, "{name} is not in:\n{listing}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_oom_kill_is_charged_to_the_victim_whoever_caused_it() -> Result<()> {
    let cluster = Cluster::clean()?;
    let oom_kills = |pod| cluster.metric("plimsoll_pod_oom_kills_total", &[("pod", pod)]);
    let stall_seconds =
        |pod| cluster.metric("plimsoll_pod_limit_stall_seconds_total", &[("pod", pod)]);

    // Kubelet has the kernel kill a whole container at once, and then restarts it.
    let victim = Workload::holding("victim", 100);
    let bystander = Workload::idle("bystander").request("memory", "1Gi");
    cluster.start(&[victim, bystander])?;

    let victim_dir = Cluster::memory_dir(&cluster.pod_dir(&cluster.pod("victim")?)?);
    let usage_file = cluster.memory_usage_file();
    cluster.until("the victim to grow", || {
        let usage: u64 = cluster.read(&victim_dir, usage_file)?.parse()?;
        Ok(usage > 100 * MIB)
    })?;

    // This calls the OOM killer from a kernel thread, so the current task is in no pod at all.
    cluster.exec("echo f > /proc/sysrq-trigger")?;
    cluster.until("the kill to be charged", || Ok(oom_kills("victim")? >= 1.0))?;

    // A pod that is killed at its own limit has also stalled there.
    cluster.create(&Workload::holding("limited", 100).limit("memory", "32Mi"))?;
    cluster.until("a kill at a limit", || {
        Ok(oom_kills("limited")? >= 1.0 && stall_seconds("limited")? > 0.0)
    })?;

    ensure!(oom_kills("bystander")? == 0.0);
    ensure!(stall_seconds("victim")? == 0.0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn direct_reclaim_and_kswapd_are_counted() -> Result<()> {
    let cluster = Cluster::clean()?;
    let stall_seconds =
        || cluster.metric("plimsoll_reclaim_stall_seconds_total", &[("cause", "node")]);
    let kswapd_wakeups = || cluster.metric("plimsoll_kswapd_wakeups_total", &[]);
    let stall_before = stall_seconds()?;
    let wakeups_before = kswapd_wakeups()?;

    // Asking for more huge pages than fit makes the kernel reclaim, and kills nothing. These
    // are 1,600 MiB, and the NUMA node has 1,536 in all.
    cluster.exec(
        "echo 800 > /sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages; \
         echo 0 > /proc/sys/vm/nr_hugepages",
    )?;

    cluster.until("both counts to rise", || {
        let stall = stall_seconds()?;
        let wakeups = kswapd_wakeups()?;
        Ok(stall > stall_before && wakeups > wakeups_before)
    })
}
