//! Tests of `OvercommitPolicy`: its validation, its status, its evictions, and the new nodes of an
//! autoscaled pool.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Load, Qos, Tree};
use plimsoll_tests::{ApiLab, NAMESPACE, Workload, items};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use xtask::lab::NODE;

use crate::support::{
    DOUBLED_MILLICORES, REAL_CPU, REAL_MEMORY, conditions_text, ensure_fails_with,
    until_allocatable_is,
};

const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";

/// Returns a Node of Karpenter's, in this NodePool.
fn karpenter_node(name: &str, node_pool: &str, cpu: &str) -> Value {
    let mut node = ApiLab::node_manifest(name, cpu, REAL_MEMORY);
    node["metadata"]["labels"][NODE_POOL_LABEL] = node_pool.into();
    node
}

/// Installs the chart with these values, and applies a policy to a NodePool of one node.
fn lab_with_pool(values: &[&str]) -> Result<ApiLab> {
    let lab = ApiLab::installed(values)?;
    lab.register(&karpenter_node(NODE, "general", REAL_CPU))?;
    lab.overcommit(&json!({"nodeSelector": {"matchLabels": {NODE_POOL_LABEL: "general"}}}))?;
    Ok(lab)
}

/// Returns the Node that the API server would store if the node's kubelet created this one.
fn admit(lab: &ApiLab, node: &Value) -> Result<Value> {
    let mut file = NamedTempFile::new()?;
    write!(file, "{node}")?;

    let as_kubelet = ApiLab::as_kubelet(node["metadata"]["name"].as_str().unwrap_or_default());
    let path = file.path().display();
    let stored = lab.run(&format!(
        "create --dry-run=server -o json {as_kubelet} -f {path}"
    ))?;
    Ok(stored.parse()?)
}

