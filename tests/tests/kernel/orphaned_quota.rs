//! The guard beside the agent, and the quota of an agent that dies.

use std::process::{Child, Command};

use anyhow::{Result, ensure};
use plimsoll_rig::{Tree, sibling_binary};

use crate::node::{Node, policy};

struct Guard(Child);

impl Guard {
    fn start(tree: &Tree) -> Result<Self> {
        let mut command = Command::new(sibling_binary("plimsoll")?);
        Ok(Self(
            command
                .args(["burst-guard", "--kubepods", tree.name()])
                .spawn()?,
        ))
    }

    fn stop(mut self) -> Result<()> {
        Command::new("kill").arg(self.0.id().to_string()).status()?;
        Ok(self.0.wait().map(drop)?)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs root"]
fn the_guard_lifts_a_killed_agents_quota_and_no_other() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    node.until("a quota", || Ok(node.tree.quota()?.is_some()))?;
    let first = Guard::start(&node.tree)?;
    let _second = Guard::start(&node.tree)?;
    node.stays("the living agent's quota", || {
        Ok(node.tree.quota()?.is_some())
    })?;
    first.stop()?;
    ensure!(
        node.tree.quota()?.is_some(),
        "a stopping guard lifted a living agent's quota"
    );

    node.agent.kill()?;
    node.stays("the quota, for a successor", || {
        Ok(node.tree.quota()?.is_some())
    })?;
    node.until("the quota to go", || Ok(node.tree.quota()?.is_none()))?;

    let foreign = Node::start("", &[])?;
    foreign.tree.set_quota(Some(300))?;
    let guard = Guard::start(&foreign.tree)?;
    foreign.stays("the foreign quota", || {
        Ok(foreign.tree.quota()? == Some(300))
    })?;
    guard.stop()?;
    ensure!(foreign.tree.quota()? == Some(300));
    Ok(())
}
