//! From install to removal, with no pod lost.

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::json;
use xtask::{Helm, lab::NODE};

use crate::{installed, pack, refusal, uids};

fn has_webhook(cluster: &Cluster) -> Result<bool> {
    let found =
        cluster.run("get mutatingadmissionpolicies,mutatingwebhookconfigurations -o name")?;
    let webhook = found.contains("/plimsoll-webhook");
    let policy = found.contains("/plimsoll-amplification");
    ensure!(webhook != policy, "expected one kind of admission: {found}");
    Ok(webhook)
}

#[test]
#[ignore = "needs the lab"]
fn helm_installs_upgrades_rolls_back_and_uninstalls() -> Result<()> {
    let cluster = installed(&["admission=webhook"])?;
    pack(&cluster, |pod| pod)?;
    let before = uids(&cluster)?;
    let unharmed = || {
        cluster.until_node("the amplified size", |node| node.status_is_in_sync())?;
        cluster.restart_kubelet()?;
        ensure!(uids(&cluster)? == before, "a pod was lost");
        Ok(())
    };
    ensure!(has_webhook(&cluster)?);
    cluster.upgrade(&["admission=auto", "log.format=json"])?;
    ensure!(!has_webhook(&cluster)? && cluster.agent_log().starts_with('{'));
    unharmed()?;
    cluster.helm(&["rollback", "plimsoll", "--force-conflicts"])?;
    cluster.await_rollout()?;
    ensure!(has_webhook(&cluster)?);

    ensure!(
        cluster.helm(&["uninstall", "plimsoll"]).is_err(),
        "it left an overfull node"
    );
    let log = cluster.run("logs -n plimsoll-system job/plimsoll-release")?;
    ensure!(
        log.contains(&format!("{NODE}: its pods request cpu 500m")),
        "{log}"
    );
    unharmed()?;

    cluster.run("delete pod two -n default")?;
    let before = uids(&cluster)?;
    cluster.helm(&["uninstall", "plimsoll"])?;
    cluster.has_no_trace()?;
    cluster.restart_kubelet()?;
    let left = cluster.run("get all,secrets,leases,roles,clusterroles,validatingadmissionpolicies -n plimsoll-system -o name")?;
    ensure!(
        uids(&cluster)? == before && !left.contains("plimsoll"),
        "{left}"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn helm_3_installs_upgrades_and_uninstalls() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    cluster.upgrade_with(Helm::V3, "deploy/chart", &["admission=webhook"])?;
    pack(&cluster, |pod| pod)?;
    let before = uids(&cluster)?;
    cluster.upgrade_with(
        Helm::V3,
        "deploy/chart",
        &["admission=auto", "log.format=json"],
    )?;
    cluster.until_node("the amplified size", |node| node.status_is_in_sync())?;
    ensure!(!has_webhook(&cluster)? && uids(&cluster)? == before);
    cluster.run("delete pod two -n default")?;
    cluster.helm_with(Helm::V3, &["uninstall", "plimsoll"])?;
    cluster.has_no_trace()
}

#[test]
#[ignore = "needs the lab"]
fn the_plain_manifest_installs_and_a_drain_keeps_to_budgets() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    cluster.run("apply -f deploy/crds -f deploy/plimsoll.yaml")?;
    cluster.await_rollout()?;
    pack(&cluster, |pod| pod.owned_by("Deployment"))?;
    let before = uids(&cluster)?;
    cluster.run("create pdb two -n default --selector=app=two --min-available=1")?;

    let refusal = refusal(&cluster, &["release", "--drain", "--timeout=20s"])?;
    ensure!(
        refusal.contains("disruption budget") && refusal.contains("Not released yet"),
        "{refusal}"
    );
    ensure!(uids(&cluster)? == before && cluster.quota()?.is_none() && has_webhook(&cluster)?);

    cluster.run("delete pdb two -n default")?;
    cluster.plimsoll(&["release", "--drain"])?;
    cluster.has_no_trace()?;
    cluster.plimsoll(&["release"])?;
    cluster.run("delete -f deploy/plimsoll.yaml --ignore-not-found")?;
    cluster.has_no_trace()?;
    ensure!(
        cluster.is_running("one")?
            && cluster.is_running("offline")?
            && !cluster.is_running("two")?
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_katalyst_amplified_is_taken_over_at_its_size() -> Result<()> {
    let cluster = installed(&[])?;
    let (real, mut notes) = (
        cluster.get(&format!("node {NODE}"))?["status"].take(),
        json!({}),
    );
    for field in ["capacity", "allocatable"] {
        for (resource, amplified) in [("cpu", &json!("3500m")), ("memory", &real[field]["memory"])]
        {
            notes[format!("katalyst.kubewharf.io/original_{field}_{resource}")] =
                real[field][resource].clone();
            notes[format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")] =
                amplified.clone();
        }
    }
    let size = json!({"cpu": "3500m"});
    let change = json!({"metadata": {"annotations": notes}, "status": {"capacity": size, "allocatable": size}});
    // Katalyst's webhook is not here to keep its size against kubelet's reports.
    cluster.exec("systemctl kill --signal=STOP kubelet")?;
    let take_over = || {
        cluster.patch(&format!("node {NODE} --subresource=status"), &change)?;
        let spec = json!({"nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"cpu": "1.75"}});
        cluster.apply_policy(
            "overcommit.katalyst.kubewharf.io/v1alpha1",
            "NodeOvercommitConfig",
            &spec,
        )?;
        cluster.until_node("the takeover", |node| node.computed_for.is_some())
    };
    let outcome = take_over();
    cluster.exec("systemctl kill --signal=CONT kubelet")?;
    outcome?;
    cluster.throughout(25, "Katalyst's size", || {
        let node = cluster.node()?;
        Ok((
            node.status.allocatable.cpu.0,
            node.real.allocatable.cpu.0,
            node.taints.len(),
        ) == (3500, 2000, 0))
    })
}
