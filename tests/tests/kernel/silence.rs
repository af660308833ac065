//! What goes wrong around a standalone agent is put right, or said.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_rig::{Agent, Qos, Tree};

use crate::node::{Node, policy};

const NO_POLICY: &str = "# No objects.\n";

#[test]
#[ignore = "needs root"]
fn a_killed_agents_quota_is_lifted_by_a_successor_that_has_no_state() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    node.until("a quota and the idle class", || {
        Ok(node.quota_is(80.0)? && node.tree.is_idle()?)
    })?;
    node.agent.kill()?;
    node.agent = Agent::start(&node.tree, NO_POLICY, &[])?;
    node.until("both to be lifted", || node.untouched())
}

#[test]
#[ignore = "needs root"]
fn a_quota_of_unknown_origin_is_reported_and_left() -> Result<()> {
    let tree = Tree::create("standalone")?;
    tree.set_quota(Some(300))?;
    let node = Node::over(tree, NO_POLICY, &[])?;
    node.until_metric_exceeds("plimsoll_besteffort_leftover", &[], 0.0)?;
    ensure!(
        node.agent
            .get("/status")?
            .body
            .contains(r#""leftover":{"quotaMillis":300"#)
    );
    ensure!(node.agent.log().contains("holds a quota of 300m") && node.tree.quota()? == Some(300));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_second_agent_only_observes_until_the_first_has_gone() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    node.until_quota_is(80.0)?;
    let second = Agent::start(&node.tree, &policy(40), &[])?;
    let mut dry_run = Agent::start(&node.tree, &policy(20), &["--dry-run"])?;
    dry_run.stop()?;
    node.stays("the first one's quota", || node.quota_is(80.0))?;
    ensure!(
        node.metric("plimsoll_quota_writes_total", &[])? == Some(1.0),
        "{}",
        node.state()
    );
    ensure!(
        second.log().contains("another Plimsoll agent also governs"),
        "{}",
        second.log()
    );
    node.agent.kill()?;
    node.until_quota_is(40.0)
}

#[test]
#[ignore = "needs root"]
fn an_agent_whose_tree_is_removed_is_not_ready_and_reports_no_quota() -> Result<()> {
    let Node { agent, tree } = Node::start(&policy(80), &[])?;
    let has_quota = || {
        anyhow::Ok(
            agent
                .metrics()?
                .get("plimsoll_besteffort_quota_cores", &[])
                .is_some(),
        )
    };
    let until = |what, status, quota| {
        plimsoll_rig::wait_for(what, Duration::from_secs(20), || {
            Ok((agent.get("/readyz")?.status == status && has_quota()? == quota).then_some(()))
        })
    };
    until("a quota", 200, true)?;
    drop(tree);
    until("the loss to show", 503, false)?;
    ensure!(agent.get("/healthz")?.status == 200 && agent.log().contains("the cgroups are gone"));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_newline_in_a_name_forges_no_line_of_the_log() -> Result<()> {
    let node = Node::start(
        &policy(80).replace("name: test", r#"name: "a\nERROR forged""#),
        &[],
    )?;
    node.until("its name in the log", || {
        Ok(node.agent.log().contains("ERROR forged"))
    })?;
    ensure!(
        !node.agent.log().contains("\nERROR forged"),
        "{}",
        node.state()
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_journal_on_a_disk_that_hangs_stops_nothing_else() -> Result<()> {
    let mut node = Node::start(&policy(80), &[])?;
    // Opening it waits for a writer that never comes.
    let made = Command::new("mkfifo")
        .arg(node.agent.state_dir().join("journal.1.jsonl"))
        .status()?;
    ensure!(made.success() && node.agent.get("/journal").is_err());
    ensure!(node.agent.get("/healthz")?.status == 200 && node.agent.stop()?.success());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_kernel_programs_speak_in_the_debug_log_and_only_there() -> Result<()> {
    for (level, speaks) in [("--log-level=debug", true), ("--log-level=info", false)] {
        let node = Node::start(&policy(80), &[level])?;
        node.until_quota_is(80.0)?;
        node.tree.add_pod(Qos::BestEffort)?;
        let has_spoken = || Ok(node.agent.log().contains(" is new") == speaks);
        node.until("a line on the new cgroup", has_spoken)?;
        node.stays("the log as it is", has_spoken)?;
    }
    Ok(())
}
