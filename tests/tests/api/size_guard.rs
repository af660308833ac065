//! Tests of the size guard: the admission policies that refuse whatever would make an amplified
//! node lose its pods.
//!
//! Kubelet keeps reporting the node's real size, and the webhook amplifies each report. While the
//! webhook is down, the guard refuses those reports. It also refuses to delete an "overfull" Node,
//! whose pods do not fit its real size, and refuses pods that no machine could hold.

use std::fs;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, Workload};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use xtask::lab::NODE;

use crate::support::{
    DOUBLED_MILLICORES, REAL_CPU, REAL_MEMORY, add_node_amplified_by_katalyst,
    add_node_amplified_by_plimsoll, lab_with_node, overfill_node, set_cpu_ratio,
    until_allocatable_is, until_allowed, until_refused,
};

const OVERFULL_ANNOTATION: &str = "plimsoll.dev/overfull";

/// Parts of the messages with which the guard refuses a report, and a pod.
const REPORT_REFUSAL: &str = "amplified size";
const POD_REFUSAL: &str = "largest node";

/// Returns the patch with which kubelet reports the real size, and this status of the condition
/// Ready.
fn kubelet_report(ready: &str) -> Value {
    let size = json!({"cpu": REAL_CPU, "memory": REAL_MEMORY});
    let now = format!("{:.0}", Timestamp::now());
    let conditions = json!([{"type": "Ready", "status": ready, "lastHeartbeatTime": now}]);
    json!({"status": {"capacity": size, "allocatable": size, "conditions": conditions}})
}

/// Returns kubectl's arguments for writing the Node's status as its kubelet.
fn status_as_kubelet() -> String {
    format!(
        "node {NODE} --subresource=status {}",
        ApiLab::as_kubelet(NODE)
    )
}

fn report_ready(lab: &ApiLab) -> Result<()> {
    lab.patch(&status_as_kubelet(), &kubelet_report("True"))
}

fn report_not_ready(lab: &ApiLab) -> Result<()> {
    lab.patch(&status_as_kubelet(), &kubelet_report("False"))
}

fn until_reports_are_refused(lab: &ApiLab) -> Result<()> {
    let dry_run = format!("{} --dry-run=server", status_as_kubelet());
    until_refused(lab, REPORT_REFUSAL, || {
        lab.patch(&dry_run, &kubelet_report("True"))
    })
}

/// Sets the status of the condition Ready and leaves the size alone, as the controller manager does
/// when it loses touch with a kubelet.
fn set_ready_condition(lab: &ApiLab, ready: &str) -> Result<()> {
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    lab.patch(&format!("node {NODE} --subresource=status"), &status)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn with_the_webhook_down_the_size_is_kept_and_plimsoll_can_still_lower_it() -> Result<()> {
    let lab = lab_with_node(&["admission=webhook"])?;
    let tree = Tree::create("guard")?;
    let controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    set_cpu_ratio(&lab, 2.0)?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;

    // While the webhook runs, the size follows a machine that really shrinks.
    let report_smaller_machine = || lab.report_size(NODE, "1500m", "3Gi");
    report_smaller_machine()?;
    until_allocatable_is(&lab, 3000)?;

    // Without the webhook the same report is refused, and `doctor` names the right cause.
    drop(controller);
    until_refused(&lab, REPORT_REFUSAL, report_smaller_machine)?;
    let findings = lab
        .plimsoll(&["doctor"])
        .err()
        .context("doctor found nothing")?
        .to_string();
    ensure!(findings.contains("no ready replica"), "{findings}");
    ensure!(!findings.contains("webhookPort"), "{findings}");

    // The agent's own cut passes the guard.
    set_cpu_ratio(&lab, 1.5)?;
    until_allocatable_is(&lab, 2250)?;

    // A released node is no longer guarded.
    lab.plimsoll(&["release", NODE])?;
    lab.report_size(NODE, "1", "3Gi")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn an_observing_agent_guards_a_node_that_katalyst_overfilled() -> Result<()> {
    let lab = ApiLab::installed(&["observeOnly=true"])?;
    add_node_amplified_by_katalyst(&lab)?;
    let tree = Tree::create("guard")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    let node = format!("node {NODE}");
    let try_delete_node = || lab.run(&format!("delete {node} --dry-run=server"));

    overfill_node(&lab)?;
    lab.until_node("the overfull annotation", |node| {
        node.annotations.contains_key(OVERFULL_ANNOTATION)
    })?;
    until_reports_are_refused(&lab)?;
    until_refused(&lab, "drain it first", try_delete_node)?;

    // Karpenter may delete its own Node.
    lab.patch(
        &node,
        &json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}),
    )?;
    let deletion = try_delete_node();
    lab.patch(&node, &json!({"metadata": {"finalizers": null}}))?;
    deletion?;

    // So may Cluster Autoscaler.
    let scale_down = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    lab.patch(&node, &json!({"spec": {"taints": [scale_down]}}))?;
    let deletion = try_delete_node();
    lab.patch(&node, &json!({"spec": {"taints": null}}))?;
    deletion?;

    // Anyone may delete a Node that is not Ready.
    set_ready_condition(&lab, "Unknown")?;
    try_delete_node()?;
    set_ready_condition(&lab, "True")?;

    // Once the pods fit the real size, nothing is refused.
    lab.run("delete pod large -n default --force")?;
    lab.until_node("the overfull annotation to go", |node| {
        !node.annotations.contains_key(OVERFULL_ANNOTATION)
    })?;
    try_delete_node()?;
    report_ready(&lab)
}

