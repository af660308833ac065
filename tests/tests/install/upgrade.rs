//! `helm upgrade` from each earlier release, and after an uninstall that was refused.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::Value;
use xtask::{
    Helm,
    lab::{Lab, NODE},
    released,
};

use crate::{installed, make_pressure_easy, pack, uids};

/// The chart's own number of replicas keeps the webhook answering through a rollout.
const WITH_WEBHOOK: [&str; 2] = ["admission=webhook", "controller.replicas=2"];

/// Installs the release at `commit` with the webhook, and fills the amplified node to the last core.
fn install_and_fill(lab: &Lab, commit: &str) -> Result<Cluster> {
    let release = released::build(commit)?;
    // Helm refuses to uninstall while the last test's pods overfill the node.
    lab.kubectl(&["delete", "deployments,pods", "--all", "--namespace=default"])?;
    lab.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    lab.load_image(&release.join("plimsoll"))?;
    lab.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: plimsoll-system}")?;
    lab.allow_critical_pods("plimsoll-system")?;
    let chart = release.join("deploy/chart");
    let chart = chart.to_string_lossy();

    // These releases have no size guard, so on a busy host one slow call to their webhook would
    // fail a new pod. The node is therefore filled under the admission policy, where that is served.
    lab.upgrade_with(Helm::V4, &chart, &["admission=auto"])?;
    let cluster = Cluster::clean()?;
    pack(&cluster, |pod| pod)?;
    cluster.start(&[Workload::idle("filler").request("cpu", "1500m")])?;

    lab.upgrade_with(Helm::V4, &chart, &WITH_WEBHOOK)?;
    cluster.until("the webhook to amplify the node", || {
        cluster.get("secret plimsoll-webhook -n plimsoll-system")?;
        Ok(cluster.node()?.status_is_in_sync())
    })?;
    Ok(cluster)
}

fn upgrade_loses_no_pod(commit: &str) -> Result<()> {
    let lab = Lab::attach()?;
    let filled = install_and_fill(&lab, commit);
    let authority = || {
        lab.kubectl(&[
            "get",
            "secret/plimsoll-webhook",
            "-nplimsoll-system",
            "-ojsonpath={.data}",
        ])
    };
    let pods_before = filled.as_ref().ok().map(uids).transpose();
    let authority_before = authority();

    // The new program runs under the old chart, then under the old values, then under the new.
    lab.load_image(&lab.build_agent()?)?;
    let cluster = filled?;
    // The first release's values lack the most, so a short run spares the other one a rollout.
    if commit == released::FIRST || is_long_run() {
        cluster.helm(&[
            "upgrade",
            "plimsoll",
            "deploy/chart",
            "--reuse-values",
            "--force-conflicts",
        ])?;
        cluster.await_rollout()?;
    }
    cluster.upgrade(&WITH_WEBHOOK)?;
    cluster.run("delete resourcequota lab-critical-pods -n plimsoll-system")?;

    cluster.until_node("the amplified size, and the guard's mark", |node| {
        node.status_is_in_sync() && node.annotations.contains_key("plimsoll.dev/overfull")
    })?;
    cluster.restart_kubelet()?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))?;
    ensure!(Some(uids(&cluster)?) == pods_before?, "a pod was lost");
    ensure!(
        authority()? == authority_before?,
        "the webhook's authority was lost"
    );

    let account = cluster.plimsoll(&["explain", NODE, "--since", "1h"])?;
    ensure!(
        account.contains("allocatable cpu 4000m"),
        "the journal was lost: {account}"
    );
    ensure!(!cluster.exec("ls /var/lib/plimsoll")?.contains("damaged"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_full_node_loses_no_pod_in_an_upgrade_from_25d6c97() -> Result<()> {
    upgrade_loses_no_pod(released::FIRST)
}

#[test]
#[ignore = "needs the lab"]
fn a_full_node_loses_no_pod_in_an_upgrade_from_2865e21() -> Result<()> {
    upgrade_loses_no_pod(released::SECOND)
}

#[test]
#[ignore = "needs the lab"]
fn a_refused_uninstall_leaves_the_release_upgradable_and_the_node_guarded() -> Result<()> {
    let cluster = installed(&[])?;
    pack(&cluster, |pod| pod)?;
    make_pressure_easy(&cluster)?;
    cluster.start(&[Workload::spinning("busy", 1).limit("cpu", "200m")])?;
    let is_under_pressure = || cluster.is_tainted("node.katalyst.kubewharf.io/SystemCPU");
    cluster.until("the pressure taint", is_under_pressure)?;
    let before = uids(&cluster)?;

    ensure!(
        cluster.helm(&["uninstall", "plimsoll"]).is_err(),
        "it left an overfull node"
    );
    let release: Value =
        serde_json::from_str(&cluster.helm(&["status", "plimsoll", "-o", "json"])?)?;
    ensure!(
        release["info"]["status"] == "deployed",
        "{}",
        release["info"]
    );
    cluster.upgrade(&[])?;

    ensure!(cluster.node()?.is_released());
    cluster.until("the pressure taint on the released node", is_under_pressure)?;
    ensure!(uids(&cluster)? == before, "a pod was lost");
    cluster.plimsoll(&["resume"]).map(drop)
}
