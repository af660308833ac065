//! CPU burst on real cgroups.

use anyhow::{Result, ensure};
use plimsoll_rig::{Pod, Qos, Tree};

use crate::node::{Node, policy};

fn bursting() -> Result<(Node, Pod)> {
    let tree = Tree::create("burst")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(500))?;
    let node = Node::over(tree, &(policy(80) + "  burst: {maxPercent: 80, pods: {}}\n"), &[])?;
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
    node.until("the limit to be taken", || Ok(pod.set_limit(Some(350)).is_ok()))?;
    node.stays("no burst after a refusal", || Ok(!was_refused || pod.bursts()? == [0; 2]))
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
