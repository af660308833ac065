//! What an agent's token may write.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::ApiLab;
use serde_json::{Value, json};
use xtask::lab::NODE;

#[test]
#[ignore = "needs a lab with no guest"]
fn an_agents_token_writes_only_plimsolls_fields_of_its_own_node() -> Result<()> {
    let cluster = ApiLab::installed(&[])?;
    cluster.add_node(NODE, "2", "4Gi")?;
    cluster.until("the agent's pod", || {
        Ok(cluster.agent_pod()?["spec"]["nodeName"] == NODE)
    })?;
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}).to_string(),
    )?;
    // Kubectl reads what it patches.
    cluster.run("create clusterrole status-reader --verb=get --resource=nodes/status")?;
    cluster.run("create clusterrolebinding status-reader --clusterrole=status-reader --serviceaccount=plimsoll-system:plimsoll-agent")?;
    let as_agent = cluster.as_agent()?;
    let patch = |object: &str, change: &Value| {
        cluster.patch(
            &format!("node {object} --dry-run=server {as_agent}"),
            change,
        )
    };

    let note = |key: &str| json!({"metadata": {"annotations": {key: "2"}}});
    let taint = |key, effect| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
    let (status, own) = (
        format!("{NODE} --subresource=status"),
        note("katalyst.kubewharf.io/cpu_overcommit_ratio"),
    );
    let checks = || {
        for (object, change) in [
            (NODE, &own),
            (NODE, &taint("plimsoll.dev/load", "NoSchedule")),
            (NODE, &taint("plimsoll.dev/busy", "PreferNoSchedule")),
            (&status, &json!({"status": {"capacity": {"cpu": "3"}}})),
        ] {
            patch(object, change)?;
        }
        for (object, change, refusal) in [
            ("other", own.clone(), "only the Node that it runs on"),
            (
                "other --subresource=status",
                own.clone(),
                "only the Node that it runs on",
            ),
            (
                NODE,
                note("plimsoll.dev/paused"),
                "only its own annotations",
            ),
            (
                NODE,
                json!({"metadata": {"labels": {"kubernetes.io/os": null}}}),
                "only its own annotations",
            ),
            (
                NODE,
                json!({"spec": {"unschedulable": true}}),
                "only its own annotations",
            ),
            (
                &status,
                json!({"status": {"allocatable": {"pods": "1"}}}),
                "only its own annotations",
            ),
            (
                &status,
                json!({"status": {"nodeInfo": {"bootID": "x"}}}),
                "only its own annotations",
            ),
            (
                NODE,
                taint("example.com/theirs", "NoSchedule"),
                "only its own taints",
            ),
            (
                NODE,
                taint("plimsoll.dev/busy", "NoSchedule"),
                "only its own taints",
            ),
            (
                NODE,
                note("plimsoll.dev/resumed"),
                "only its own annotations",
            ),
            (
                NODE,
                taint("plimsoll.dev/load", "NoExecute"),
                "only its own taints",
            ),
        ] {
            let error = patch(object, &change)
                .err()
                .with_context(|| format!("{change} on {object} passed"))?;
            ensure!(error.to_string().contains(refusal), "{change}: {error}");
        }
        Ok(())
    };
    let outcome = checks();
    cluster.run("delete node/other clusterrole/status-reader clusterrolebinding/status-reader")?;
    outcome
}
