//! Tests that whatever goes wrong around a standalone agent is either put right or reported.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_rig::{Agent, Qos, Tree, wait_until};

use crate::{
    policies::{NO_POLICY, throttling},
    test_node::TestNode,
};

#[test]
#[ignore = "needs root"]
fn a_killed_agents_quota_is_lifted_by_a_successor_that_has_no_state() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    node.until("a quota and the idle class", || {
        Ok(node.quota_is(80.0)? && node.tree.is_idle()?)
    })?;

    // Every agent of the rig has a new, empty state folder.
    node.agent.kill()?;
    node.agent = Agent::start(&node.tree, NO_POLICY, &[])?;

    node.until("both to be lifted", || node.is_unthrottled())
}

#[test]
#[ignore = "needs root"]
fn a_quota_of_unknown_origin_is_reported_and_left() -> Result<()> {
    let tree = Tree::create("standalone")?;
    tree.set_quota(Some(300))?;

    let node = TestNode::start_over(tree, NO_POLICY, &[])?;

    node.until_metric_exceeds("plimsoll_besteffort_leftover", &[], 0.0)?;
    let status = node.agent.get("/status")?.body;
    ensure!(
        status.contains(r#""leftover":{"quotaMillis":300"#),
        "{status}"
    );
    ensure!(
        node.agent.log().contains("holds a quota of 300m"),
        "{}",
        node.diagnostics()
    );
    ensure!(node.tree.quota()? == Some(300));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_second_agent_only_observes_until_the_first_has_gone() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    node.until_quota_is(80.0)?;

    // A third agent, in a dry run, must not lift the quota as it stops.
    let second = Agent::start(&node.tree, &throttling(40), &[])?;
    let mut dry_run = Agent::start(&node.tree, &throttling(20), &["--dry-run"])?;
    dry_run.stop()?;

    // A single write shows that the first agent has never had to repair its quota.
    node.stays("the first one's quota", || node.quota_is(80.0))?;
    let quota_writes = node.metric("plimsoll_quota_writes_total", &[])?;
    ensure!(quota_writes == Some(1.0), "{}", node.diagnostics());
    let log = second.log();
    ensure!(log.contains("another Plimsoll agent also governs"), "{log}");

    node.agent.kill()?;
    node.until_quota_is(40.0)
}

#[test]
#[ignore = "needs root"]
fn an_agent_whose_tree_is_removed_is_not_ready_and_reports_no_quota() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(20);
    let TestNode { agent, tree } = TestNode::start(&throttling(80), &[])?;
    let reports_quota = || -> Result<bool> {
        Ok(agent
            .metrics()?
            .get("plimsoll_besteffort_quota_cores", &[])
            .is_some())
    };
    wait_until("a quota", TIMEOUT, || {
        Ok(agent.get("/readyz")?.status == 200 && reports_quota()?)
    })?;

    drop(tree);

    wait_until("the loss to show", TIMEOUT, || {
        Ok(agent.get("/readyz")?.status == 503 && !reports_quota()?)
    })?;
    ensure!(agent.get("/healthz")?.status == 200);
    ensure!(agent.log().contains("the cgroups are gone"));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_newline_in_a_name_forges_no_line_of_the_log() -> Result<()> {
    let policy = throttling(80).replace("name: test", r#"name: "a\nERROR forged""#);

    let node = TestNode::start(&policy, &[])?;

    node.until("its name in the log", || {
        Ok(node.agent.log().contains("ERROR forged"))
    })?;
    ensure!(
        !node.agent.log().contains("\nERROR forged"),
        "{}",
        node.diagnostics()
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_journal_on_a_disk_that_hangs_stops_nothing_else() -> Result<()> {
    let mut node = TestNode::start(&throttling(80), &[])?;
    // A FIFO stands in for the disk: opening it waits for a writer that never comes.
    let journal_file = node.agent.state_dir().join("journal.1.jsonl");
    ensure!(Command::new("mkfifo").arg(journal_file).status()?.success());

    ensure!(
        node.agent.get("/journal").is_err(),
        "the request did not hang"
    );

    ensure!(node.agent.get("/healthz")?.status == 200);
    node.agent.stop_cleanly()
}

#[test]
#[ignore = "needs root"]
fn the_ebpf_programs_log_at_the_debug_level_only() -> Result<()> {
    for (flag, should_log) in [("--log-level=debug", true), ("--log-level=info", false)] {
        let node = TestNode::start(&throttling(80), &[flag])?;
        node.until_quota_is(80.0)?;

        // The programs log each new best-effort cgroup.
        node.tree.add_pod(Qos::BestEffort)?;

        let log_is_as_expected = || Ok(node.agent.log().contains(" is new") == should_log);
        node.until("a line on the new cgroup", log_is_as_expected)?;
        node.stays("the log as it is", log_is_as_expected)?;
    }
    Ok(())
}