fn check_new_nodes_are_amplified(chart_value: &str) -> Result<()> {
    let lab = lab_with_pool(&[chart_value])?;
    lab.store_pool_history()?;
    let _controller = lab.start_controller()?;

    let new_node = karpenter_node("new", "general", "3920m");
    lab.until("a new node to be amplified", || {
        Ok(admit(&lab, &new_node)?["status"]["allocatable"]["cpu"] == "7840m")
    })?;
    let status = admit(&lab, &new_node)?["status"].take();
    ensure!(status["capacity"] == new_node["status"]["capacity"]);

    let of_other_pool = karpenter_node("new", "gpu", "4");
    ensure!(admit(&lab, &of_other_pool)?["status"]["allocatable"]["cpu"] == "4");

    // Some platforms create the Node before its kubelet reports a size.
    let mut without_size = karpenter_node("late", "general", "4");
    without_size["status"].take();
    lab.register(&without_size)?;
    for report in ["the first", "a later"] {
        lab.report_size("late", "4", REAL_MEMORY)?;

        let node = lab.node_called("late")?;
        ensure!(node.status.allocatable.cpu.0 == 8000, "{report}: {node:?}");
        ensure!(node.status.capacity.cpu.0 == 4000, "{report}: {node:?}");
        ensure!(node.real.allocatable.cpu.0 == 4000, "{report}: {node:?}");
    }

    lab.run("delete overcommitpolicy test")?;
    lab.until("a new node to stay real", || {
        Ok(admit(&lab, &new_node)?["status"]["allocatable"]["cpu"] == "3920m")
    })
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_admission_policy_amplifies_a_new_node_of_the_pool_and_no_other() -> Result<()> {
    check_new_nodes_are_amplified("admission=policy")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_webhook_amplifies_a_new_node_of_the_pool_and_no_other() -> Result<()> {
    check_new_nodes_are_amplified("admission=webhook")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_bad_value_is_refused_with_its_field_and_its_limit() -> Result<()> {
    let lab = ApiLab::installed(&[])?;

    for (mut spec, message) in [
        (
            json!({"cpu": {"maxRatio": 4}}),
            "spec.cpu.maxRatio in body should be less than or equal to 3",
        ),
        (
            json!({"memory": {"targetPercent": 0.8}}),
            "spec.memory.targetPercent in body should be greater than or equal to 10",
        ),
        (
            json!({"survive": "region"}),
            r#"spec.survive: Unsupported value: "region": supported values: "auto""#,
        ),
        (json!({"cpu": {"ratio": 2}}), r#"field "spec.cpu.ratio""#),
    ] {
        spec["nodeSelector"] = json!({});
        ensure_fails_with(lab.overcommit(&spec), message)?;
    }

    ensure_fails_with(lab.overcommit(&json!({})), "spec.nodeSelector: Required")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn a_pool_waits_for_history_and_its_ratio_outlives_the_controller_until_a_release() -> Result<()> {
    let lab = lab_with_pool(&[])?;

    let controller = lab.start_controller()?;
    lab.until("the condition", || {
        Ok(conditions_text(&lab, "ocp test")?.contains("WaitingForHistory"))
    })?;
    ensure!(lab.new_node_table()?.is_empty());

    // The next controller goes on from what is stored.
    drop(controller);
    lab.store_pool_history()?;
    let _controller = lab.start_controller()?;
    lab.until("the table of new nodes", || {
        Ok(!lab.new_node_table()?.is_empty())
    })?;

    let tree = Tree::create("pool")?;
    let _agent = lab.start_agent(NODE, &tree)?;
    until_allocatable_is(&lab, DOUBLED_MILLICORES)?;
    ensure!(lab.node()?.status.capacity == lab.node()?.real.capacity);

    let explanation = lab.plimsoll(&["explain", NODE])?;
    ensure!(explanation.contains("under Karpenter"), "{explanation}");
    let status = lab.plimsoll(&["status"])?;
    ensure!(status.contains("Karpenter removes the nodes"), "{status}");

    lab.plimsoll(&["release", NODE])?;
    ensure!(lab.node()?.status == lab.node()?.real);
    lab.until("the table of new nodes to go", || {
        Ok(lab.new_node_table()?.is_empty())
    })
}

/// Creates a Deployment on the node, reports its pods as long running, and returns their UIDs.
fn run_deployment(lab: &ApiLab, name: &str, replicas: usize) -> Result<Vec<String>> {
    let pod = Workload::idle(name).request("cpu", "300m");
    let pod = pod.with("spec nodeName", NODE);
    lab.create(&pod.owned_by("Deployment").with("spec replicas", replicas))?;

    let mut pods = Vec::new();
    lab.until("the pods to be created", || {
        pods = items(&lab.get("pods -n default")?).to_vec();
        pods.retain(|pod| pod_name(pod).starts_with(name));
        Ok(pods.len() == replicas)
    })?;

    let mut uids = Vec::new();
    for pod in &pods {
        let name = pod_name(pod);
        lab.report_running("default", name)?;
        lab.patch(
            &format!("pod {name} -n default --subresource=status"),
            &json!({"status": {"startTime": "2020-01-01T00:00:00Z"}}),
        )?;
        uids.push(pod["metadata"]["uid"].as_str().context("no UID")?.into());
    }
    Ok(uids)
}

fn pod_name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap_or_default()
}

#[test]
#[ignore = "needs a lab with no guest"]
fn an_overloaded_node_evicts_a_replicated_pod_and_spares_a_busier_one_that_is_alone() -> Result<()>
{
    let lab = ApiLab::installed(&[])?;
    lab.register(&karpenter_node(NODE, "general", "500m"))?;
    lab.overcommit(&json!({"nodeSelector": {}}))?;
    let _controller = lab.start_controller()?;
    let tree = Tree::create("overload")?;
    let _agent = lab.start_agent(NODE, &tree)?;

    let mut loads = Vec::new();
    for (name, replicas, cores) in [("alone", 1, 0.4), ("web", 2, 0.1)] {
        for uid in run_deployment(&lab, name, replicas)? {
            let pod = tree.add_pod_with_uid(uid, Qos::Burstable, 300)?;
            loads.push((pod.spawn(Load::cores(cores))?, pod));
        }
    }

    let mut terminating = Vec::new();
    lab.until("an eviction", || {
        terminating = items(&lab.get("pods -n default")?).to_vec();
        terminating.retain(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
        Ok(!terminating.is_empty())
    })?;
    let evicted: Vec<_> = terminating.iter().map(pod_name).collect();
    ensure!(
        matches!(evicted[..], [name] if name.starts_with("web")),
        "{evicted:?}"
    );

    // The pod's successor is not evicted within the hour, and does not come back to this node.
    lab.get(&format!(
        "lease plimsoll-budget-moves.default.deployment.web-0 -n {NAMESPACE}"
    ))?;
    ensure!(lab.is_tainted("plimsoll.dev/load")?);
    Ok(())
}
