//! Tests of where the controller's replicas run, and of what they may write to their namespace.

use anyhow::Result;
use plimsoll_tests::{ApiLab, CONTROLLER_SELECTOR, NAMESPACE, items};
use serde_json::{Value, json};

use crate::support::{REAL_CPU, REAL_MEMORY, ensure_fails_with, until_allowed};

/// Waits until the two replicas are on these nodes, given in sorted order.
fn until_replicas_are_on(lab: &ApiLab, expected: [&str; 2]) -> Result<()> {
    lab.until(&format!("replicas on {expected:?}"), || {
        Ok(sync_replica_pods(lab)? == expected)
    })
}

/// Does the kubelets' work for the controller's pods: it finishes their deletion, and reports those
/// that are bound as running. Returns the sorted nodes of the running ones.
fn sync_replica_pods(lab: &ApiLab) -> Result<Vec<String>> {
    let pods = lab.get(&format!("pods -n {NAMESPACE} -l {CONTROLLER_SELECTOR}"))?;
    let mut nodes = Vec::new();

    for pod in items(&pods) {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let is_terminating = !pod["metadata"]["deletionTimestamp"].is_null();

        if is_terminating {
            lab.run(&format!("delete pod {name} -n {NAMESPACE} --force"))?;
        } else if let Some(node) = pod["spec"]["nodeName"].as_str() {
            lab.report_running(NAMESPACE, name)?;
            nodes.push(node.to_owned());
        }
    }

    nodes.sort();
    Ok(nodes)
}

/// The scheduler never moves a running pod, so the controller has to spread its own replicas.
#[test]
#[ignore = "needs a lab with no guest"]
fn replicas_share_a_node_only_while_there_is_no_other() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node("a", REAL_CPU, REAL_MEMORY)?;
    until_replicas_are_on(&lab, ["a", "a"])?;

    // A second node joins.
    let controller = lab.start_controller()?;
    lab.add_node("b", REAL_CPU, REAL_MEMORY)?;
    until_replicas_are_on(&lab, ["a", "b"])?;
    drop(controller);

    // That node is drained, and then comes back.
    lab.run("drain b --ignore-daemonsets --skip-wait-for-delete-timeout=1")?;
    until_replicas_are_on(&lab, ["a", "a"])?;
    let _controller = lab.start_controller()?;
    lab.run("uncordon b")?;
    until_replicas_are_on(&lab, ["a", "b"])
}

/// The controller keeps the largest node's size in annotations of its Namespace, so RBAC lets it
/// patch that object. Admission must refuse any other change.
#[test]
#[ignore = "needs a lab with no guest"]
fn the_controller_may_not_label_its_namespace() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    let account = format!("{NAMESPACE}:plimsoll-controller");
    let try_patch_metadata = |metadata: Value| {
        let target =
            format!("namespace {NAMESPACE} --dry-run=server --as=system:serviceaccount:{account}");
        lab.patch(&target, &json!({"metadata": metadata}))
    };
    // Unlike the controller, kubectl reads what it patches.
    lab.run(&format!(
        "create rolebinding reader -n {NAMESPACE} --clusterrole=view --serviceaccount={account}"
    ))?;

    let annotating = until_allowed(&lab, "its own annotation", || {
        try_patch_metadata(json!({"annotations": {"plimsoll.dev/largest-real-memory": "1"}}))
    });
    let labelling = try_patch_metadata(json!({"labels": {"team": "1"}}));
    lab.run(&format!("delete rolebinding reader -n {NAMESPACE}"))?;

    ensure_fails_with(labelling, "only its own annotations")?;
    annotating
}
