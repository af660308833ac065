//! Tests that an overfull node loses no pod while the webhook is down.
//!
//! Nothing amplifies kubelet's status reports then. The *size guard*, a validating admission
//! policy, must refuse each report that would shrink the Node to its real size.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{CONTROLLER_DEPLOYMENT, Cluster};
use serde_json::json;
use xtask::lab::NODE;

use crate::{LARGE_PODS, overfill};

/// Runs `scenario` on an overfull node with no controller, and then checks that nothing was lost.
fn with_webhook_down(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.upgrade(&["admission=webhook"])?;
    overfill(&cluster)?;

    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=0"))?;
    let checks = || {
        cluster.until_controller_is_gone()?;
        scenario(&cluster)?;
        check_pods_and_size_remain(&cluster)
    };
    let outcome = checks();

    cluster.run(&format!("scale {CONTROLLER_DEPLOYMENT} --replicas=1"))?;
    cluster.upgrade(&[])?;
    outcome
}

fn check_pods_and_size_remain(cluster: &Cluster) -> Result<()> {
    for name in LARGE_PODS {
        let is_running = cluster.is_running(name)?;
        ensure!(is_running, "{name}: {}", cluster.pod(name)?["status"]);
    }
    ensure!(cluster.events("OutOfcpu")?.is_empty());

    let millicores = cluster.node()?.status.allocatable.cpu.0;
    ensure!(millicores == 4000, "the node lost its size");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_kubelet_restart_loses_no_pod() -> Result<()> {
    with_webhook_down(|cluster| {
        let count_refusals =
            || cluster.exec("journalctl -u kubelet | grep -c plimsoll-size-guard; true");
        let refusals_before = count_refusals()?;

        // The report shows as a refusal in kubelet's log, or on the Node if the guard has failed.
        cluster.until("kubelet to report its real size", || {
            let node = cluster.node()?;
            Ok(node.status == node.real || count_refusals()? != refusals_before)
        })?;

        cluster.restart_kubelet()
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_reboot_loses_no_pod_and_the_node_becomes_ready() -> Result<()> {
    with_webhook_down(|cluster| {
        let boot_id = reboot(cluster)?;

        cluster.until("the node to be Ready, at its amplified size", || {
            let status = cluster.get(&format!("node {NODE}"))?["status"].take();
            let conditions = status["conditions"].as_array().context("no conditions")?;
            let is_ready = conditions
                .iter()
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");

            Ok(is_ready
                && status["nodeInfo"]["bootID"] == boot_id.trim()
                && status["allocatable"]["cpu"] == "4")
        })?;

        cluster.until("each pod to start again", || {
            let restarts =
                cluster.run("get pods one two -n default -o jsonpath={..restartCount}")?;
            Ok(restarts == "1 1" && cluster.is_running("one")? && cluster.is_running("two")?)
        })?;

        // This would lose a pod unless the size guard is back in force.
        cluster.restart_kubelet()
    })
}

/// Resets the guest, waits until it has booted, and returns the new boot's id.
fn reboot(cluster: &Cluster) -> Result<String> {
    let boot_id = || cluster.exec("cat /proc/sys/kernel/random/boot_id");
    let old_boot_id = boot_id()?;

    // The lab's node controller has too long a grace period to notice a reboot, so the test marks
    // the Node as that controller would.
    cluster.exec("systemctl stop kubelet")?;
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.run(&format!(
        "patch node {NODE} --subresource=status -p {unknown}"
    ))?;

    cluster.exec("sync; (sleep 1; echo b > /proc/sysrq-trigger) > /dev/null 2>&1 &")?;
    cluster.until("a new boot", || Ok(boot_id()? != old_boot_id))?;
    boot_id()
}
