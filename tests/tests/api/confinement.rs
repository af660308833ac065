//! A test of the admission policy that confines what an agent's token may write to Nodes.
//!
//! RBAC lets the agents patch any Node. The policy narrows that to Plimsoll's own fields, on the
//! Node for which the token was issued.

use anyhow::{Context, Result};
use plimsoll_tests::{ApiLab, NAMESPACE};
use serde_json::{Value, json};
use xtask::lab::NODE;

use crate::support::{ensure_fails_with, lab_with_node};

const OTHER_NODE: &str = "other";

#[test]
#[ignore = "needs a lab with no guest"]
fn an_agents_token_writes_only_plimsolls_fields_of_its_own_node() -> Result<()> {
    let lab = lab_with_node(&[])?;
    lab.until("the agent's pod", || {
        Ok(lab.agent_pod()?["spec"]["nodeName"] == NODE)
    })?;
    let other_node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": OTHER_NODE}});
    lab.apply(&other_node.to_string())?;

    // Unlike the agent, kubectl reads the subresource that it patches.
    lab.run("create clusterrole status-reader --verb=get --resource=nodes/status")?;
    lab.run(&format!(
        "create clusterrolebinding status-reader \
         --clusterrole=status-reader --serviceaccount={NAMESPACE}:plimsoll-agent"
    ))?;
    let agent = AgentToken {
        lab: &lab,
        kubectl_flags: lab.as_agent()?,
    };

    let outcome = check_allowed_writes(&agent).and_then(|()| check_refused_writes(&agent));

    lab.run(&format!(
        "delete node/{OTHER_NODE} clusterrole/status-reader clusterrolebinding/status-reader"
    ))?;
    outcome
}

/// The means to try writes with the token of the agent on [`NODE`].
struct AgentToken<'a> {
    lab: &'a ApiLab,
    kubectl_flags: String,
}

impl AgentToken<'_> {
    /// Patches `target`, which is a Node or its status, in a dry run.
    fn try_patch(&self, target: &str, change: &Value) -> Result<()> {
        let object = format!("node {target} --dry-run=server {}", self.kubectl_flags);
        self.lab.patch(&object, change)
    }

    fn ensure_refused(&self, target: &str, change: &Value, refusal: &str) -> Result<()> {
        ensure_fails_with(self.try_patch(target, change), refusal)
            .with_context(|| format!("{change} on {target}"))
    }
}

fn status_of(node: &str) -> String {
    format!("{node} --subresource=status")
}

fn set_annotation(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: "2"}}})
}

fn set_own_annotation() -> Value {
    set_annotation("katalyst.kubewharf.io/cpu_overcommit_ratio")
}

fn set_taint(key: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": effect}]}})
}

fn check_allowed_writes(agent: &AgentToken) -> Result<()> {
    agent.try_patch(NODE, &set_own_annotation())?;
    agent.try_patch(NODE, &set_taint("plimsoll.dev/load", "NoSchedule"))?;
    agent.try_patch(NODE, &set_taint("plimsoll.dev/busy", "PreferNoSchedule"))?;
    agent.try_patch(
        &status_of(NODE),
        &json!({"status": {"capacity": {"cpu": "3"}}}),
    )
}

fn check_refused_writes(agent: &AgentToken) -> Result<()> {
    // What is allowed on its own Node is refused on another.
    for target in [OTHER_NODE, &status_of(OTHER_NODE)] {
        agent.ensure_refused(
            target,
            &set_own_annotation(),
            "only the Node that it runs on",
        )?;
    }

    // Pausing and resuming are for the operator, although the annotations are Plimsoll's.
    let foreign_field = "only its own annotations";
    for change in [
        set_annotation("plimsoll.dev/paused"),
        set_annotation("plimsoll.dev/resumed"),
        json!({"metadata": {"labels": {"kubernetes.io/os": null}}}),
        json!({"spec": {"unschedulable": true}}),
    ] {
        agent.ensure_refused(NODE, &change, foreign_field)?;
    }
    for change in [
        json!({"status": {"allocatable": {"pods": "1"}}}),
        json!({"status": {"nodeInfo": {"bootID": "x"}}}),
    ] {
        agent.ensure_refused(&status_of(NODE), &change, foreign_field)?;
    }

    // Plimsoll's own taints are refused too if they have a stronger effect than usual.
    for change in [
        set_taint("example.com/theirs", "NoSchedule"),
        set_taint("plimsoll.dev/busy", "NoSchedule"),
        set_taint("plimsoll.dev/load", "NoExecute"),
    ] {
        agent.ensure_refused(NODE, &change, "only its own taints")?;
    }
    Ok(())
}
