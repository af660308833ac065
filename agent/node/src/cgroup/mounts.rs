//! Finds the hierarchy of each controller, on v1, v2 and hybrid hosts.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use cgroups_rs::fs::hierarchies::{Mountinfo, mountinfo_self};
use plimsoll_common::CgroupId;
use procfs::process::Process;

use super::{Cgroup, Error, read};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub mount: PathBuf,
    pub v2: bool,
    /// The kernel's number for it, which is zero on v2.
    pub id: u32,
}

impl Hierarchy {
    pub fn dir(&self, cgroup: &Cgroup) -> PathBuf {
        self.mount.join(&cgroup.0)
    }

    /// The path of a control file, given its names on v1 and v2.
    pub(super) fn file(&self, cgroup: &Cgroup, v1: &str, v2: &str) -> PathBuf {
        self.dir(cgroup).join(if self.v2 { v2 } else { v1 })
    }

    pub fn id_of(&self, cgroup: &Cgroup) -> Option<CgroupId> {
        fs::metadata(self.dir(cgroup))
            .ok()
            .map(|found| CgroupId(found.ino()))
    }

    /// Empty if the cgroup is gone.
    pub fn children(&self, cgroup: &Cgroup) -> Vec<(Cgroup, CgroupId)> {
        let entries = fs::read_dir(self.dir(cgroup))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| {
                (
                    Cgroup(cgroup.0.join(entry.file_name())),
                    CgroupId(entry.ino()),
                )
            })
            .collect()
    }

    /// Every cgroup below this one, parents first.
    pub fn descendants(&self, cgroup: &Cgroup) -> Vec<Cgroup> {
        let mut found: Vec<_> = self
            .children(cgroup)
            .into_iter()
            .map(|child| child.0)
            .collect();
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            let children = self.children(parent);
            found.extend(children.into_iter().map(|child| child.0));
            next += 1;
        }
        found
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounts {
    pub cpu: Hierarchy,
    /// Where CPU time is accounted: `cpuacct` on v1.
    pub accounting: Option<Hierarchy>,
    pub cpuset: Option<Hierarchy>,
    pub memory: Option<Hierarchy>,
}

impl Mounts {
    /// Looks at the cgroup mounts at or below `root`.
    pub fn find(root: &Path) -> Result<Self, Error> {
        let memberships = Process::myself().and_then(|process| process.cgroups());
        let memberships = memberships.map(|found| found.0).unwrap_or_default();
        Self::choose(root, &mountinfo_self(), |controller| {
            let mut all = memberships.iter();
            let found = all.find(|each| each.controllers.iter().any(|name| name == controller));
            found.map_or(0, |each| each.hierarchy)
        })
    }

    pub(super) fn choose(
        root: &Path,
        table: &[Mountinfo],
        number: impl Fn(&str) -> u32,
    ) -> Result<Self, Error> {
        // A later mount hides an earlier one.
        let mounts = || {
            table
                .iter()
                .rev()
                .filter(|each| each.mount_point.starts_with(root))
        };
        let find = |controller: &str| {
            let v1 = mounts().find(|each| each.super_opts.iter().any(|name| name == controller));
            if let Some(found) = v1 {
                let mount = found.mount_point.clone();
                return Some(Hierarchy {
                    mount,
                    v2: false,
                    id: number(controller),
                });
            }
            let enabled = read(&root.join("cgroup.controllers")).ok()?;
            (enabled.split_whitespace().any(|name| name == controller)).then(|| Hierarchy {
                mount: root.into(),
                v2: true,
                id: 0,
            })
        };
        let cpu = find("cpu").ok_or(Error::NoController("cpu"))?;
        Ok(Self {
            accounting: if cpu.v2 {
                Some(cpu.clone())
            } else {
                find("cpuacct")
            },
            cpuset: find("cpuset"),
            memory: find("memory"),
            cpu,
        })
    }
}
