//! Tests of Plimsoll beside Cluster Autoscaler, whose status ConfigMap stands in for it.
//!
//! While the autoscaler runs, a policy amplifies nodes only if it opts in. By default Plimsoll's
//! taints then also take keys that the autoscaler ignores.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, NAMESPACE, Workload};
use xtask::lab::NODE;

use crate::support::{
    DOUBLED_MILLICORES, conditions_text, lab_with_node, overfill_node, set_cpu_ratio,
    until_allocatable_is,
};

const STATUS_CONFIG_MAP: &str = "configmap cluster-autoscaler-status";
const OPT_IN_ANNOTATION: &str = "plimsoll.dev/amplify-autoscaled";

const USUAL_TAINT_KEY: &str = "plimsoll.dev/load";
const IGNORED_TAINT_KEY: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load";

/// Returns the controller's record of whether the autoscaler runs: `true`, `false`, or nothing
/// before it has checked.
fn recorded_as_running(lab: &ApiLab) -> Result<String> {
    lab.run(&format!(
        "get configmap plimsoll-cluster-autoscaler -n {NAMESPACE} -o jsonpath={{.data.running}}"
    ))
}

fn taint_keys(lab: &ApiLab) -> Result<String> {
    lab.run(&format!(
        "get node {NODE} -o jsonpath={{.spec.taints[*].key}}"
    ))
}

/// Waits until the overfilled node has shrunk towards the 3 cores that its pod requests. It cannot
/// reach its real size, so it stays tainted.
fn until_shrunk_to_requests(lab: &ApiLab) -> Result<()> {
    lab.until_node("the cut", |node| {
        (3000..DOUBLED_MILLICORES).contains(&node.status.allocatable.cpu.0)
    })
}

#[test]
#[ignore = "needs a lab with no guest"]
fn by_default_the_size_comes_down_and_the_taints_take_keys_that_the_autoscaler_ignores()
-> Result<()> {
    let lab = lab_with_node(&[])?;
    let tree = Tree::create("autoscaler")?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    set_cpu_ratio(&lab, 2.0)?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;
    overfill_node(&lab)?;

    // The autoscaler appears.
    lab.run(&format!("create {STATUS_CONFIG_MAP} -n kube-system"))?;
    until_shrunk_to_requests(&lab)?;
    ensure!(taint_keys(&lab)? == IGNORED_TAINT_KEY);

    // Both the policy and `explain` give the reason.
    lab.until("the condition", || {
        let conditions = conditions_text(&lab, "noc test")?;
        Ok(conditions.contains("AutoscaledNodesSkipped")
            && conditions.contains("ClusterAutoscaler"))
    })?;
    let explanation = lab.plimsoll(&["explain", NODE])?;
    ensure!(
        explanation.contains("while Cluster Autoscaler runs"),
        "{explanation}"
    );

    // The autoscaler deletes its ConfigMap whenever it restarts, so it must still count as running.
    // The size returns because the policy opts in.
    lab.run(&format!("delete {STATUS_CONFIG_MAP} -n kube-system"))?;
    lab.run(&format!("annotate noc test {OPT_IN_ANNOTATION}=true"))?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;
    ensure!(recorded_as_running(&lab)? == "true");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn with_autoscaler_taints_off_the_usual_keys_stay_and_a_first_agent_needs_no_controller()
-> Result<()> {
    let lab = lab_with_node(&["autoscalerTaints=false"])?;
    lab.run(&format!("create {STATUS_CONFIG_MAP} -n kube-system"))?;
    set_cpu_ratio(&lab, 2.0)?;

    // No controller has recorded the autoscaler yet, so the agent must detect it by itself.
    let tree = Tree::create("autoscaler")?;
    let agent = lab.start_agent(NODE, &tree)?;
    lab.until("the agent's warning", || {
        Ok(agent.log().contains("while Cluster Autoscaler runs"))
    })?;
    ensure!(lab.node()?.amplified.is_none());

    // Opting in, overfilling the node and opting out again makes the agent taint it.
    let _controller = lab.start_controller()?;
    lab.run(&format!("annotate noc test {OPT_IN_ANNOTATION}=true"))?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;
    overfill_node(&lab)?;
    lab.run(&format!("annotate noc test {OPT_IN_ANNOTATION}-"))?;
    until_shrunk_to_requests(&lab)?;

    ensure!(taint_keys(&lab)? == USUAL_TAINT_KEY);
    lab.until("the warning", || {
        Ok(lab
            .get("noc test")?
            .to_string()
            .contains("autoscalerTaints"))
    })
}

/// Any tenant could create a ConfigMap of that name, and so switch off amplification.
#[test]
#[ignore = "needs a lab with no guest"]
fn outside_kube_system_the_config_map_counts_only_beside_a_pod_that_updates_nodes() -> Result<()> {
    let lab = ApiLab::installed(&[])?;

    // Beside an ordinary pod, the ConfigMap does not count.
    lab.create(&Workload::idle("tenant"))?;
    lab.run(&format!("create {STATUS_CONFIG_MAP} -n default"))?;
    let _controller = lab.start_controller()?;
    lab.until("the controller's record", || {
        Ok(!recorded_as_running(&lab)?.is_empty())
    })?;
    ensure!(recorded_as_running(&lab)? == "false");

    // Beside a pod whose service account may update Nodes, it does.
    lab.run("create namespace scaling")?;
    lab.run("create serviceaccount autoscaler -n scaling")?;
    lab.run("create clusterrole test-autoscaler --verb=update --resource=nodes")?;
    lab.run(
        "create clusterrolebinding test-autoscaler \
         --clusterrole=test-autoscaler --serviceaccount=scaling:autoscaler",
    )?;
    let autoscaler = Workload::idle("autoscaler")
        .with("metadata namespace", "scaling")
        .with("spec serviceAccountName", "autoscaler");
    lab.create(&autoscaler)?;
    lab.run(&format!("create {STATUS_CONFIG_MAP} -n scaling"))?;
    let outcome = lab.until(
        "the autoscaler",
        || Ok(recorded_as_running(&lab)? == "true"),
    );

    lab.run("delete clusterrole,clusterrolebinding test-autoscaler")?;
    outcome
}
