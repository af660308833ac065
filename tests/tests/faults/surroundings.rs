//! Faults of what the agent depends on.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Promises, is_long_run};
use serde_json::json;
use xtask::lab::{Lab, NODE};

use crate::{Fault, agent, host};

/// The agent's process lives through these.
pub(crate) const BESIDE_THE_AGENT: [Fault; 7] = [
    ("Kubelet restarts", |cluster| restart(cluster, "kubelet")),
    ("containerd restarts", |cluster| {
        restart(cluster, "containerd")
    }),
    ("D-Bus restarts", |cluster| restart(cluster, "dbus")),
    ("The API server is away, and watches expire", outage),
    ("The API server is slow", slow),
    ("The ring buffer overflows, and a map fills", |_| {
        host::overflow()
    }),
    ("The clock jumps", clock),
];

pub(crate) const WITH_THE_AGENT: [Fault; 2] = [
    ("A CRD is missing at start", late_crd),
    ("The kernel is locked down, and the node reboots", reboot),
];

fn restart(cluster: &Cluster, unit: &str) -> Result<String> {
    cluster.exec(&format!("systemctl restart {unit}"))?;
    cluster.until("the agent's answer", || {
        Ok(cluster.plimsoll(&["status"])?.contains("policy refused"))
    })?;
    Promises::quota_follows_load(cluster)?;
    let property = "systemctl show kubepods-besteffort.slice --property CPUQuotaPerSecUSec --value";
    ensure!(
        !cluster.exec(property)?.contains("infinity"),
        "systemd has lost the quota"
    );
    Ok("no pod was lost, and the quota followed the load".into())
}

fn outage(cluster: &Cluster) -> Result<String> {
    let version = cluster.node()?.resource_version;
    let length = Duration::from_secs(if is_long_run() { 300 } else { 45 });
    let (mut lab, start) = (Lab::attach()?, Instant::now());
    lab.stop_api_server()?;
    let mut checks = Ok(());
    while checks.is_ok() && start.elapsed() < length {
        checks = Promises::quota_follows_load(cluster);
    }
    lab.start_api_server()?;
    checks?;
    let resumed = cluster.run(&format!(
        "get --raw /api/v1/nodes?watch=1&timeoutSeconds=1&resourceVersion={version}"
    ))?;
    ensure!(
        resumed.contains("\"code\":410"),
        "a watch from before has not expired: {resumed}"
    );

    cluster.run(&format!("annotate node {NODE} plimsoll.dev/paused=true"))?;
    let back = Instant::now();
    let heard = cluster.until("the watch to work again", || {
        Ok(cluster.metric("plimsoll_paused", &[])? == 1.0)
    });
    let seconds = back.elapsed().as_secs();
    cluster.plimsoll(&["resume"])?;
    heard.map(|()| {
        format!(
            "the quota followed the load throughout, and the watches were back after {seconds} s"
        )
    })
}

/// It runs for one second in five.
fn slow(cluster: &Cluster) -> Result<String> {
    std::thread::scope(|scope| {
        let follows = scope.spawn(|| Promises::quota_follows_load(cluster));
        (0..10).try_for_each(|_| {
            cluster
                .stall_api_server(Duration::from_secs(4))
                .map(|()| sleep(Duration::from_secs(1)))
        })?;
        follows
            .join()
            .unwrap_or_else(|_| anyhow::bail!("it panicked"))?;
        Ok("the quota followed the load".into())
    })
}

fn clock(cluster: &Cluster) -> Result<String> {
    // Further back, the lab's certificates would not be valid yet.
    for jump in ["+3 days", "-3 days"] {
        cluster.exec(&format!("date -s '{jump}'"))?;
        Promises::quota_follows_load(cluster)?;
    }
    Ok("3 days on and back; the quota followed the load".into())
}

fn late_crd(cluster: &Cluster) -> Result<String> {
    cluster.run("delete crd nodeschedulingconfigs.scheduling.vke.volcengine.com")?;
    let started = agent::replace(cluster, "true");
    cluster.run("apply -f deploy/crds/nodeschedulingconfigs.yaml")?;
    started?;
    let spec = json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 100}});
    cluster.until("the CRD", || {
        cluster
            .apply_policy(
                "scheduling.vke.volcengine.com/v1beta1",
                "NodeSchedulingConfig",
                &spec,
            )
            .map(|()| true)
    })?;
    cluster.until("its policy", || {
        Ok(cluster
            .plimsoll(&["status", "-o", "json"])?
            .contains("NodeSchedulingConfig"))
    })?;
    Ok("the other policies applied, and then its own".into())
}

/// Only a reboot ends a lockdown.
fn reboot(cluster: &Cluster) -> Result<String> {
    agent::replace(
        cluster,
        "echo confidentiality > /sys/kernel/security/lockdown",
    )?;
    let findings = agent::doctor(cluster);
    let boot = || cluster.exec("cat /proc/sys/kernel/random/boot_id");
    let before = boot()?;
    cluster.exec("sync; (sleep 1; echo b > /proc/sysrq-trigger) > /dev/null 2>&1 &")?;
    cluster.until("a new boot", || Ok(boot()? != before))?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))?;
    ensure!(
        findings.contains("boot with lockdown=integrity"),
        "{findings}"
    );
    Ok(
        "`doctor` named the lockdown; kubelet admitted every pod again, and the quota came back"
            .into(),
    )
}
