//! Finds kubelet's tree and the pods in it, under either driver.

use std::{collections::BTreeSet, fmt, path::Path};

use plimsoll_common::{CgroupId, Roots};
use serde::Serialize;

use super::{Cgroup, Error, Hierarchy, Mounts};
use plimsoll_core::model::{PodUid, Qos};

/// How far down to look for a tree under a prefix, such as kind's `kubelet.slice`.
const SEARCH_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Cgroupfs,
    Systemd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree {
    pub mounts: Mounts,
    pub driver: Driver,
    pub kubepods: Cgroup,
    pub burstable: Cgroup,
    pub best_effort: Cgroup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodCgroup {
    pub uid: PodUid,
    pub qos: Qos,
    pub cgroup: Cgroup,
    pub id: CgroupId,
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.mounts.cpu.v2 { 2 } else { 1 };
        write!(
            f,
            "{} on cgroup v{version}, {:?} driver",
            self.kubepods.0.display(),
            self.driver
        )
    }
}

impl Tree {
    /// The tree with this path below each mount.
    pub fn named(mounts: Mounts, path: &Path) -> Result<Self, Error> {
        let kubepods = Cgroup(path.strip_prefix("/").unwrap_or(path).into());
        let dir = mounts.cpu.dir(&kubepods);
        Self::at(&mounts, kubepods).ok_or(Error::NotATree(dir))
    }

    /// The tree nearest the top. A change of driver leaves an empty one behind, so among those at
    /// one depth it is the one with the most containers.
    pub fn discover(mounts: Mounts) -> Result<Self, Error> {
        let mut level = vec![Cgroup::default()];
        for _ in 0..SEARCH_DEPTH {
            let children = level.iter().flat_map(|parent| mounts.cpu.children(parent));
            level = children.map(|child| child.0).collect();
            let found = (level.iter())
                .filter(|each| each.name() == "kubepods" || each.name().ends_with("kubepods.slice"))
                .filter_map(|each| Self::at(&mounts, each.clone()))
                .max_by_key(|tree| mounts.cpu.descendants(&tree.kubepods).len());
            if let Some(tree) = found {
                return Ok(tree);
            }
        }
        Err(Error::NoTree(mounts.cpu.mount))
    }

    fn at(mounts: &Mounts, kubepods: Cgroup) -> Option<Self> {
        let slice = kubepods.name().strip_suffix(".slice");
        let class = |class: &str| match slice {
            Some(prefix) => kubepods.child(&format!("{prefix}-{class}.slice")),
            None => kubepods.child(class),
        };
        let best_effort = class("besteffort");
        mounts.cpu.id_of(&best_effort)?;
        Some(Self {
            mounts: mounts.clone(),
            driver: if slice.is_some() {
                Driver::Systemd
            } else {
                Driver::Cgroupfs
            },
            burstable: class("burstable"),
            best_effort,
            kubepods,
        })
    }

    pub fn roots(&self, hierarchy: Option<&Hierarchy>) -> Roots {
        let Some(hierarchy) = hierarchy else {
            return Roots::default();
        };
        let id = |cgroup| hierarchy.id_of(cgroup).unwrap_or_default();
        Roots {
            hierarchy: hierarchy.id.into(),
            kubepods: id(&self.kubepods),
            burstable: id(&self.burstable),
            best_effort: id(&self.best_effort),
        }
    }

    /// The pods' cgroups, with their ids in this hierarchy.
    pub fn pods(&self, hierarchy: &Hierarchy) -> Vec<PodCgroup> {
        let classes = [
            (Qos::Guaranteed, &self.kubepods),
            (Qos::Burstable, &self.burstable),
            (Qos::BestEffort, &self.best_effort),
        ];
        let in_class = |(qos, parent)| {
            hierarchy
                .children(parent)
                .into_iter()
                .filter_map(move |(cgroup, id)| {
                    Some(PodCgroup {
                        uid: self.pod_uid(cgroup.name())?,
                        qos,
                        cgroup,
                        id,
                    })
                })
        };
        classes.into_iter().flat_map(in_class).collect()
    }

    fn pod_uid(&self, name: &str) -> Option<PodUid> {
        Some(PodUid(match self.driver {
            Driver::Cgroupfs => name.strip_prefix("pod")?.into(),
            Driver::Systemd => {
                let last = name.strip_suffix(".slice")?.rsplit('-').next()?;
                last.strip_prefix("pod")?.replace('_', "-")
            }
        }))
    }

