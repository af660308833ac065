//! Tests that go from install to removal, by Helm and by the plain manifest, and lose no pod.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, NAMESPACE};
use serde_json::{Value, json};
use xtask::{Helm, lab::NODE};

use crate::{installed, large_pod, overfill, overfill_with, plimsoll_error, running_pod_uids};

/// Returns whether the webhook amplifies nodes, as opposed to the admission policy. Fails if both
/// are installed, or neither.
fn uses_webhook(cluster: &Cluster) -> Result<bool> {
    let names =
        cluster.run("get mutatingadmissionpolicies,mutatingwebhookconfigurations -o name")?;
    let has_webhook = names.contains("/plimsoll-webhook");
    let has_policy = names.contains("/plimsoll-amplification");

    ensure!(
        has_webhook != has_policy,
        "expected one kind of admission: {names}"
    );
    Ok(has_webhook)
}

/// Checks that the node is still amplified, and that a kubelet restart keeps the pods with `uids`.
fn check_pods_survive_kubelet_restart(cluster: &Cluster, uids: &str) -> Result<()> {
    cluster.until_node("the amplified size", |node| node.status_is_in_sync())?;
    cluster.restart_kubelet()?;

    ensure!(running_pod_uids(cluster)? == uids, "a pod was lost");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn helm_installs_upgrades_rolls_back_and_uninstalls() -> Result<()> {
    let cluster = installed(&["admission=webhook"])?;
    overfill(&cluster)?;
    let uids = running_pod_uids(&cluster)?;
    ensure!(uses_webhook(&cluster)?);

    // An upgrade switches to the admission policy, and a rollback switches back.
    cluster.upgrade(&["admission=auto", "log.format=json"])?;
    ensure!(!uses_webhook(&cluster)?);
    ensure!(cluster.agent_log().starts_with('{'));
    check_pods_survive_kubelet_restart(&cluster, &uids)?;

    cluster.helm(&["rollback", "plimsoll", "--force-conflicts"])?;
    cluster.await_rollout()?;
    ensure!(uses_webhook(&cluster)?);

    // The chart's hook refuses an uninstall while the node is overfull, and its log says why.
    let uninstall = cluster.helm(&["uninstall", "plimsoll"]);
    ensure!(uninstall.is_err(), "it left an overfull node");
    let log = cluster.run(&format!("logs -n {NAMESPACE} job/plimsoll-release"))?;
    let excess = format!("{NODE}: its pods request cpu 500m");
    ensure!(log.contains(&excess), "{log}");
    check_pods_survive_kubelet_restart(&cluster, &uids)?;

    // Once the pods fit, the uninstall succeeds and leaves nothing.
    cluster.run("delete pod two -n default")?;
    let remaining_uids = running_pod_uids(&cluster)?;
    cluster.helm(&["uninstall", "plimsoll"])?;
    cluster.has_no_trace()?;
    cluster.restart_kubelet()?;

    let kinds = "all,secrets,leases,roles,clusterroles,validatingadmissionpolicies";
    let objects = cluster.run(&format!("get {kinds} -n {NAMESPACE} -o name"))?;
    ensure!(running_pod_uids(&cluster)? == remaining_uids);
    ensure!(!objects.contains("plimsoll"), "{objects}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn helm_3_installs_upgrades_and_uninstalls() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    cluster.upgrade_with(Helm::V3, "deploy/chart", &["admission=webhook"])?;
    overfill(&cluster)?;
    let uids = running_pod_uids(&cluster)?;

    let new_values = ["admission=auto", "log.format=json"];
    cluster.upgrade_with(Helm::V3, "deploy/chart", &new_values)?;
    cluster.until_node("the amplified size", |node| node.status_is_in_sync())?;
    ensure!(!uses_webhook(&cluster)?);
    ensure!(running_pod_uids(&cluster)? == uids);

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

    // `two` is the only pod with an owner, so it is the one that a drain would evict.
    overfill_with(&cluster, large_pod("two").owned_by("Deployment"))?;
    let uids = running_pod_uids(&cluster)?;

    // While a PodDisruptionBudget protects it, the release stops halfway, with admission in place.
    cluster.run("create pdb two -n default --selector=app=two --min-available=1")?;
    let error = plimsoll_error(&cluster, &["release", "--drain", "--timeout=20s"])?;
    ensure!(error.contains("disruption budget"), "{error}");
    ensure!(error.contains("Not released yet"), "{error}");
    ensure!(running_pod_uids(&cluster)? == uids);
    ensure!(cluster.quota()?.is_none());
    ensure!(uses_webhook(&cluster)?);

    cluster.run("delete pdb two -n default")?;
    cluster.plimsoll(&["release", "--drain"])?;
    cluster.has_no_trace()?;

    // A second release does no harm, and neither does deleting the manifest.
    cluster.plimsoll(&["release"])?;
    cluster.run("delete -f deploy/plimsoll.yaml --ignore-not-found")?;
    cluster.has_no_trace()?;
    ensure!(cluster.is_running("one")?);
    ensure!(cluster.is_running("offline")?);
    ensure!(!cluster.is_running("two")?);
    Ok(())
}

/// Returns a patch that makes a Node with this status look as if Katalyst had amplified its CPU to
/// 3500m.
fn katalyst_amplification(real_status: &Value) -> Value {
    let amplified_cpu = json!("3500m");

    let mut annotations = json!({});
    for field in ["capacity", "allocatable"] {
        let real = &real_status[field];
        for (resource, amplified) in [("cpu", &amplified_cpu), ("memory", &real["memory"])] {
            let original_key = format!("katalyst.kubewharf.io/original_{field}_{resource}");
            let amplified_key = format!("katalyst.kubewharf.io/overcommit_{field}_{resource}");
            annotations[original_key] = real[resource].clone();
            annotations[amplified_key] = amplified.clone();
        }
    }

    json!({
        "metadata": {"annotations": annotations},
        "status": {"capacity": {"cpu": amplified_cpu}, "allocatable": {"cpu": amplified_cpu}},
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_node_that_katalyst_amplified_is_taken_over_at_its_size() -> Result<()> {
    let cluster = installed(&[])?;
    let patch = katalyst_amplification(&cluster.get(&format!("node {NODE}"))?["status"]);

    // Kubelet is frozen, because Katalyst's webhook is not here to amplify kubelet's reports.
    cluster.exec("systemctl kill --signal=STOP kubelet")?;
    let take_over = || {
        cluster.patch(&format!("node {NODE} --subresource=status"), &patch)?;
        cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": "1.75"}}))?;
        cluster.until_node("the takeover", |node| node.computed_for.is_some())
    };
    let outcome = take_over();
    cluster.exec("systemctl kill --signal=CONT kubelet")?;
    outcome?;

    // The agent has taken the real size from the annotations, so it amplifies nothing twice.
    cluster.throughout(25, "Katalyst's size", || {
        let node = cluster.node()?;
        Ok(node.status.allocatable.cpu.0 == 3500
            && node.real.allocatable.cpu.0 == 2000
            && node.taints.is_empty())
    })
}
