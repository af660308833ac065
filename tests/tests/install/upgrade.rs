//! Tests of `helm upgrade`: from each earlier release, and after an uninstall that was refused.

use anyhow::{Result, ensure};
use plimsoll_tests::{CPU_PRESSURE_TAINT, Cluster, NAMESPACE, Workload, is_long_run};
use serde_json::Value;
use xtask::{
    Helm,
    lab::{Lab, NODE},
    released,
};

use crate::{installed, lower_cpu_pressure_threshold, overfill, running_pod_uids};

/// The chart's own number of replicas keeps the webhook answering through a rollout.
const WEBHOOK_VALUES: [&str; 2] = ["admission=webhook", "controller.replicas=2"];
/// The lab names every image by the checkout's version, also that of an earlier release.
const IMAGE_TAG: &str = concat!("image.tag=", env!("CARGO_PKG_VERSION"));

/// Installs the release at `commit` with the webhook, and fills the amplified node completely.
fn install_and_fill(lab: &Lab, commit: &str) -> Result<Cluster> {
    let release = released::build(commit)?;
    let chart = release.join("deploy/chart");
    let chart = chart.to_string_lossy();

    // Helm refuses to uninstall while the last test's pods overfill the node.
    lab.kubectl(&["delete", "deployments,pods", "--all", "--namespace=default"])?;
    lab.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;

    lab.load_image(&release.join("plimsoll"))?;
    lab.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: plimsoll-system}")?;
    lab.allow_critical_pods(NAMESPACE)?;

    // The old releases have no size guard, so on a busy host one slow call to their webhook would
    // fail a new pod. The node is therefore filled under the admission policy, if the API server
    // has that feature.
    lab.upgrade_with(Helm::V4, &chart, &[IMAGE_TAG, "admission=auto"])?;
    let cluster = Cluster::clean()?;
    overfill(&cluster)?;
    cluster.start(&[Workload::idle("filler").request("cpu", "1500m")])?;

    lab.upgrade_with(
        Helm::V4,
        &chart,
        &[&WEBHOOK_VALUES[..], &[IMAGE_TAG]].concat(),
    )?;
    cluster.until("the webhook to amplify the node", || {
        cluster.get(&format!("secret plimsoll-webhook -n {NAMESPACE}"))?;
        Ok(cluster.node()?.status_is_in_sync())
    })?;
    Ok(cluster)
}

/// Returns the contents of the Secret that holds the webhook's certificate authority.
fn webhook_authority(lab: &Lab) -> Result<String> {
    lab.kubectl(&[
        "get",
        "secret/plimsoll-webhook",
        "-nplimsoll-system",
        "-ojsonpath={.data}",
    ])
}

fn check_upgrade_loses_no_pod(commit: &str) -> Result<()> {
    let lab = Lab::attach()?;

    // Errors are held back until the present program is loaded again, since later tests need it.
    let filled = install_and_fill(&lab, commit);
    let uids_before = match &filled {
        Ok(cluster) => running_pod_uids(cluster),
        Err(_) => Ok(String::new()),
    };
    let authority_before = webhook_authority(&lab);
    lab.load_image(&lab.build_agent()?)?;
    let cluster = filled?;

    // The new program runs under the old chart, then under the old values, then under the new. The
    // first release's values lack the most, so a short run spares the other release that rollout.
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
    cluster.upgrade(&WEBHOOK_VALUES)?;
    cluster.run(&format!(
        "delete resourcequota lab-critical-pods -n {NAMESPACE}"
    ))?;

    cluster.until_node("the amplified size, and the guard's annotation", |node| {
        node.status_is_in_sync() && node.annotations.contains_key("plimsoll.dev/overfull")
    })?;
    cluster.restart_kubelet()?;
    cluster.until("a quota", || Ok(cluster.quota()?.is_some()))?;
    ensure!(
        running_pod_uids(&cluster)? == uids_before?,
        "a pod was lost"
    );
    ensure!(
        webhook_authority(&lab)? == authority_before?,
        "the webhook's authority was lost"
    );

    // The new agent has read the old one's state folder, and set no file aside.
    let explanation = cluster.plimsoll(&["explain", NODE, "--since", "1h"])?;
    ensure!(
        explanation.contains("allocatable cpu 4000m"),
        "the journal was lost: {explanation}"
    );
    ensure!(!cluster.exec("ls /var/lib/plimsoll")?.contains("damaged"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_full_node_loses_no_pod_in_an_upgrade_from_25d6c97() -> Result<()> {
    check_upgrade_loses_no_pod(released::FIRST)
}

#[test]
#[ignore = "needs the lab"]
fn a_full_node_loses_no_pod_in_an_upgrade_from_2865e21() -> Result<()> {
    check_upgrade_loses_no_pod(released::SECOND)
}

#[test]
#[ignore = "needs the lab"]
fn a_refused_uninstall_leaves_the_release_upgradable_and_the_node_guarded() -> Result<()> {
    let cluster = installed(&[])?;
    overfill(&cluster)?;
    lower_cpu_pressure_threshold(&cluster)?;
    cluster.start(&[Workload::spinning("busy", 1).limit("cpu", "200m")])?;
    let has_pressure_taint = || cluster.is_tainted(CPU_PRESSURE_TAINT);
    cluster.until("the pressure taint", has_pressure_taint)?;
    let uids = running_pod_uids(&cluster)?;

    let uninstall = cluster.helm(&["uninstall", "plimsoll"]);
    ensure!(uninstall.is_err(), "it left an overfull node");

    // Helm's release is still deployed, so it can be upgraded.
    let release: Value = cluster
        .helm(&["status", "plimsoll", "-o", "json"])?
        .parse()?;
    let info = &release["info"];
    ensure!(info["status"] == "deployed", "{info}");
    cluster.upgrade(&[])?;

    // The node is marked as released, but it is still overfull, so the pressure rule stays on.
    ensure!(cluster.node()?.is_released());
    cluster.until(
        "the pressure taint on the released node",
        has_pressure_taint,
    )?;
    ensure!(running_pod_uids(&cluster)? == uids, "a pod was lost");

    cluster.plimsoll(&["resume"])?;
    Ok(())
}
