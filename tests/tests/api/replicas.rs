//! Where the controller's replicas run.

use anyhow::{Result, ensure};
use plimsoll_tests::ApiLab;

const REPLICAS: &str = "pods -n plimsoll-system -l app.kubernetes.io/component=controller";

/// Plays the kubelets until the replicas are on these nodes.
fn until_on(lab: &ApiLab, wanted: [&str; 2]) -> Result<()> {
    lab.until(&format!("replicas on {wanted:?}"), || {
        let mut nodes = Vec::new();
        for pod in lab.get(REPLICAS)?["items"].as_array().into_iter().flatten() {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                lab.run(&format!("delete pod {name} -n plimsoll-system --force"))?;
            } else if let Some(node) = pod["spec"]["nodeName"].as_str() {
                lab.report_running("plimsoll-system", name)?;
                nodes.push(node.to_owned());
            }
        }
        nodes.sort();
        Ok(nodes == wanted)
    })
}

#[test]
#[ignore = "needs a lab with no guest"]
fn replicas_share_a_node_only_while_there_is_no_other() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node("a", "2", "4Gi")?;
    until_on(&lab, ["a", "a"])?;

    let controller = lab.start_controller()?;
    lab.add_node("b", "2", "4Gi")?;
    until_on(&lab, ["a", "b"])?;
    drop(controller);

    lab.run("drain b --ignore-daemonsets --skip-wait-for-delete-timeout=1")?;
    until_on(&lab, ["a", "a"])?;
    let _controller = lab.start_controller()?;
    lab.run("uncordon b")?;
    until_on(&lab, ["a", "b"])
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_controller_may_not_label_its_namespace() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    let patch = |part: &str, key: &str| {
        let change = serde_json::json!({"metadata": {part: {key: "1"}}});
        let user = "system:serviceaccount:plimsoll-system:plimsoll-controller";
        lab.patch(
            &format!("namespace plimsoll-system --dry-run=server --as={user}"),
            &change,
        )
    };
    // Kubectl reads what it patches.
    lab.run("create rolebinding reader -n plimsoll-system --clusterrole=view --serviceaccount=plimsoll-system:plimsoll-controller")?;
    let own = lab.until("its own annotation", || {
        patch("annotations", "plimsoll.dev/largest-real-memory").map(|()| true)
    });
    let label = patch("labels", "team");
    lab.run("delete rolebinding reader -n plimsoll-system")?;
    ensure!(label.is_err_and(|error| error.to_string().contains("only its own annotations")));
    own
}
