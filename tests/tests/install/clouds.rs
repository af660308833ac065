//! Tests of what managed clouds and GitOps tools do differently.
//!
//! The lab's API server is set up as GKE's is: a pod of a system priority class needs a quota.

use std::fs;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, LOAD_TAINT, NAMESPACE, Workload};
use serde_json::json;
use tempfile::NamedTempFile;
use xtask::{
    Helm,
    lab::{Driver, NODE},
};

use crate::{installed, overfill, plimsoll_error};

/// What `doctor` says when admission amplifies its dry run of a status update.
const ADMISSION_WORKS: &str = "Nodes keep their amplified size";

#[test]
#[ignore = "needs the lab"]
fn a_rendered_chart_that_kubectl_applies_stays_installed() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;

    // The namespace refuses critical pods, so the chart must bring its own quota.
    let critical_pod = Workload::idle("critical")
        .with("spec priorityClassName", "system-node-critical")
        .with("metadata namespace", NAMESPACE);
    let creation = cluster.create(&critical_pod);
    ensure!(creation.is_err_and(|error| error.to_string().contains("insufficient quota")));

    let manifest = NamedTempFile::new()?;
    fs::write(&manifest, Helm::V4.template(&[])?)?;
    let path = manifest.path().display();
    cluster.run(&format!("apply -f {path}"))?;

    let outcome = check_rendered_chart_works(&cluster)
        .and_then(|()| check_doctor_notices_unreachable_webhook(&cluster));

    cluster.plimsoll(&["release", "--force"])?;
    cluster.run(&format!("delete -f {path} --ignore-not-found"))?;
    cluster.upgrade(&[])?;
    outcome
}

fn check_rendered_chart_works(cluster: &Cluster) -> Result<()> {
    cluster.await_rollout()?;
    overfill(cluster)?;

    // kubectl knows nothing of Helm's hooks, so it would run the uninstall's Job at once.
    let jobs = cluster.run(&format!("get jobs -n {NAMESPACE} -o name"))?;
    ensure!(jobs.is_empty());
    ensure!(cluster.plimsoll(&["doctor"])?.contains(ADMISSION_WORKS));
    Ok(())
}

fn check_doctor_notices_unreachable_webhook(cluster: &Cluster) -> Result<()> {
    // A wrong port stands in for a firewall that lets the control plane reach only another one.
    let wrong_port =
        json!({"spec": {"ports": [{"name": "webhook", "port": 443, "targetPort": 1}]}});
    cluster.patch(
        &format!("service plimsoll-webhook -n {NAMESPACE}"),
        &wrong_port,
    )?;
    cluster.run("delete pod two -n default")?;
    cluster.run(&format!(
        "rollout restart -n {NAMESPACE} deployment/plimsoll-controller"
    ))?;

    cluster.until("`doctor` to notice", || {
        Ok(plimsoll_error(cluster, &["doctor"])?
            .contains("no Node can be given its amplified size"))
    })
}

#[test]
#[ignore = "needs the lab"]
fn beside_cluster_autoscaler_the_taints_move_under_its_prefix() -> Result<()> {
    let cluster = installed(&["autoscalerTaints=false"])?;

    // Plimsoll detects Cluster Autoscaler by this ConfigMap.
    cluster.run("create configmap cluster-autoscaler-status -n kube-system")?;
    let outcome = check_taint_moves_under_prefix(&cluster);

    cluster.forget_cluster_autoscaler()?;
    outcome
}

fn check_taint_moves_under_prefix(cluster: &Cluster) -> Result<()> {
    const PREFIXED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load";

    // Cross a stop line at 1% of memory, so that the node is tainted.
    cluster.apply_policy(
        "scheduling.vke.volcengine.com/v1beta1",
        "NodeSchedulingConfig",
        &json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 1}}),
    )?;
    cluster.start(&[Workload::holding("ballast", 100).with("spec nodeName", NODE)])?;

    cluster.until("the usual key, and warnings", || {
        let keys = taint_keys(cluster)?;
        let warnings = count_autoscaler_warnings(cluster)?;
        Ok(keys == LOAD_TAINT && warnings == 2)
    })?;

    // This upgrade also puts `autoscalerTaints` back to its default.
    cluster.upgrade(&["agent.port=10250"])?;
    cluster.until("the other key, and none", || {
        let keys = taint_keys(cluster)?;
        let warnings = count_autoscaler_warnings(cluster)?;
        Ok(keys == PREFIXED_TAINT && warnings == 0)
    })
}

fn taint_keys(cluster: &Cluster) -> Result<String> {
    cluster.run(&format!(
        "get node {NODE} -o jsonpath={{.spec.taints[*].key}}"
    ))
}

/// Counts which of two places, the policy's status and `doctor`, recommend `autoscalerTaints`.
fn count_autoscaler_warnings(cluster: &Cluster) -> Result<usize> {
    let texts = [
        cluster.get("nsc test")?.to_string(),
        cluster.plimsoll(&["doctor"])?,
    ];
    let warnings = texts
        .iter()
        .filter(|text| text.contains("autoscalerTaints"));
    Ok(warnings.count())
}

#[test]
#[ignore = "needs the lab"]
fn the_webhook_works_on_the_hosts_network_and_doctor_names_a_missing_bus() -> Result<()> {
    let cluster = installed(&[
        "admission=webhook",
        "controller.hostNetwork=true,controller.webhookPort=9443",
        "agent.systemd=false",
    ])?;
    cluster.colocate(&json!({}))?;

    // The agent has no access to systemd's bus, which matters only if systemd manages the cgroups.
    let needs_systemd = cluster.options().driver == Driver::Systemd;
    cluster.until("both findings", || {
        let findings = cluster.plimsoll(&["doctor"])?;
        let names_missing_bus = findings.contains("quota through systemd");
        Ok(findings.contains(ADMISSION_WORKS) && names_missing_bus == needs_systemd)
    })
}
