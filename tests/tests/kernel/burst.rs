//! Tests of CPU burst, which lets an online pod with a CPU limit spend quota that it has saved up.
//!
//! The kernel refuses a quota that is under the cgroup's burst, so a burst that the agent has set
//! must never stop anyone from lowering a limit. Bursts and quotas here are in microseconds of a
//! 100 ms period: a limit of 500m is a quota of 50,000, and 80% of that is 40,000.

use std::{
    fs::{self, OpenOptions},
    io::Write,
};

use anyhow::{Result, ensure};
use plimsoll_rig::{Pod, Qos, Tree};

use crate::{
    cgroups::{burst_file_name, quota_file_name},
    policies::{throttling, with_burst},
    test_node::TestNode,
};

/// Returns whether both the pod's cgroup and its container's have this burst.
fn has_burst(pod: &Pod, micros: u64) -> Result<bool> {
    Ok(pod.bursts()? == [micros; 2])
}

/// Starts an agent that allows a burst of 80%, and waits until a pod with a limit of 500m has it.
fn start_with_bursting_pod() -> Result<(TestNode, Pod)> {
    let tree = Tree::create("burst")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(500))?;

    let node = TestNode::start_over(tree, &with_burst("{maxPercent: 80, pods: {}}"), &[])?;
    node.until("the burst", || has_burst(&pod, 40_000))?;
    Ok((node, pod))
}

#[test]
#[ignore = "needs root"]
fn the_burst_follows_a_higher_limit_and_goes_with_its_policy() -> Result<()> {
    let (node, pod) = start_with_bursting_pod()?;

    pod.set_limit(Some(1000))?;
    node.until("a greater burst", || has_burst(&pod, 80_000))?;

    node.agent.set_policy(&throttling(80))?;
    node.until("no burst", || has_burst(&pod, 0))
}

#[test]
#[ignore = "needs root"]
fn the_burst_yields_to_a_lower_limit_that_no_watch_has_announced() -> Result<()> {
    let (node, pod) = start_with_bursting_pod()?;
    let lower_limit = || pod.set_limit(Some(350));

    // The new quota is under the burst. A later kernel may accept that at once.
    let was_refused = lower_limit().is_err();

    node.until("the limit to be taken", || Ok(lower_limit().is_ok()))?;
    node.stays("no burst after a refusal", || {
        Ok(!was_refused || has_burst(&pod, 0)?)
    })
}

#[test]
#[ignore = "needs root"]
fn the_burst_is_withdrawn_on_sigterm() -> Result<()> {
    let (mut node, pod) = start_with_bursting_pod()?;

    node.agent.stop()?;

    ensure!(has_burst(&pod, 0)?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_burst_is_withdrawn_by_a_successor_after_sigkill() -> Result<()> {
    let (mut node, pod) = start_with_bursting_pod()?;

    node.agent.kill()?;
    ensure!(has_burst(&pod, 40_000)?);

    let successor = TestNode::start_over(node.tree, &throttling(80), &[])?;
    successor.until("no burst", || has_burst(&pod, 0))
}

/// A shell and crun open the quota's file with `O_TRUNC`, and so does `fs::write`.
#[test]
#[ignore = "needs root"]
fn the_burst_yields_to_a_writer_that_truncates() -> Result<()> {
    let (node, pod) = start_with_bursting_pod()?;
    let quota_file = pod.container_dir().join(quota_file_name(&node.tree));

    // This quota is still above the burst, so the kernel accepts it.
    fs::write(&quota_file, "45000")?;
    node.until("the burst to follow a write that worked", || {
        has_burst(&pod, 36_000)
    })?;

    // This one is under the burst, so it is accepted once the agent has withdrawn that.
    node.until("the lower limit to be taken", || {
        Ok(fs::write(&quota_file, "10000").is_ok())
    })
}

/// Systemd writes every limit again whenever it reloads.
#[test]
#[ignore = "needs root"]
fn a_limit_that_is_written_again_unchanged_costs_no_burst() -> Result<()> {
    let (node, pod) = start_with_bursting_pod()?;
    let quota_file = pod.container_dir().join(quota_file_name(&node.tree));

    OpenOptions::new()
        .write(true)
        .open(quota_file)?
        .write_all(b"50000")?;

    node.stays("the burst", || has_burst(&pod, 40_000))
}

#[test]
#[ignore = "needs root"]
fn a_foreign_burst_is_left_alone_and_reported() -> Result<()> {
    // Another program sets one container's burst before the agent starts, and the other's later.
    let tree = Tree::create("burst")?;
    let burst_file = burst_file_name(&tree);
    let early_pod = tree.add_pod(Qos::Burstable)?;
    let late_pod = tree.add_pod(Qos::Burstable)?;
    early_pod.set_limit(Some(500))?;
    late_pod.set_limit(Some(500))?;
    fs::write(early_pod.container_dir().join(burst_file), "7000")?;

    let mut node = TestNode::start_over(tree, &with_burst("{pods: {}}"), &[])?;
    node.until("the other pod's burst", || has_burst(&late_pod, 50_000))?;
    node.stays("the foreign burst", || Ok(early_pod.bursts()? == [0, 7000]))?;
    let report = "a CPU burst of 7ms that is not Plimsoll's";
    ensure!(node.agent.log().contains(report), "{}", node.diagnostics());

    // A stopping agent withdraws only the bursts that still have its own values.
    fs::write(late_pod.container_dir().join(burst_file), "9000")?;
    node.agent.stop()?;
    ensure!(early_pod.bursts()? == [0, 7000]);
    ensure!(late_pod.bursts()? == [0, 9000]);
    Ok(())
}
