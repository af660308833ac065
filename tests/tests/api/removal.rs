//! Installing and removing Plimsoll, with Helm and without.

use anyhow::{Result, ensure};
use plimsoll_tests::ApiLab;
use xtask::{Helm, lab::NODE};

use crate::size_guard::{add_amplified_node, overfill, until_refused};

#[test]
#[ignore = "needs a lab with no guest"]
fn both_helms_can_upgrade_after_a_refused_uninstall() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    let delete_namespace = || lab.run("delete namespace plimsoll-system --dry-run=server");
    add_amplified_node(&lab)?;
    overfill(&lab)?;
    until_refused(&lab, "plimsoll release", delete_namespace)?;

    for helm in [Helm::V4, Helm::V3] {
        // No kubelet runs the hook, so Helm gives up, and the test runs the hook's command.
        ensure!(
            lab.helm_with(helm, &["uninstall", "plimsoll", "--timeout=5s"])
                .is_err()
        );
        let stuck = lab.upgrade_with(helm, "deploy/chart", &[]);
        ensure!(stuck.is_err_and(|error| error.to_string().contains("no deployed releases")));

        let mut job = lab.get("job plimsoll-release -n plimsoll-system")?;
        let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].take();
        let arguments: Vec<String> = serde_json::from_value(arguments)?;
        let refusal = lab.plimsoll(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
        ensure!(refusal.is_err_and(|error| error.to_string().contains("Not released yet")));

        ensure!(
            lab.helm_with(helm, &["status", "plimsoll"])?
                .contains("STATUS: deployed")
        );
        lab.upgrade_with(helm, "deploy/chart", &[])?;
    }

    // After Helm 3's upgrade, Helm 4 would no longer apply this release on the server.
    lab.run("delete job plimsoll-release -n plimsoll-system")?;
    lab.helm(&["uninstall", "plimsoll", "--no-hooks"])?;
    lab.upgrade(&[])
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_plain_manifest_cannot_be_deleted_until_its_nodes_are_released() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.helm(&["uninstall", "plimsoll", "--no-hooks"])?;
    lab.run("apply -f deploy/plimsoll.yaml")?;
    add_amplified_node(&lab)?;
    overfill(&lab)?;

    let checks = || {
        let agents = "delete daemonset plimsoll-agent -n plimsoll-system --dry-run=server";
        until_refused(&lab, &format!("Node {NODE} is amplified"), || {
            lab.run(agents)
        })?;
        ensure!(
            lab.run("delete -f deploy/plimsoll.yaml --wait=false")
                .is_err()
        );
        lab.run("get -n plimsoll-system daemonset/plimsoll-agent deployment/plimsoll-controller")?;
        until_refused(&lab, "amplified size", || lab.report_size(NODE, "2", "4Gi"))?;

        // The webhook still answers, with all the rights that it needs.
        let _controller = lab.start_controller()?;
        lab.until("an amplified report", || {
            lab.report_size(NODE, "2", "4Gi").map(|()| true)
        })?;
        ensure!(lab.node()?.status.allocatable.cpu.0 == 4000);
        Ok(())
    };
    let outcome = checks();

    lab.plimsoll(&["release", "--force", "--timeout=1s"])?;
    lab.run("delete pods --all -n plimsoll-system --force")?;
    lab.run("delete -f deploy/plimsoll.yaml --ignore-not-found --timeout=3m")?;
    lab.upgrade(&[])?;
    outcome
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_documented_command_replaces_no_crd_of_another_project() -> Result<()> {
    const APPLY: &str = "apply --server-side --field-manager=plimsoll -f deploy/crds";
    const THEIRS: &str = "crd nodeovercommitconfigs.overcommit.katalyst.kubewharf.io";
    let lab = ApiLab::installed(&[])?;
    let mut theirs = lab.get(THEIRS)?;
    theirs["metadata"] = serde_json::json!({"name": theirs["metadata"]["name"]});
    theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "theirs".into();
    lab.run("delete -f deploy/crds")?;
    lab.apply(&theirs.to_string())?;

    let applied = lab.run(APPLY);
    let kept = lab.get(THEIRS)?["spec"] == theirs["spec"];
    let own = lab.get("crd colocationpolicies.plimsoll.dev");

    lab.run("delete -f deploy/crds --ignore-not-found")?;
    lab.upgrade(&[])?;
    ensure!(applied.is_err() && kept, "the CRD was replaced");
    own.map(drop)
}
