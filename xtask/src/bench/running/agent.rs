//! Starts the real Plimsoll agent with the policy and flags of one of its contenders.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Tree, wait_until};
use serde_json::{Value, json};

use crate::bench::contender::Contender;
use crate::bench::harness::Harness;

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the text of a ColocationPolicy that has this `spec`.
pub(in crate::bench) fn colocation_policy(spec: &Value) -> String {
    let policy = json!({
        "apiVersion": "plimsoll.dev/v1alpha1",
        "kind": "ColocationPolicy",
        "metadata": {"name": "bench"},
        "spec": spec,
    });
    policy.to_string()
}

/// Starts the agent, and returns once its settings are in the cgroups.
///
/// Fails if the agent fell back to reading cgroup files, which is not what the benchmark measures.
pub(super) fn start(
    harness: &Harness,
    contender: Contender,
    tree: &Tree,
    threshold_percent: u64,
) -> Result<Agent> {
    let cpu_policy = match contender {
        // This contender stands for the defaults, so it sets nothing.
        Contender::Cgroupfs => json!({}),
        _ => json!({
            "thresholdPercent": threshold_percent,
            "fixedBudget": contender.has_budget(),
        }),
    };
    let policy = colocation_policy(&json!({"cpu": cpu_policy}));
    let idle_level = if contender.uses_systemd_driver() {
        "root"
    } else {
        "pod"
    };
    let args = ["--idle-level", idle_level];
    let agent = Agent::start_binary(&harness.agent_binary, tree, &policy, &args)?;

    wait_until("the agent's quota and idle class", START_TIMEOUT, || {
        harness.check_interrupted()?;
        settings_are_applied(contender, tree)
    })
    .with_context(|| format!("the agent's log:\n{}", agent.log()))?;

    ensure!(
        agent.uses_ebpf()?,
        "the agent could not load its kernel programs; its log:\n{}",
        agent.log()
    );
    Ok(agent)
}

/// Tells whether the idle class, and the quota if there should be one, are in the cgroups.
fn settings_are_applied(contender: Contender, tree: &Tree) -> Result<bool> {
    // By default on cgroupfs the agent writes nothing until its latency guard acts.
    if contender == Contender::Cgroupfs {
        return Ok(true);
    }

    let is_idle = if contender.uses_systemd_driver() {
        tree.is_idle()?
    } else {
        tree.pods_are_idle()?
    };
    if !is_idle {
        return Ok(false);
    }

    Ok(!contender.has_budget() || tree.quota()?.is_some())
}
