//! Tests on this machine's kernel, in cgroups of their own. They need root.

mod batch_pods;
mod burst;
mod enforcer;
mod node;
mod orphaned_quota;
mod probes;
mod released;
mod silence;
mod standalone;
mod why;

use std::path::Path;

use plimsoll_node::cgroup::{Mounts, Tree};

/// A scratch tree as the agent sees it.
fn found(tree: &plimsoll_rig::Tree) -> anyhow::Result<Tree> {
    Ok(Tree::named(
        Mounts::find(Path::new("/sys/fs/cgroup"))?,
        Path::new(tree.name()),
    )?)
}
