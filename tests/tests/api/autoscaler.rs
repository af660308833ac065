//! Beside Cluster Autoscaler, for which its status ConfigMap stands in.

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, Workload};
use serde_json::json;
use xtask::lab::NODE;

const STATUS: &str = "configmap cluster-autoscaler-status";
const USUAL_KEY: &str = "plimsoll.dev/load";
const IGNORED_KEY: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load";

fn finding(lab: &ApiLab) -> Result<String> {
    lab.run(
        "get configmap plimsoll-cluster-autoscaler -n plimsoll-system -o jsonpath={.data.running}",
    )
}

fn taint_keys(lab: &ApiLab) -> Result<String> {
    lab.run(&format!(
        "get node {NODE} -o jsonpath={{.spec.taints[*].key}}"
    ))
}

fn until_cpu(lab: &ApiLab, millicores: u64) -> Result<()> {
    lab.until_node(&format!("{millicores}m"), |node| {
        node.status.allocatable.cpu.0 == millicores
    })
}

/// The node comes down to what its pods request, and stays tainted.
fn until_cut(lab: &ApiLab) -> Result<()> {
    lab.until_node("the cut", |node| {
        (3000..4000).contains(&node.status.allocatable.cpu.0)
    })
}

#[test]
#[ignore = "needs a lab with no guest"]
fn by_default_the_size_comes_down_and_the_taints_take_the_keys_that_it_ignores() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("autoscaler")?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    until_cpu(&lab, 4000)?;
    lab.create(
        &Workload::idle("large")
            .request("cpu", "3")
            .with("spec nodeName", NODE),
    )?;

    lab.run(&format!("create {STATUS} -n kube-system"))?;
    until_cut(&lab)?;
    ensure!(taint_keys(&lab)? == IGNORED_KEY);
    lab.until("the condition", || {
        let conditions = lab.get("noc test")?["status"]["conditions"].to_string();
        Ok(conditions.contains("AutoscaledNodesSkipped")
            && conditions.contains("ClusterAutoscaler"))
    })?;
    let explanation = lab.plimsoll(&["explain", NODE])?;
    ensure!(
        explanation.contains("while Cluster Autoscaler runs"),
        "{explanation}"
    );

    // The autoscaler deletes its ConfigMap whenever it restarts.
    lab.run(&format!("delete {STATUS} -n kube-system"))?;
    lab.run("annotate noc test plimsoll.dev/amplify-autoscaled=true")?;
    until_cpu(&lab, 4000)?;
    ensure!(finding(&lab)? == "true");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn with_false_the_usual_keys_stay_and_a_first_agent_needs_no_controller() -> Result<()> {
    let lab = ApiLab::installed(&["autoscalerTaints=false"])?;
    lab.add_node(NODE, "2", "4Gi")?;
    lab.run(&format!("create {STATUS} -n kube-system"))?;
    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    let tree = Tree::create("autoscaler")?;
    let agent = lab.start_agent(NODE, &tree)?;
    lab.until("the agent's warning", || {
        Ok(agent.log().contains("while Cluster Autoscaler runs"))
    })?;
    ensure!(lab.node()?.amplified.is_none());

    let _controller = lab.start_controller()?;
    lab.run("annotate noc test plimsoll.dev/amplify-autoscaled=true")?;
    until_cpu(&lab, 4000)?;
    lab.create(
        &Workload::idle("large")
            .request("cpu", "3")
            .with("spec nodeName", NODE),
    )?;
    lab.run("annotate noc test plimsoll.dev/amplify-autoscaled-")?;
    until_cut(&lab)?;
    ensure!(taint_keys(&lab)? == USUAL_KEY);
    lab.until("the warning", || {
        Ok(lab
            .get("noc test")?
            .to_string()
            .contains("autoscalerTaints"))
    })
}

#[test]
#[ignore = "needs a lab with no guest"]
fn outside_kube_system_the_config_map_counts_only_beside_a_pod_that_updates_nodes() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.create(&Workload::idle("tenant"))?;
    lab.run(&format!("create {STATUS} -n default"))?;
    let _controller = lab.start_controller()?;
    lab.until("a finding", || Ok(!finding(&lab)?.is_empty()))?;
    ensure!(finding(&lab)? == "false");

    lab.run("create namespace scaling")?;
    lab.run("create serviceaccount autoscaler -n scaling")?;
    lab.run("create clusterrole test-autoscaler --verb=update --resource=nodes")?;
    lab.run("create clusterrolebinding test-autoscaler --clusterrole=test-autoscaler --serviceaccount=scaling:autoscaler")?;
    let pod = Workload::idle("autoscaler").with("metadata namespace", "scaling");
    lab.create(&pod.with("spec serviceAccountName", "autoscaler"))?;
    lab.run(&format!("create {STATUS} -n scaling"))?;
    let found = lab.until("the autoscaler", || Ok(finding(&lab)? == "true"));

    lab.run("delete clusterrole,clusterrolebinding test-autoscaler")?;
    found
}
