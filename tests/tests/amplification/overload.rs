//! A test that the controller, which requests no CPU, still serves the webhook beside busy pods.

use anyhow::{Result, ensure};
use plimsoll_tests::{CONTROLLER_SELECTOR, Cluster, NAMESPACE, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::amplify_cpu;

#[test]
#[ignore = "needs the lab"]
fn the_webhook_keeps_answering_on_a_node_with_no_idle_cpu() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.upgrade(&["admission=webhook"])?;

    let outcome = check_webhook_beside_busy_pods(&cluster);

    cluster.run("delete pods --all -n default")?;
    cluster.upgrade(&[])?;
    outcome
}

fn check_webhook_beside_busy_pods(cluster: &Cluster) -> Result<()> {
    amplify_cpu(cluster, 2.0)?;
    let status_before = controller_container_status(cluster)?;
    ensure!(status_before["ready"] == true, "{status_before}");

    // Two pods request nearly all of the amplified node, so the controller has the least share.
    let busy_pod = |name| Workload::spinning(name, 2).request("cpu", "1800m");
    cluster.start(&[busy_pod("one"), busy_pod("two")])?;

    // Three failed probes take a minute, and would restart a container by default.
    cluster.throughout(75, "the same replica, ready", || {
        Ok(controller_container_status(cluster)? == status_before)
    })?;

    // Report the real size in a dry run, as kubelet would. The answer must have twice as much.
    let real_size = json!({"status": {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "2"}}});
    let dry_run_report = format!(
        "patch node {NODE} --subresource=status --dry-run=server -p {real_size} \
         -o jsonpath={{.status.allocatable.cpu}}"
    );
    cluster.until("the webhook to amplify a report", || {
        Ok(cluster.run(&dry_run_report)? == "4")
    })
}

fn controller_container_status(cluster: &Cluster) -> Result<Value> {
    let pods = cluster.get(&format!("pods -n {NAMESPACE} -l {CONTROLLER_SELECTOR}"))?;
    Ok(pods["items"][0]["status"]["containerStatuses"][0].clone())
}
