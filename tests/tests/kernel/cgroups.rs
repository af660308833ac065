//! Helpers for the tests that touch a scratch tree's cgroups directly.

use std::{path::Path, time::Duration};

use anyhow::Result;
use plimsoll_core::{decide::PodClass, model::Moment};
use plimsoll_node::cgroup::{self, Mounts};
use plimsoll_rig::Tree;

/// The time that tests give to the enforcer, which has no clock of its own.
pub(crate) const NOW: Moment = Moment(Duration::from_secs(100));

/// The class of a pod that is to get its batch limits.
pub(crate) const BATCH: PodClass = PodClass {
    idle_root: false,
    idle_pods: false,
    long_slice: false,
    batch: true,
};

/// The class of a pod that is to get its batch limits and the idle class.
pub(crate) const IDLE_BATCH: PodClass = PodClass {
    idle_root: true,
    idle_pods: true,
    ..BATCH
};

/// Opens the scratch tree with the agent's own code, as `--kubepods` does.
pub(crate) fn open_as_kubepods(scratch: &Tree) -> Result<cgroup::KubepodsTree> {
    let mounts = Mounts::find(Path::new("/sys/fs/cgroup"))?;
    Ok(cgroup::KubepodsTree::named(
        mounts,
        Path::new(scratch.name()),
    )?)
}

/// Returns the name of the file that holds a cgroup's CPU quota, in microseconds.
pub(crate) fn quota_file_name(tree: &Tree) -> &'static str {
    if tree.is_v2() {
        "cpu.max"
    } else {
        "cpu.cfs_quota_us"
    }
}

/// Returns the name of the file that holds a cgroup's CPU burst, in microseconds.
pub(crate) fn burst_file_name(tree: &Tree) -> &'static str {
    if tree.is_v2() {
        "cpu.max.burst"
    } else {
        "cpu.cfs_burst_us"
    }
}
