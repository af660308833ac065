//! The lab's choice of admission, and amplification by a real agent through each.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::ApiLab;
use serde_json::json;
use xtask::lab::{Admission, Lab, LabOptions, NODE};

fn serves_admission_policy(lab: &Lab) -> Result<bool> {
    let served = lab.kubectl(&["api-resources", "--api-group=admissionregistration.k8s.io"])?;
    ensure!(served.contains("MutatingWebhookConfiguration"), "{served}");
    Ok(served.contains("MutatingAdmissionPolicy"))
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_lab_for_the_webhook_serves_no_admission_policy() -> Result<()> {
    let before = Lab::attach()?.options();
    let webhook = LabOptions {
        admission: Admission::Webhook,
        install: false,
        ..LabOptions::NO_GUEST
    };
    let served = serves_admission_policy(&Lab::up(webhook)?);

    let restored = Lab::up(before)?;
    ensure!(!served?, "MutatingAdmissionPolicy is served");
    ensure!(serves_admission_policy(&restored)? == (before.admission == Admission::Policy));
    Ok(())
}

fn the_amplified_size_outlasts_kubelets_report(admission: &str) -> Result<()> {
    let lab = ApiLab::installed(&[admission])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("api")?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;

    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    lab.until_node("the amplified size", |node| {
        node.status.allocatable.cpu.0 == 4000
    })?;

    // A dry run shows what admission made of the report, before the agent could repair it.
    let report = json!({"status": {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "2"}}});
    let stored = lab.run(&format!(
        "patch node {NODE} --subresource=status --dry-run=server {} -p {report} -o jsonpath={{.status.allocatable.cpu}}",
        ApiLab::as_kubelet(NODE)
    ))?;
    ensure!(stored == "4", "kubelet's report left {stored} CPUs");

    let explanation = lab.plimsoll(&["explain", NODE])?;
    ensure!(explanation.contains("4000m"), "{explanation}");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_admission_policy_keeps_the_amplified_size() -> Result<()> {
    the_amplified_size_outlasts_kubelets_report("admission=policy")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_webhook_keeps_the_amplified_size() -> Result<()> {
    the_amplified_size_outlasts_kubelets_report("admission=webhook")
}