    /// A container's cgroup. Runtimes put their own name before its id, and CRI-O makes a second
    /// one for its monitor.
    pub fn container(&self, pod: &Cgroup, id: &str) -> Option<Cgroup> {
        self.mounts
            .cpu
            .children(pod)
            .into_iter()
            .map(|child| child.0)
            .find(|child| {
                let name = child.name().trim_end_matches(".scope");
                name.rsplit('-').next() == Some(id) && !name.contains("conmon")
            })
    }

    /// The cgroups of a pod's containers. The oldest is left out, since it is the sandbox's.
    pub fn containers_after_sandbox(&self, pod: &Cgroup) -> BTreeSet<Cgroup> {
        let mut children = self.mounts.cpu.children(pod);
        children.retain(|(child, _)| !child.name().contains("conmon"));
        // The kernel gives out ids in rising order.
        children.sort_by_key(|(_, id)| id.0);
        children
            .into_iter()
            .skip(1)
            .map(|(child, _)| child)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use cgroups_rs::fs::hierarchies::Mountinfo;

    use super::*;

    const UID: &str = "0b1c-22d3";
    /// The best-effort root, a pod in it and its container, for each driver and prefix.
    const LAYOUTS: [(Driver, &str, &str, &str); 4] = [
        (
            Driver::Cgroupfs,
            "kubepods/besteffort",
            "pod0b1c-22d3",
            "abc",
        ),
        (
            Driver::Cgroupfs,
            "kubelet/kubepods/besteffort",
            "pod0b1c-22d3",
            "crio-abc",
        ),
        (
            Driver::Systemd,
            "kubepods.slice/kubepods-besteffort.slice",
            "kubepods-besteffort-pod0b1c_22d3.slice",
            "cri-containerd-abc.scope",
        ),
        (
            Driver::Systemd,
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice",
            "kubelet-kubepods-besteffort-pod0b1c_22d3.slice",
            "docker-abc.scope",
        ),
    ];

    /// An imitation of a host whose v1 mounts have these names; v2 if there are none.
    fn host(root: &Path, v1: &[&str]) -> Mounts {
        if v1.is_empty() {
            fs::write(root.join("cgroup.controllers"), "cpuset cpu io memory\n").unwrap();
        }
        let mount = |name: &&str| Mountinfo {
            mount_root: "/".into(),
            mount_point: root.join(name),
            fs_type: ("cgroup".into(), None),
            super_opts: name.split(',').map(Into::into).collect(),
        };
        Mounts::choose(root, &v1.iter().map(mount).collect::<Vec<_>>(), |_| 3).unwrap()
    }

    #[test]
    fn finds_every_version_driver_and_prefix() {
        let hosts: [&[&str]; 3] = [
            &[],
            &["cpu,cpuacct", "memory"],
            &["cpuset", "cpu", "cpuacct", "memory", "unified"],
        ];
        for (v1, (driver, best_effort, pod, container)) in hosts
            .into_iter()
            .flat_map(|v1| LAYOUTS.map(|layout| (v1, layout)))
        {
            let root = tempfile::tempdir().unwrap();
            let mounts = host(root.path(), v1);
            let pod_dir = mounts.cpu.mount.join(best_effort).join(pod);
            fs::create_dir_all(pod_dir.join(container)).unwrap();
            fs::create_dir_all(pod_dir.join("crio-conmon-abc.scope")).unwrap();

            let tree = Tree::discover(mounts).unwrap();
            assert_eq!((tree.driver, tree.mounts.cpu.v2), (driver, v1.is_empty()));
            assert_eq!(tree.best_effort.0, Path::new(best_effort));
            assert!(tree.mounts.accounting.is_some() && tree.mounts.memory.is_some());
            let [found] = &tree.pods(&tree.mounts.cpu)[..] else {
                panic!("expected one pod")
            };
            assert_eq!((found.uid.0.as_str(), found.qos), (UID, Qos::BestEffort));
            assert_eq!(
                tree.container(&found.cgroup, "abc").unwrap().name(),
                container
            );
        }
    }

    #[test]
    fn passes_over_the_tree_that_a_change_of_driver_left() {
        let root = tempfile::tempdir().unwrap();
        let mounts = host(root.path(), &[]);
        assert!(matches!(
            Tree::discover(mounts.clone()),
            Err(Error::NoTree(_))
        ));
        fs::create_dir_all(root.path().join(LAYOUTS[2].1)).unwrap();
        fs::create_dir_all(root.path().join("kubepods/besteffort/pod1/abc")).unwrap();
        assert_eq!(Tree::discover(mounts).unwrap().driver, Driver::Cgroupfs);
    }
}
