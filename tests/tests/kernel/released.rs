//! Cgroups as a killed agent of release 2865e21 left them.

use std::fs;

use anyhow::{Context, Result, bail};
use plimsoll_rig::{Pod, Qos, Tree};
use rustix::fs::{XattrFlags, setxattr};

use crate::node::{Node, policy};

const ATTRIBUTES: &str = include_str!("../../released/2865e21/attributes.tsv");

/// A tree with a quota, a pod with a burst, and the attributes that the release set on them.
fn left_by_the_release() -> Result<(Tree, Pod)> {
    let tree = Tree::create("released")?;
    tree.set_quota(Some(300))?;
    let pod = tree.add_pod(Qos::Burstable)?;
    pod.set_limit(Some(500))?;
    let burst_file = if tree.is_v2() {
        "cpu.max.burst"
    } else {
        "cpu.cfs_burst_us"
    };
    for dir in [pod.cpu_dir(), pod.container_dir()] {
        fs::write(dir.join(burst_file), "20000")?;
    }

    for line in ATTRIBUTES.lines() {
        let [cgroup, name, value] = line.split('\t').collect::<Vec<_>>()[..] else {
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
    let (tree, _pod) = left_by_the_release()?;
    let node = Node::over(tree, "# No objects.\n", &[])?;
    node.until("no quota", || node.untouched())
}

#[test]
#[ignore = "needs root"]
fn the_releases_burst_is_taken_over() -> Result<()> {
    let (tree, pod) = left_by_the_release()?;
    let node = Node::over(
        tree,
        &(policy(80) + "  burst: {maxPercent: 80, pods: {}}\n"),
        &[],
    )?;
    node.until("the policy's burst", || Ok(pod.bursts()? == [40_000; 2]))
}
