//! Discovery of the hierarchy that holds each cgroup controller.
//!
//! A host has cgroup v1, cgroup v2, or both ("hybrid"). A controller is in only one hierarchy at a
//! time, so each is looked up separately: first among the v1 mounts, and then in the v2 mount.

use std::path::Path;

use cgroups_rs::fs::hierarchies::{Mountinfo, mountinfo_self};
use procfs::{ProcessCGroup, process::Process};

use super::{Error, Hierarchy, control_file};

/// The hierarchies of the controllers that Plimsoll uses. Only the `cpu` controller is required.
///
/// The methods that read and write control files are in the neighbouring modules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounts {
    pub cpu: Hierarchy,
    /// The hierarchy that accounts for CPU time: `cpuacct` on v1, and the same as `cpu` on v2.
    pub accounting: Option<Hierarchy>,
    pub cpuset: Option<Hierarchy>,
    pub memory: Option<Hierarchy>,
}

impl Mounts {
    /// Finds the controllers that are mounted at or below `root`, usually `/sys/fs/cgroup`.
    pub fn find(root: &Path) -> Result<Self, Error> {
        let memberships = own_memberships();
        Self::from_mount_table(root, &mountinfo_self(), |controller| {
            hierarchy_id(&memberships, controller)
        })
    }

    /// Finds the controllers in a given table of v1 mounts. `v1_hierarchy_id` maps a controller's
    /// name to the ID of its hierarchy.
    pub(super) fn from_mount_table(
        root: &Path,
        table: &[Mountinfo],
        v1_hierarchy_id: impl Fn(&str) -> u32,
    ) -> Result<Self, Error> {
        let find = |controller: &str| match find_v1_mount(root, table, controller) {
            Some(mount) => Some(Hierarchy {
                mount: mount.mount_point.clone(),
                v2: false,
                id: v1_hierarchy_id(controller),
            }),
            None => find_in_v2(root, controller),
        };

        let cpu = find("cpu").ok_or(Error::NoController("cpu"))?;
        let accounting = if cpu.v2 {
            Some(cpu.clone())
        } else {
            find("cpuacct")
        };

        Ok(Self {
            cpu,
            accounting,
            cpuset: find("cpuset"),
            memory: find("memory"),
        })
    }

    pub(crate) fn memory_hierarchy(&self) -> Result<&Hierarchy, Error> {
        self.memory.as_ref().ok_or(Error::NoController("memory"))
    }
}

/// Finds the v1 mount of a controller. Such a mount lists its controllers among its options.
fn find_v1_mount<'a>(
    root: &Path,
    table: &'a [Mountinfo],
    controller: &str,
) -> Option<&'a Mountinfo> {
    // Search backwards, because a later mount hides an earlier one.
    table.iter().rev().find(|mount| {
        let has_controller = mount.super_opts.iter().any(|option| option == controller);
        has_controller && mount.mount_point.starts_with(root)
    })
}

/// Returns the v2 hierarchy if it is mounted at `root` and has the controller.
fn find_in_v2(root: &Path, controller: &str) -> Option<Hierarchy> {
    let available = control_file::read(&root.join("cgroup.controllers")).ok()?;
    if !available.split_whitespace().any(|name| name == controller) {
        return None;
    }

    Some(Hierarchy {
        mount: root.into(),
        v2: true,
        id: 0,
    })
}

/// Reads `/proc/self/cgroup`, which has a line for each hierarchy, with its ID and its controllers.
fn own_memberships() -> Vec<ProcessCGroup> {
    match Process::myself().and_then(|process| process.cgroups()) {
        Ok(memberships) => memberships.0,
        Err(_) => Vec::new(),
    }
}

/// Returns the ID of the v1 hierarchy that has the controller, or zero if none is listed.
fn hierarchy_id(memberships: &[ProcessCGroup], controller: &str) -> u32 {
    for membership in memberships {
        if membership.controllers.iter().any(|name| name == controller) {
            return membership.hierarchy;
        }
    }
    0
}
