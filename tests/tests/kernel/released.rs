//! Tests of an upgrade: the agent starts on cgroups as a killed agent of release 2865e21 left them.
//!
//! An agent recognises the settings that Plimsoll wrote by extended attributes on the cgroups, so
//! it must go on understanding those of that release.

use std::fs;

use anyhow::{Context, Result, bail};
use plimsoll_rig::{Pod, Qos, Tree};
use rustix::fs::{XattrFlags, setxattr};

use crate::{
    cgroups::burst_file_name,
    policies::{NO_POLICY, with_burst},
    test_node::TestNode,
};

/// The attributes that the release set. Each line has a cgroup, a name and a value.
const ATTRIBUTES: &str = include_str!("../../released/2865e21/attributes.tsv");

/// Returns a tree with a quota and a pod with a burst, both with the release's attributes.
fn tree_left_by_the_release() -> Result<(Tree, Pod)> {
    let tree = Tree::create("released")?;
    tree.set_quota(Some(300))?;

    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(500))?;
    for dir in [pod.cpu_dir(), pod.container_dir()] {
        fs::write(dir.join(burst_file_name(&tree)), "20000")?;
    }

    for line in ATTRIBUTES.lines() {
        let columns: Vec<&str> = line.split('\t').collect();
        let [cgroup, name, value] = columns[..] else {
            bail!("attributes.tsv has the line {line:?}");
        };

        let dir = match cgroup {
            "kubepods" => tree.cpu_dir().to_owned(),
            "kubepods/besteffort" => tree.cpu_dir().join("besteffort"),
            _ => pod.cpu_dir().to_owned(),
        };
        setxattr(&dir, name, value.as_bytes(), XattrFlags::empty())
            .with_context(|| format!("cannot set {name} on {}", dir.display()))?;
    }
    Ok((tree, pod))
}

#[test]
#[ignore = "needs root"]
fn the_releases_quota_is_lifted_where_no_policy_asks_for_one() -> Result<()> {
    let (tree, _pod) = tree_left_by_the_release()?;

    let node = TestNode::start_over(tree, NO_POLICY, &[])?;

    node.until("no quota", || node.is_unthrottled())
}

#[test]
#[ignore = "needs root"]
fn the_releases_burst_is_taken_over() -> Result<()> {
    let (tree, pod) = tree_left_by_the_release()?;

    let node = TestNode::start_over(tree, &with_burst("{maxPercent: 80, pods: {}}"), &[])?;

    // A burst that the agent took for another program's would stay at 20,000 microseconds.
    node.until("the policy's burst", || Ok(pod.bursts()? == [40_000; 2]))
}
