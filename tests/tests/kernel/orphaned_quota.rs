//! Tests of `plimsoll burst-guard`, the container beside the agent, which lifts the quota of an
//! agent that has died.

use std::process::{Child, Command};

use anyhow::{Result, ensure};
use plimsoll_rig::{Tree, sibling_binary};

use crate::{policies::throttling, test_node::TestNode};

/// A running `plimsoll burst-guard`, which is killed when this is dropped.
struct GuardProcess(Child);

impl GuardProcess {
    fn start(tree: &Tree) -> Result<Self> {
        let child = Command::new(sibling_binary("plimsoll")?)
            .args(["burst-guard", "--kubepods", tree.name()])
            .spawn()?;
        Ok(Self(child))
    }

    /// Sends SIGTERM, and waits for the guard to exit.
    fn stop(mut self) -> Result<()> {
        Command::new("kill").arg(self.0.id().to_string()).status()?;
        self.0.wait()?;
        Ok(())
    }
}

impl Drop for GuardProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs root"]
fn the_guard_lifts_the_quota_of_a_killed_agent_and_not_of_a_living_one() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    node.until("a quota", || node.has_quota())?;

    // While the agent lives, neither a running guard nor a stopping one touches its quota.
    let first_guard = GuardProcess::start(&node.tree)?;
    let _second_guard = GuardProcess::start(&node.tree)?;
    node.stays("the living agent's quota", || node.has_quota())?;
    first_guard.stop()?;
    ensure!(
        node.has_quota()?,
        "a stopping guard lifted a living agent's quota"
    );

    // After a crash, the guard first gives a new agent time to take the quota over.
    node.agent.kill()?;
    node.stays("the quota, for a successor", || node.has_quota())?;
    node.until("the quota to go", || Ok(!node.has_quota()?))
}

#[test]
#[ignore = "needs root"]
fn the_guard_leaves_a_quota_that_no_agent_has_set() -> Result<()> {
    let node = TestNode::start("", &[])?;
    let foreign_quota = Some(300);
    node.tree.set_quota(foreign_quota)?;

    let guard = GuardProcess::start(&node.tree)?;
    node.stays("the foreign quota", || {
        Ok(node.tree.quota()? == foreign_quota)
    })?;

    guard.stop()?;
    ensure!(node.tree.quota()? == foreign_quota);
    Ok(())
}
