//! With the webhook down, a node whose pods do not fit its real size loses none of them.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::amplify;

const PODS: [&str; 2] = ["one", "two"];
const CONTROLLER: &str = "deployment plimsoll-controller -n plimsoll-system";

/// Runs `checks` on an overfull node with no controller, and then sees that no pod was lost.
fn with_the_webhook_down(checks: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.upgrade(&["admission=webhook"])?;
    amplify(&cluster, 2.0)?;
    cluster.start(&PODS.map(|name| Workload::idle(name).request("cpu", "1500m")))?;

    cluster.run(&format!("scale {CONTROLLER} --replicas=0"))?;
    let outcome = until_the_controller_is_gone(&cluster)
        .and_then(|()| checks(&cluster))
        .and_then(|()| has_lost_nothing(&cluster));

    cluster.run(&format!("scale {CONTROLLER} --replicas=1"))?;
    cluster.upgrade(&[])?;
    outcome
}

fn until_the_controller_is_gone(cluster: &Cluster) -> Result<()> {
    let replicas = "get pods -n plimsoll-system -l app.kubernetes.io/component=controller -o name";
    cluster.until("the controller to go", || {
        Ok(cluster.run(replicas)?.is_empty())
    })
}

fn has_lost_nothing(cluster: &Cluster) -> Result<()> {
    for name in PODS {
        ensure!(
            cluster.is_running(name)?,
            "{name}: {}",
            cluster.pod(name)?["status"]
        );
    }
    ensure!(cluster.events("OutOfcpu")?.is_empty());
    ensure!(
        cluster.node()?.status.allocatable.cpu.0 == 4000,
        "the node lost its size"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_kubelet_restart_loses_no_pod() -> Result<()> {
    with_the_webhook_down(|cluster| {
        let refusals = || cluster.exec("journalctl -u kubelet | grep -c plimsoll-size-guard; true");
        let before = refusals()?;
        cluster.until("kubelet to report its real size", || {
            let node = cluster.node()?;
            Ok(node.status == node.real || refusals()? != before)
        })?;
        cluster.restart_kubelet()
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_reboot_loses_no_pod_and_the_node_becomes_ready() -> Result<()> {
    with_the_webhook_down(|cluster| {
        let boot_id = || cluster.exec("cat /proc/sys/kernel/random/boot_id");
        let first_boot = boot_id()?;

        // The lab's node controller is too patient to notice a reboot, so this does its part.
        cluster.exec("systemctl stop kubelet")?;
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        cluster.run(&format!(
            "patch node {NODE} --subresource=status -p {unknown}"
        ))?;
        cluster.exec("sync; (sleep 1; echo b > /proc/sysrq-trigger) > /dev/null 2>&1 &")?;
        cluster.until("a new boot", || Ok(boot_id()? != first_boot))?;
        let second_boot = boot_id()?;

        cluster.until("the node to be Ready, at its amplified size", || {
            let status = cluster.get(&format!("node {NODE}"))?["status"].take();
            let conditions = status["conditions"].as_array().context("no conditions")?;
            let ready = conditions
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True");
            Ok(ready
                && status["nodeInfo"]["bootID"] == second_boot.trim()
                && status["allocatable"]["cpu"] == "4")
        })?;
        cluster.until("each pod to start again", || {
            let query = "get pods one two -n default -o jsonpath={..restartCount}";
            Ok(cluster.run(query)? == "1 1"
                && cluster.is_running("one")?
                && cluster.is_running("two")?)
        })?;

        // The guard is back in force.
        cluster.restart_kubelet()
    })
}
