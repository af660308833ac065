//! Tests of installing and removing Plimsoll, with Helm and without.
//!
//! A node whose pods fit only its amplified size would lose pods without Plimsoll. So removal is
//! refused until `plimsoll release` has brought every node back to its real size.

use anyhow::{Result, ensure};
use plimsoll_tests::{ApiLab, NAMESPACE};
use serde_json::json;
use xtask::{Helm, lab::NODE};

use crate::support::{
    DOUBLED_MILLICORES, REAL_CPU, REAL_MEMORY, add_node_amplified_by_plimsoll,
    allocatable_millicores, ensure_fails_with, overfill_node, until_allowed, until_refused,
};

const CHART: &str = "deploy/chart";
const PLAIN_MANIFEST: &str = "deploy/plimsoll.yaml";

/// The Job that Helm runs before an uninstall, as kubectl's arguments.
const HOOK_JOB: &str = "job plimsoll-release -n plimsoll-system";

#[test]
#[ignore = "needs a lab with no guest"]
fn both_helms_can_upgrade_after_a_refused_uninstall() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    add_node_amplified_by_plimsoll(&lab)?;
    overfill_node(&lab)?;
    until_refused(&lab, "plimsoll release", || {
        lab.run(&format!("delete namespace {NAMESPACE} --dry-run=server"))
    })?;

    for helm in [Helm::V4, Helm::V3] {
        // No kubelet runs the hook, so Helm gives up, and leaves the release unable to upgrade.
        let uninstall = lab.helm_with(helm, &["uninstall", "plimsoll", "--timeout=5s"]);
        ensure!(uninstall.is_err(), "{helm:?} uninstalled the chart");
        ensure_fails_with(lab.upgrade_with(helm, CHART, &[]), "no deployed releases")?;

        // The hook refuses the uninstall, and marks Helm's release as deployed again.
        ensure_fails_with(run_hook_command(&lab), "Not released yet")?;
        let status = lab.helm_with(helm, &["status", "plimsoll"])?;
        ensure!(status.contains("STATUS: deployed"), "{status}");

        lab.upgrade_with(helm, CHART, &[])?;
    }

    // The chart is installed afresh for the other tests. After Helm 3's upgrade, Helm 4 would no
    // longer use server-side apply for this release.
    lab.run(&format!("delete {HOOK_JOB}"))?;
    lab.helm(&["uninstall", "plimsoll", "--no-hooks"])?;
    lab.upgrade(&[])
}

/// Runs on the host the command that the hook's pod would run.
fn run_hook_command(lab: &ApiLab) -> Result<String> {
    let mut job = lab.get(HOOK_JOB)?;
    let container = &mut job["spec"]["template"]["spec"]["containers"][0];
    let arguments: Vec<String> = serde_json::from_value(container["args"].take())?;

    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    lab.plimsoll(&arguments)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_plain_manifest_cannot_be_deleted_until_its_nodes_are_released() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.helm(&["uninstall", "plimsoll", "--no-hooks"])?;
    lab.run(&format!("apply -f {PLAIN_MANIFEST}"))?;
    add_node_amplified_by_plimsoll(&lab)?;
    overfill_node(&lab)?;

    let outcome = check_plimsoll_survives_deletion(&lab);

    // After a release the deletion works. The other tests then need the chart back.
    lab.plimsoll(&["release", "--force", "--timeout=1s"])?;
    lab.run(&format!("delete pods --all -n {NAMESPACE} --force"))?;
    lab.run(&format!(
        "delete -f {PLAIN_MANIFEST} --ignore-not-found --timeout=3m"
    ))?;
    lab.upgrade(&[])?;
    outcome
}

/// Tries to delete the plain manifest, and checks that all that keeps the node's size is still
/// there.
fn check_plimsoll_survives_deletion(lab: &ApiLab) -> Result<()> {
    until_refused(lab, &format!("Node {NODE} is amplified"), || {
        lab.run(&format!(
            "delete daemonset plimsoll-agent -n {NAMESPACE} --dry-run=server"
        ))
    })?;

    let deletion = lab.run(&format!("delete -f {PLAIN_MANIFEST} --wait=false"));
    ensure!(deletion.is_err(), "the manifest was deleted");
    lab.run(&format!(
        "get -n {NAMESPACE} daemonset/plimsoll-agent deployment/plimsoll-controller"
    ))?;

    // While no controller runs, admission still refuses kubelet's report of the real size.
    let report_real_size = || lab.report_size(NODE, REAL_CPU, REAL_MEMORY);
    until_refused(lab, "amplified size", report_real_size)?;

    // The webhook still answers, with all the rights that it needs.
    let _controller = lab.start_controller()?;
    until_allowed(lab, "an amplified report", report_real_size)?;
    ensure!(allocatable_millicores(lab)? == DOUBLED_MILLICORES);
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_documented_command_replaces_no_crd_of_another_project() -> Result<()> {
    const DOCUMENTED_COMMAND: &str = "apply --server-side --field-manager=plimsoll -f deploy/crds";
    const SHARED_CRD: &str = "crd nodeovercommitconfigs.overcommit.katalyst.kubewharf.io";
    let lab = ApiLab::installed(&[])?;

    // The cluster has none of Plimsoll's CRDs, but has Katalyst's own version of one of them.
    let mut katalysts_crd = lab.get(SHARED_CRD)?;
    katalysts_crd["metadata"] = json!({"name": katalysts_crd["metadata"]["name"]});
    let schema = &mut katalysts_crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["description"] = "theirs".into();
    lab.run("delete -f deploy/crds")?;
    lab.apply(&katalysts_crd.to_string())?;

    let applied = lab.run(DOCUMENTED_COMMAND);
    let is_unchanged = lab.get(SHARED_CRD)?["spec"] == katalysts_crd["spec"];
    let plimsolls_own_crd = lab.get("crd colocationpolicies.plimsoll.dev");

    // The other tests need the chart's CRDs back, whatever the result.
    lab.run("delete -f deploy/crds --ignore-not-found")?;
    lab.upgrade(&[])?;

    // The command reports the conflict, and still creates the CRDs that were missing.
    ensure!(applied.is_err() && is_unchanged, "the CRD was replaced");
    plimsolls_own_crd?;
    Ok(())
}
