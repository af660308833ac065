//! Cgroups, and the mounted hierarchies in which they are directories.
//!
//! Cgroup v1 mounts a separate hierarchy for each controller or group of controllers, and v2 mounts
//! one for all. Kubelet gives a pod the same path in every hierarchy, so a [`Cgroup`] is only that
//! path, and a [`Hierarchy`] turns it into a directory.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::PathBuf,
};

use plimsoll_common::CgroupId;

/// A cgroup's path relative to the mount point of any hierarchy. The default is the root cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Returns the last component of the path. Under the systemd driver, that is also the name of
    /// the cgroup's unit.
    pub(crate) fn name(&self) -> &str {
        self.0
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default()
    }
}

/// A mounted cgroup filesystem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub mount: PathBuf,
    /// Whether this is the unified hierarchy of cgroup v2.
    pub v2: bool,
    /// The kernel's hierarchy ID, as in `/proc/self/cgroup`. The ID is zero on v2.
    pub id: u32,
}

/// A cgroup that was found by listing its parent's directory.
pub(super) struct ChildEntry {
    pub(super) cgroup: Cgroup,
    pub(super) id: CgroupId,
}

impl Hierarchy {
    pub fn dir(&self, cgroup: &Cgroup) -> PathBuf {
        self.mount.join(&cgroup.0)
    }

    /// Returns the path of a control file whose name depends on the cgroup version.
    pub(crate) fn file(&self, cgroup: &Cgroup, v1_name: &str, v2_name: &str) -> PathBuf {
        let name = if self.v2 { v2_name } else { v1_name };
        self.dir(cgroup).join(name)
    }

    /// Returns the cgroup's ID in this hierarchy, or `None` if the cgroup does not exist.
    pub fn id_of(&self, cgroup: &Cgroup) -> Option<CgroupId> {
        let metadata = fs::metadata(self.dir(cgroup)).ok()?;
        Some(CgroupId(metadata.ino()))
    }

    /// Lists the cgroup's direct children. The list is empty if the cgroup has been removed.
    pub(crate) fn children(&self, parent: &Cgroup) -> Vec<Cgroup> {
        let entries = self.child_entries(parent);
        entries.into_iter().map(|entry| entry.cgroup).collect()
    }

    /// Lists the cgroup's direct children together with their IDs.
    pub(super) fn child_entries(&self, parent: &Cgroup) -> Vec<ChildEntry> {
        let Ok(entries) = fs::read_dir(self.dir(parent)) else {
            return Vec::new();
        };

        let mut children = Vec::new();
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                children.push(ChildEntry {
                    cgroup: Cgroup(parent.0.join(entry.file_name())),
                    id: CgroupId(entry.ino()),
                });
            }
        }
        children
    }

    /// Lists every cgroup below this one, breadth first, so that parents precede their children.
    pub(crate) fn descendants(&self, cgroup: &Cgroup) -> Vec<Cgroup> {
        let mut descendants = self.children(cgroup);

        // The list is also the queue of cgroups whose children have yet to be listed.
        let mut next = 0;
        while let Some(parent) = descendants.get(next) {
            let children = self.children(parent);
            descendants.extend(children);
            next += 1;
        }
        descendants
    }
}
