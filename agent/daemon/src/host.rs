//! Where a machine keeps what Plimsoll reads and writes.

use std::path::PathBuf;

use anyhow::Result;

use plimsoll_node::cgroup::{Mounts, Tree};

#[derive(Clone, clap::Args)]
#[group(id = "host")]
pub struct Host {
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

impl Host {
    pub fn find_tree(&self) -> Result<Tree> {
        let mounts = Mounts::find(&self.cgroup_root)?;
        Ok(match &self.kubepods {
            Some(name) => Tree::named(mounts, name)?,
            None => Tree::discover(mounts)?,
        })
    }
}
