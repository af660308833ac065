//! The flags that locate the machine's cgroups and Plimsoll's state folder.
//!
//! Every command that runs on a node shares them. The comments on the fields are the text of
//! `--help`.

use std::path::PathBuf;

use anyhow::Result;
use plimsoll_node::cgroup::{KubepodsTree, Mounts};

/// The paths on the host that Plimsoll reads and writes.
#[derive(Clone, clap::Args)]
#[group(id = "host")]
pub struct HostPaths {
    /// The kubepods cgroup, relative to each cgroup mount [default: found by itself]
    #[arg(long, value_name = "NAME")]
    kubepods: Option<PathBuf>,

    /// Where the host's cgroups are mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,

    /// Where the journal and the state that outlives a restart are kept
    #[arg(long, value_name = "DIR", default_value = "/var/lib/plimsoll")]
    pub state_dir: PathBuf,
}

impl HostPaths {
    /// Finds the tree of cgroups under which kubelet runs its pods.
    pub fn find_tree(&self) -> Result<KubepodsTree> {
        let mounts = Mounts::find(&self.cgroup_root)?;
        let tree = match &self.kubepods {
            Some(name) => KubepodsTree::named(mounts, name)?,
            None => KubepodsTree::discover(mounts)?,
        };
        Ok(tree)
    }
}
