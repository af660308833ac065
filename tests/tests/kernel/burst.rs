//! CPU burst on real cgroups.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Result, ensure};
use plimsoll_rig::{Pod, Qos, Tree};

use crate::node::{Node, policy};

fn bursting() -> Result<(Node, Pod)> {
    let tree = Tree::create("burst")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(500))?;
    let node = Node::over(
        tree,
        &(policy(80) + "  burst: {maxPercent: 80, pods: {}}\n"),
        &[],
    )?;
    node.until("the burst", || Ok(pod.bursts()? == [40_000; 2]))?;
    Ok((node, pod))
}

#[test]
#[ignore = "needs root"]
fn it_follows_a_higher_limit_and_goes_with_its_policy() -> Result<()> {
    let (node, pod) = bursting()?;
    pod.set_limit(Some(1000))?;
    node.until("a greater burst", || Ok(pod.bursts()? == [80_000; 2]))?;
    node.agent.set_policy(&policy(80))?;
    node.until("no burst", || Ok(pod.bursts()? == [0; 2]))
}

#[test]
#[ignore = "needs root"]
fn it_yields_to_a_lower_limit_that_no_watch_has_announced() -> Result<()> {
    let (node, pod) = bursting()?;
    // A later kernel may take it at once.
    let was_refused = pod.set_limit(Some(350)).is_err();
    node.until("the limit to be taken", || {
        Ok(pod.set_limit(Some(350)).is_ok())
    })?;
    node.stays("no burst after a refusal", || {
        Ok(!was_refused || pod.bursts()? == [0; 2])
    })
}

#[test]
#[ignore = "needs root"]
fn it_is_withdrawn_on_sigterm_and_by_a_successor_after_sigkill() -> Result<()> {
    let (mut node, pod) = bursting()?;
    node.agent.stop()?;
    ensure!(pod.bursts()? == [0; 2]);

    let (Node { mut agent, tree }, pod) = bursting()?;
    agent.kill()?;
    ensure!(pod.bursts()? == [40_000; 2]);
    Node::over(tree, &policy(80), &[])?.until("no burst", || Ok(pod.bursts()? == [0; 2]))
}

/// A container's file, given its names on v1 and v2.
fn container_file(tree: &Tree, pod: &Pod, [v1, v2]: [&str; 2]) -> PathBuf {
    pod.container_dir().join(if tree.is_v2() { v2 } else { v1 })
}

#[test]
#[ignore = "needs root"]
fn it_yields_to_a_writer_that_truncates() -> Result<()> {
    let (node, pod) = bursting()?;
    let quota = container_file(&node.tree, &pod, ["cpu.cfs_quota_us", "cpu.max"]);

    // `fs::write` opens with `O_TRUNC`, as a shell and crun do.
    fs::write(&quota, "45000")?;
    node.until("the burst to follow a write that worked", || {
        Ok(pod.bursts()? == [36_000; 2])
    })?;
    node.until("the lower limit to be taken", || {
        Ok(fs::write(&quota, "10000").is_ok())
    })
}

#[test]
#[ignore = "needs root"]
fn a_limit_that_is_written_again_unchanged_costs_no_burst() -> Result<()> {
    let (node, pod) = bursting()?;
    let quota = container_file(&node.tree, &pod, ["cpu.cfs_quota_us", "cpu.max"]);

    // Systemd does this at every reload.
    fs::OpenOptions::new()
        .write(true)
        .open(quota)?
        .write_all(b"50000")?;
    node.stays("the burst", || Ok(pod.bursts()? == [40_000; 2]))
}

#[test]
#[ignore = "needs root"]
fn a_foreign_burst_is_left_alone_and_reported() -> Result<()> {
    const BURST: [&str; 2] = ["cpu.cfs_burst_us", "cpu.max.burst"];
    let tree = Tree::create("burst")?;
    let before = tree.add_pod(Qos::Burstable)?;
    let meanwhile = tree.add_pod(Qos::Burstable)?;
    before.set_limit(Some(500))?;
    meanwhile.set_limit(Some(500))?;
    fs::write(container_file(&tree, &before, BURST), "7000")?;

    let mut node = Node::over(tree, &(policy(80) + "  burst: {pods: {}}\n"), &[])?;
    node.until("the other pod's burst", || {
        Ok(meanwhile.bursts()? == [50_000; 2])
    })?;
    node.stays("the foreign burst", || Ok(before.bursts()? == [0, 7000]))?;
    ensure!(
        node.agent
            .log()
            .contains("a CPU burst of 7ms that is not Plimsoll's"),
        "{}",
        node.state()
    );

    fs::write(container_file(&node.tree, &meanwhile, BURST), "9000")?;
    node.agent.stop()?;
    ensure!(before.bursts()? == [0, 7000] && meanwhile.bursts()? == [0, 9000]);
    Ok(())
}