/// Kubelet's Lease, whose renewal time the test moves on by steps of its own choosing.
struct KubeletLease<'a> {
    lab: &'a ApiLab,
    renewed_at_second: i64,
}

impl KubeletLease<'_> {
    /// The time between the renewals of a kubelet that runs steadily.
    const USUAL_INTERVAL_SECONDS: i64 = 10;

    /// Writes a renewal that is this many seconds after the previous one.
    fn renew_after(&mut self, seconds: i64) -> Result<()> {
        self.renewed_at_second += seconds;
        let renew_time = format!("{:.6}", Timestamp::from_second(self.renewed_at_second)?);

        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": NODE, "namespace": "kube-node-lease"},
            "spec": {"leaseDurationSeconds": 40, "renewTime": renew_time},
        });
        self.lab.apply(&lease.to_string())?;
        Ok(())
    }
}

/// A Node that is not Ready needs one report from kubelet, even with the webhook down. A kubelet
/// that starts while that report's real size is stored would fail pods. So the agent lets one
/// report through once kubelet has finished starting, and then restores the size.
#[test]
#[ignore = "needs a lab with no guest"]
fn a_node_becomes_ready_only_once_its_kubelet_runs_steadily() -> Result<()> {
    let lab = ApiLab::installed(&["admission=webhook"])?;
    add_node_amplified_by_katalyst(&lab)?;
    let tree = Tree::create("guard")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    overfill_node(&lab)?;
    until_reports_are_refused(&lab)?;

    let mut lease = KubeletLease {
        lab: &lab,
        renewed_at_second: Timestamp::now().as_second(),
    };
    lease.renew_after(0)?;
    set_ready_condition(&lab, "Unknown")?;

    // Renewals that are a minute apart are those of a kubelet that keeps restarting.
    lab.throughout(10, "refusals while kubelet keeps restarting", || {
        lease.renew_after(60)?;
        Ok(report_ready(&lab).is_err())
    })?;

    let mut polls = 0;
    lab.until("a report to pass", || {
        // The agent must see each renewal, and reads the Lease every 3 s. Polls are 1 s apart.
        polls += 1;
        if polls % 4 == 0 {
            lease.renew_after(KubeletLease::USUAL_INTERVAL_SECONDS)?;
        }

        ensure!(
            report_not_ready(&lab).is_err(),
            "only a Ready report may pass"
        );
        report_ready(&lab)?;
        Ok(true)
    })?;

    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;
    ensure!(lab.node()?.real.allocatable.cpu.0 == 2000);
    ensure!(report_ready(&lab).is_err(), "a second report passed");
    Ok(())
}

fn pod_requesting(memory: &str) -> Workload {
    Workload::idle("a").request("memory", memory)
}

/// Creates the pod in a dry run.
fn try_create(lab: &ApiLab, pod: &Workload) -> Result<String> {
    let manifest = NamedTempFile::new()?;
    fs::write(&manifest, pod.0.to_string())?;
    lab.run(&format!(
        "create --dry-run=server -f {}",
        manifest.path().display()
    ))
}

/// Resizes the memory request of the pod `small` in place, in a dry run.
fn try_resize(lab: &ApiLab, memory: &str) -> Result<String> {
    let container = json!({"name": "main", "resources": {"requests": {"memory": memory}}});
    let change = json!({"spec": {"containers": [container]}});
    lab.run(&format!(
        "patch pod small -n default --subresource=resize --dry-run=server -p {change}"
    ))
}

/// The only node really has 4Gi, and offers 8Gi. The scheduler would place a pod of 5Gi there.
#[test]
#[ignore = "needs a lab with no guest"]
fn no_pod_is_created_or_resized_past_the_largest_machine() -> Result<()> {
    const AUTOSCALER_STATUS: &str = "configmap cluster-autoscaler-status -n kube-system";
    let lab = ApiLab::installed(&[])?;
    add_node_amplified_by_plimsoll(&lab)?;
    let _controller = lab.start_controller()?;
    let create_too_large = || try_create(&lab, &pod_requesting("5Gi"));
    let resize_too_large = || try_resize(&lab, "5Gi");

    // A pod that does not even fit the amplified size is allowed, since it just stays Pending.
    until_refused(&lab, POD_REFUSAL, create_too_large)?;
    try_create(&lab, &pod_requesting("4Gi"))?;
    try_create(&lab, &pod_requesting("9Gi"))?;

    // An init container's request does not add to the others', unless it is a sidecar.
    let init = json!({"name": "init", "image": "x", "resources": {"requests": {"memory": "2Gi"}}});
    let with_init = pod_requesting("3Gi").with("spec initContainers", json!([init]));
    try_create(&lab, &with_init)?;
    let with_sidecar = with_init.with("spec initContainers 0 restartPolicy", "Always");
    until_refused(&lab, POD_REFUSAL, || try_create(&lab, &with_sidecar))?;

    lab.create(&Workload::idle("small").request("memory", "1Gi"))?;
    try_resize(&lab, "4Gi")?;
    until_refused(&lab, POD_REFUSAL, resize_too_large)?;

    // An autoscaler may add a larger machine for a new pod, but not for a running one.
    lab.run(&format!("create {AUTOSCALER_STATUS}"))?;
    let outcome = until_allowed(&lab, "a large pod to be allowed", create_too_large)
        .and_then(|()| until_refused(&lab, POD_REFUSAL, resize_too_large));
    lab.run(&format!("delete {AUTOSCALER_STATUS}"))?;

    lab.run(&format!("delete node {NODE}"))?;
    until_allowed(&lab, "the limit to go with the node", resize_too_large)?;
    outcome
}
