//! What admission refuses so that an amplified node keeps its pods.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

const OVERFULL: &str = "plimsoll.dev/overfull";

/// Waits until `attempt` is refused with these words. Admission takes a moment to see a change.
pub(crate) fn until_refused<T>(
    lab: &ApiLab,
    words: &str,
    attempt: impl Fn() -> Result<T>,
) -> Result<()> {
    lab.until(&format!("a refusal with {words:?}"), || {
        let error = attempt().err().context("it was allowed")?;
        ensure!(error.to_string().contains(words), "{error}");
        Ok(true)
    })
}

/// Adds a node of 2 cores and 4Gi that is amplified twofold, with Katalyst's annotations alone.
pub(crate) fn add_foreign_node(lab: &ApiLab) -> Result<()> {
    lab.add_node(NODE, "2", "4Gi")?;
    let mut annotations = json!({});
    for field in ["capacity", "allocatable"] {
        for (resource, real, amplified) in [("cpu", "2", "4"), ("memory", "4Gi", "8Gi")] {
            annotations[format!("katalyst.kubewharf.io/original_{field}_{resource}")] = real.into();
            annotations[format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")] =
                amplified.into();
        }
    }
    let size = json!({"cpu": "4", "memory": "8Gi"});
    let status = json!({"capacity": size, "allocatable": size});
    let change = json!({"metadata": {"annotations": annotations}, "status": status});
    lab.patch(&format!("node {NODE} --subresource=status"), &change)
}

/// The same node as Plimsoll leaves it.
pub(crate) fn add_amplified_node(lab: &ApiLab) -> Result<()> {
    add_foreign_node(lab)?;
    let marks = "plimsoll.dev/computed-for-cpu=2 plimsoll.dev/computed-for-memory=4Gi";
    lab.run(&format!("annotate node {NODE} {marks}")).map(drop)
}

pub(crate) fn overfill(lab: &ApiLab) -> Result<()> {
    lab.create(
        &Workload::idle("large")
            .request("cpu", "3")
            .with("spec nodeName", NODE),
    )
}

fn until_marked(lab: &ApiLab, marked: bool) -> Result<()> {
    lab.until_node("the mark to follow", |node| {
        node.annotations.contains_key(OVERFULL) == marked
    })
}

/// Sends kubelet's report of the real size, with further flags for kubectl.
fn report(lab: &ApiLab, ready: &str, flags: &str) -> Result<()> {
    let size = json!({"cpu": "2", "memory": "4Gi"});
    let now = format!("{:.0}", Timestamp::now());
    let conditions = json!([{"type": "Ready", "status": ready, "lastHeartbeatTime": now}]);
    let status = json!({"capacity": size, "allocatable": size, "conditions": conditions});
    let target = format!(
        "node {NODE} --subresource=status {} {flags}",
        ApiLab::as_kubelet(NODE)
    );
    lab.patch(target.trim(), &json!({"status": status}))
}

fn until_reports_are_refused(lab: &ApiLab) -> Result<()> {
    until_refused(lab, "amplified size", || {
        report(lab, "True", "--dry-run=server")
    })
}

fn set_ready(lab: &ApiLab, ready: &str) -> Result<()> {
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    lab.patch(&format!("node {NODE} --subresource=status"), &status)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn with_the_webhook_down_the_size_is_kept_and_plimsoll_can_still_lower_it() -> Result<()> {
    let lab = ApiLab::installed(&["admission=webhook"])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("guard")?;
    let controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    lab.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == 4000
    })?;

    // A machine that really shrinks is followed.
    lab.report_size(NODE, "1500m", "3Gi")?;
    lab.until_node("twice the new size", |node| {
        node.status.allocatable.cpu.0 == 3000
    })?;

    drop(controller);
    until_refused(&lab, "amplified size", || {
        lab.report_size(NODE, "1500m", "3Gi")
    })?;
    let findings = lab
        .plimsoll(&["doctor"])
        .err()
        .context("doctor found nothing")?
        .to_string();
    ensure!(
        findings.contains("no ready replica") && !findings.contains("webhookPort"),
        "{findings}"
    );

    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 1.5}}))?;
    lab.until_node("the cut", |node| node.status.allocatable.cpu.0 == 2250)?;
    lab.plimsoll(&["release", NODE])?;
    lab.report_size(NODE, "1", "3Gi")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn an_observing_agent_guards_a_node_that_katalyst_overfilled() -> Result<()> {
    let lab = ApiLab::installed(&["observeOnly=true"])?;
    add_foreign_node(&lab)?;
    let tree = Tree::create("guard")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    overfill(&lab)?;
    until_marked(&lab, true)?;
    until_reports_are_refused(&lab)?;

    let delete = || lab.run(&format!("delete node {NODE} --dry-run=server"));
    until_refused(&lab, "drain it first", delete)?;
    let node = format!("node {NODE}");
    let spec = |taints: Value| json!({"spec": {"taints": taints}});
    let finalizers = |keys: Value| json!({"metadata": {"finalizers": keys}});
    let scale_down = json!([{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]);
    for (change, undo) in [
        (
            finalizers(json!(["karpenter.sh/termination"])),
            finalizers(Value::Null),
        ),
        (spec(scale_down), spec(Value::Null)),
    ] {
        lab.patch(&node, &change)?;
        let outcome = delete();
        lab.patch(&node, &undo)?;
        outcome?;
    }
    set_ready(&lab, "Unknown")?;
    delete()?;
    set_ready(&lab, "True")?;

    lab.run("delete pod large -n default --force")?;
    until_marked(&lab, false)?;
    delete()?;
    report(&lab, "True", "")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_node_becomes_ready_only_once_its_kubelet_runs_steadily() -> Result<()> {
    let lab = ApiLab::installed(&["admission=webhook"])?;
    add_foreign_node(&lab)?;
    let tree = Tree::create("guard")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    overfill(&lab)?;
    until_reports_are_refused(&lab)?;

    let start = Timestamp::now().as_second();
    let mut renewals = 0;
    let mut renew_after = |seconds: i64| {
        renewals += seconds;
        let time = format!("{:.6}", Timestamp::from_second(start + renewals)?);
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": NODE, "namespace": "kube-node-lease"},
            "spec": {"leaseDurationSeconds": 40, "renewTime": time},
        });
        lab.apply(&lease.to_string())
    };
    renew_after(0)?;
    set_ready(&lab, "Unknown")?;
    lab.throughout(10, "refusals while kubelet keeps restarting", || {
        renew_after(60)?;
        Ok(report(&lab, "True", "").is_err())
    })?;

    let mut rounds = 0;
    lab.until("a report to pass", || {
        // The agent must read each renewal, and looks every 3 s.
        rounds += 1;
        if rounds % 4 == 0 {
            renew_after(10)?;
        }
        ensure!(
            report(&lab, "False", "").is_err(),
            "only a Ready report may pass"
        );
        report(&lab, "True", "").map(|()| true)
    })?;
    lab.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == 4000
    })?;
    ensure!(lab.node()?.real.allocatable.cpu.0 == 2000);
    ensure!(report(&lab, "True", "").is_err(), "a second report passed");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn no_pod_is_created_or_resized_past_the_largest_machine() -> Result<()> {
    const AUTOSCALER: &str = "configmap cluster-autoscaler-status -n kube-system";
    let lab = ApiLab::installed(&[])?;
    add_amplified_node(&lab)?;
    let _controller = lab.start_controller()?;
    let pod = |name, memory| Workload::idle(name).request("memory", memory);
    let try_create = |pod: &Workload| {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, pod.0.to_string())?;
        lab.run(&format!(
            "create --dry-run=server -f {}",
            file.path().display()
        ))
    };
    until_refused(&lab, "largest node", || try_create(&pod("a", "5Gi")))?;
    for memory in ["4Gi", "9Gi"] {
        try_create(&pod("a", memory))?;
    }

    let mut init =
        json!({"name": "init", "image": "x", "resources": {"requests": {"memory": "2Gi"}}});
    try_create(&pod("a", "3Gi").with("spec initContainers", json!([init])))?;
    init["restartPolicy"] = "Always".into();
    let with_sidecar = pod("a", "3Gi").with("spec initContainers", json!([init]));
    until_refused(&lab, "largest node", || try_create(&with_sidecar))?;

    lab.create(&pod("small", "1Gi"))?;
    let resize = |memory| {
        let main = json!({"name": "main", "resources": {"requests": {"memory": memory}}});
        let change = json!({"spec": {"containers": [main]}});
        lab.run(&format!(
            "patch pod small -n default --subresource=resize --dry-run=server -p {change}"
        ))
    };
    resize("4Gi")?;
    until_refused(&lab, "largest node", || resize("5Gi"))?;

    // An autoscaler may add a larger machine for a new pod, but not for a running one.
    lab.run(&format!("create {AUTOSCALER}"))?;
    let outcome = lab
        .until("a large pod to be allowed", || {
            try_create(&pod("a", "5Gi")).map(|_| true)
        })
        .and_then(|()| until_refused(&lab, "largest node", || resize("5Gi")));
    lab.run(&format!("delete {AUTOSCALER}"))?;
    lab.run(&format!("delete node {NODE}"))?;
    lab.until("the limit to go with the node", || {
        resize("5Gi").map(|_| true)
    })?;
    outcome
}
