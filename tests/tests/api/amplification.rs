//! Tests that an amplified size survives kubelet's reports of the real size.
//!
//! Admission rewrites those reports. The chart does that either with a MutatingAdmissionPolicy or
//! with the controller's webhook, and both ways are tested.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::ApiLab;
use serde_json::json;
use xtask::lab::NODE;

use crate::support::{
    DOUBLED_MILLICORES, REAL_CPU, lab_with_node, set_cpu_ratio, until_allocatable_is,
};

fn check_amplified_size_survives_a_report(chart_value: &str) -> Result<()> {
    let lab = lab_with_node(&[chart_value])?;
    let tree = Tree::create("api")?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    set_cpu_ratio(&lab, 2.0)?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;

    // A dry run shows what admission made of the report, before the agent could repair it.
    let real_size = json!({"cpu": REAL_CPU});
    let report = json!({"status": {"capacity": real_size, "allocatable": real_size}});
    let as_kubelet = ApiLab::as_kubelet(NODE);
    let admitted_cpu = lab.run(&format!(
        "patch node {NODE} --subresource=status --dry-run=server {as_kubelet} -p {report} \
         -o jsonpath={{.status.allocatable.cpu}}"
    ))?;
    ensure!(
        admitted_cpu == "4",
        "kubelet's report left {admitted_cpu} CPUs"
    );

    let explanation = lab.plimsoll(&["explain", NODE])?;
    ensure!(explanation.contains("4000m"), "{explanation}");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_admission_policy_keeps_the_amplified_size() -> Result<()> {
    check_amplified_size_survives_a_report("admission=policy")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_webhook_keeps_the_amplified_size() -> Result<()> {
    check_amplified_size_survives_a_report("admission=webhook")
}
