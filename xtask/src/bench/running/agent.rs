//! Starts the real Plimsoll agent with the policy and flags of one of its contenders.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Tree, colocation_policy, volcano_config_map, wait_until};
use serde_json::json;

use crate::bench::contender::Contender;
use crate::bench::harness::Harness;
use crate::bench::models::DEFAULT_THRESHOLD_PERCENT;

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Starts the agent, and returns once its settings are in the cgroups.
///
/// Fails if the agent fell back to reading cgroup files, which is not what the benchmark measures.
pub(super) fn start(
    harness: &Harness,
    contender: Contender,
    tree: &Tree,
    threshold_percent: u64,
) -> Result<Agent> {
    let policy = policy_of(contender, threshold_percent);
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

fn policy_of(contender: Contender, threshold_percent: u64) -> String {
    if contender == Contender::ConfigMap {
        return volcano_config_map(threshold_percent);
    }

    // Only what differs from the defaults is set, so that the defaults are what is measured.
    let mut cpu = json!({});
    if threshold_percent != DEFAULT_THRESHOLD_PERCENT {
        cpu["thresholdPercent"] = threshold_percent.into();
    }
    if contender == Contender::NoSlice {
        cpu["longSlice"] = false.into();
        cpu["fixedBudget"] = true.into();
    }
    colocation_policy(&json!({"cpu": cpu}))
}

/// Tells whether the quota, and the idle class if there should be one, are in the cgroups.
fn settings_are_applied(contender: Contender, tree: &Tree) -> Result<bool> {
    Ok(tree.quota()?.is_some() && tree.is_idle()? == contender.uses_systemd_driver())
}
