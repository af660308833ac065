//! The controller requests no CPU, and must still serve the webhook beside busy pods.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::NODE;

use crate::amplify;

#[test]
#[ignore = "needs the lab"]
fn the_webhook_keeps_answering_on_a_node_with_no_idle_cpu() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.upgrade(&["admission=webhook"])?;
    let outcome = answers_beside_busy_pods(&cluster);

    cluster.run("delete pods --all -n default")?;
    cluster.upgrade(&[])?;
    outcome
}

fn answers_beside_busy_pods(cluster: &Cluster) -> Result<()> {
    amplify(cluster, 2.0)?;
    let replica = || {
        let selector = "-n plimsoll-system -l app.kubernetes.io/component=controller";
        let pods = cluster.get(&format!("pods {selector}"))?;
        anyhow::Ok(pods["items"][0]["status"]["containerStatuses"][0].clone())
    };
    let before = replica()?;
    ensure!(before["ready"] == true, "{before}");

    // These request nearly all of the amplified node, so the controller has the least share.
    let busy = |name| Workload::spinning(name, 2).request("cpu", "1800m");
    cluster.start(&[busy("one"), busy("two")])?;

    // Three failed probes take a minute, and would restart a container by default.
    cluster.throughout(75, "the same replica, ready", || Ok(replica()? == before))?;

    let real_size = json!({"status": {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "2"}}});
    let dry_run_update = format!(
        "patch node {NODE} --subresource=status --dry-run=server -p {real_size} \
         -o jsonpath={{.status.allocatable.cpu}}"
    );
    cluster.until("the webhook to amplify a report", || {
        Ok(cluster.run(&dry_run_update)? == "4")
    })
}
