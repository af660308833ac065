//! A test of `plimsoll release` on a node whose pods do not fit its real size.

use anyhow::{Result, ensure};
use plimsoll_core::model::SharedTaints;
use plimsoll_tests::Cluster;
use xtask::lab::NODE;

use crate::{AMPLIFIED_MILLICORES, installed, overfill, plimsoll_error};

/// What the two large pods and the agent request.
const REQUESTED_MILLICORES: u64 = 2500;

/// Calls off a release, and waits until the policies are in force again.
fn resume(cluster: &Cluster) -> Result<()> {
    cluster.plimsoll(&["resume", NODE])?;

    cluster.until_node("the policy's size", |node| {
        node.status.allocatable.cpu.0 == AMPLIFIED_MILLICORES && node.taints.is_empty()
    })?;
    cluster.until("the quota", || Ok(cluster.quota()?.is_some()))
}

#[test]
#[ignore = "needs the lab"]
fn a_release_can_be_called_off_and_only_force_goes_below_the_requests() -> Result<()> {
    let cluster = installed(&[])?;
    overfill(&cluster)?;

    // A release with a wrong namespace or an unknown node changes nothing.
    let error = plimsoll_error(&cluster, &["release", "-n", "default"])?;
    ensure!(error.contains("-n plimsoll-system"));
    let error = plimsoll_error(&cluster, &["release", NODE, "absent"])?;
    ensure!(error.contains("there is no node absent"));
    let node = cluster.node()?;
    ensure!(!node.is_released(), "a refused release left its mark");

    // A plain release lifts the quota, but keeps the size that the pods need, and says so.
    let error = plimsoll_error(&cluster, &["release", NODE])?;
    let excess = format!("{NODE}: its pods request cpu 500m");
    ensure!(error.contains(&excess), "{error}");
    ensure!(cluster.quota()?.is_none());
    ensure!(cluster.node()?.status.allocatable.cpu.0 >= REQUESTED_MILLICORES);
    resume(&cluster)?;

    // A forced release goes down to the real size, with a warning.
    let output = cluster.plimsoll(&["release", NODE, "--force"])?;
    ensure!(output.contains("kubelet will kill some"), "{output}");
    cluster.throughout(15, "the real size", || {
        let node = cluster.node()?;
        Ok(node.status == node.real && !node.is_managed(SharedTaints::Counted))
    })?;
    resume(&cluster)?;

    cluster.plimsoll(&["release", "--force"])?;
    cluster.has_no_trace()
}
