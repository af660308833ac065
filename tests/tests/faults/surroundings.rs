//! Faults of what the agent depends on: the node's daemons, the API server, the clock and the
//! kernel.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Promises, is_long_run};
use serde_json::json;
use xtask::lab::{Lab, NODE};

use crate::{
    Fault,
    agent::{doctor_findings, replace_agent},
    agent_reports_refused_policy, host, join_thread,
};

/// The faults that the agent's process lives through.
pub(crate) const AGENT_SURVIVES: [Fault; 7] = [
    Fault {
        name: "Kubelet restarts",
        inject: |cluster| restart_unit(cluster, "kubelet"),
    },
    Fault {
        name: "containerd restarts",
        inject: |cluster| restart_unit(cluster, "containerd"),
    },
    Fault {
        name: "D-Bus restarts",
        inject: |cluster| restart_unit(cluster, "dbus"),
    },
    Fault {
        name: "The API server is away, and watches expire",
        inject: stop_api_server,
    },
    Fault {
        name: "The API server is slow",
        inject: slow_api_server,
    },
    Fault {
        name: "The ring buffer overflows, and a map fills",
        inject: |_| host::overflow_ebpf(),
    },
    Fault {
        name: "The clock jumps",
        inject: jump_clock,
    },
];

/// The faults in which the agent starts again.
pub(crate) const AGENT_RESTARTS: [Fault; 2] = [
    Fault {
        name: "A CRD is missing at start",
        inject: start_without_crd,
    },
    Fault {
        name: "The kernel is locked down, and the node reboots",
        inject: lock_down_and_reboot,
    },
];

fn restart_unit(cluster: &Cluster, unit: &str) -> Result<String> {
    cluster.exec(&format!("systemctl restart {unit}"))?;
    cluster.until("the agent's answer", || {
        agent_reports_refused_policy(cluster)
    })?;
    Promises::quota_follows_load(cluster)?;

    let systemd_quota = cluster
        .exec("systemctl show kubepods-besteffort.slice --property CPUQuotaPerSecUSec --value")?;
    ensure!(
        !systemd_quota.contains("infinity"),
        "systemd has lost the quota"
    );
    Ok("no pod was lost, and the quota followed the load".into())
}

fn stop_api_server(cluster: &Cluster) -> Result<String> {
    let old_version = cluster.node()?.resource_version;
    let outage = Duration::from_secs(if is_long_run() { 300 } else { 45 });
    let mut lab = Lab::attach()?;

    let start = Instant::now();
    lab.stop_api_server()?;
    let mut outcome = Ok(());
    while outcome.is_ok() && start.elapsed() < outage {
        outcome = Promises::quota_follows_load(cluster);
    }
    lab.start_api_server()?;
    outcome?;

    // A watch from before the outage gets "410 Gone", so the agent has to list everything again.
    let response = cluster.run(&format!(
        "get --raw /api/v1/nodes?watch=1&timeoutSeconds=1&resourceVersion={old_version}"
    ))?;
    ensure!(
        response.contains(r#""code":410"#),
        "a watch from before has not expired: {response}"
    );

    let seconds = time_node_watch(cluster)?.as_secs();
    Ok(format!(
        "the quota followed the load throughout, and the watches were back after {seconds} s"
    ))
}

/// Measures how long the agent takes to see a change to its Node, by pausing it for a moment.
fn time_node_watch(cluster: &Cluster) -> Result<Duration> {
    cluster.run(&format!("annotate node {NODE} plimsoll.dev/paused=true"))?;

    let start = Instant::now();
    let outcome = cluster.until("the watch to work again", || {
        Ok(cluster.metric("plimsoll_paused", &[])? == 1.0)
    });
    let delay = start.elapsed();

    cluster.plimsoll(&["resume"])?;
    outcome?;
    Ok(delay)
}

/// Lets the API server run for only one second in five.
fn slow_api_server(cluster: &Cluster) -> Result<String> {
    thread::scope(|scope| {
        let quota_check = scope.spawn(|| Promises::quota_follows_load(cluster));

        for _ in 0..10 {
            cluster.stall_api_server(Duration::from_secs(4))?;
            sleep(Duration::from_secs(1));
        }

        join_thread(quota_check)
    })?;

    Ok("the quota followed the load".into())
}

fn jump_clock(cluster: &Cluster) -> Result<String> {
    // The clock never goes behind the real time, where the lab's certificates would not be valid
    // yet.
    for jump in ["+3 days", "-3 days"] {
        cluster.exec(&format!("date -s '{jump}'"))?;
        Promises::quota_follows_load(cluster)?;
    }

    Ok("3 days on and back; the quota followed the load".into())
}

/// Starts an agent while one policy's CRD is missing, and checks that it picks that kind up later.
fn start_without_crd(cluster: &Cluster) -> Result<String> {
    cluster.run("delete crd nodeschedulingconfigs.scheduling.vke.volcengine.com")?;
    let outcome = replace_agent(cluster, "true");
    cluster.run("apply -f deploy/crds/nodeschedulingconfigs.yaml")?;
    outcome?;

    // Applying the policy fails until the API server serves the new CRD.
    let spec = json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 100}});
    cluster.until("the CRD", || {
        let api_version = "scheduling.vke.volcengine.com/v1beta1";
        cluster.apply_policy(api_version, "NodeSchedulingConfig", &spec)?;
        Ok(true)
    })?;
    cluster.until("its policy", || {
        let status = cluster.plimsoll(&["status", "-o", "json"])?;
        Ok(status.contains("NodeSchedulingConfig"))
    })?;

    Ok("the other policies applied, and then its own".into())
}

/// Starts an agent under kernel lockdown, and then resets the guest, since only a reboot ends a
/// lockdown.
fn lock_down_and_reboot(cluster: &Cluster) -> Result<String> {
    replace_agent(
        cluster,
        "echo confidentiality > /sys/kernel/security/lockdown",
    )?;
    let findings = doctor_findings(cluster);

    let boot_id = || cluster.exec("cat /proc/sys/kernel/random/boot_id");
    let old_boot_id = boot_id()?;
    cluster.exec("sync; (sleep 1; echo b > /proc/sysrq-trigger) > /dev/null 2>&1 &")?;
    cluster.until("a new boot", || Ok(boot_id()? != old_boot_id))?;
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
