//! Discovery of kubelet's cgroup tree, and of the pods and containers in it.
//!
//! Kubelet keeps all pods under one cgroup, `kubepods`. Guaranteed pods are its direct children,
//! and the other two QoS classes each have a cgroup in between. The names depend on the driver:
//!
//! ```text
//! cgroupfs            systemd
//!
//! kubepods            kubepods.slice
//!   pod<uid>            kubepods-pod<uid>.slice
//!   burstable           kubepods-burstable.slice
//!     pod<uid>            kubepods-burstable-pod<uid>.slice
//!   besteffort          kubepods-besteffort.slice
//!     pod<uid>            kubepods-besteffort-pod<uid>.slice
//! ```
//!
//! The container runtime creates a cgroup for each container inside the pod's.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use plimsoll_common::{CgroupId, KubepodsIds};
use plimsoll_core::model::{Bytes, PodUid, Qos};
use serde::Serialize;

use super::{Cgroup, Error, Hierarchy, Mounts};

/// How many levels to search for a tree that is under a prefix, such as kind's `kubelet.slice`.
const SEARCH_DEPTH: usize = 4;

/// Kubelet's cgroup driver, which decides how cgroups are named and who manages them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

/// The `kubepods` cgroup of this node, and the cgroups of its QoS classes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubepodsTree {
    pub mounts: Mounts,
    pub driver: CgroupDriver,
    pub kubepods: Cgroup,
    pub burstable: Cgroup,
    pub best_effort: Cgroup,
}

/// A pod's cgroup, with what its name and position say about the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodCgroup {
    pub uid: PodUid,
    pub qos: Qos,
    pub cgroup: Cgroup,
    /// The cgroup's ID in the hierarchy in which it was found.
    pub id: CgroupId,
}

impl fmt::Display for KubepodsTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.kubepods.0.display();
        let version = if self.mounts.cpu.v2 { 2 } else { 1 };
        write!(f, "{path} on cgroup v{version}, {:?} driver", self.driver)
    }
}

impl KubepodsTree {
    /// Opens the tree whose `kubepods` cgroup has this path below each mount.
    pub fn named(mounts: Mounts, path: &Path) -> Result<Self, Error> {
        let relative_path = path.strip_prefix("/").unwrap_or(path);
        let kubepods = Cgroup(relative_path.into());

        Self::rooted_at(&mounts, &kubepods)
            .ok_or_else(|| Error::NotATree(mounts.cpu.dir(&kubepods)))
    }

    /// Searches for the tree, and returns the one that is nearest to the root cgroup.
    pub fn discover(mounts: Mounts) -> Result<Self, Error> {
        let mut level = vec![Cgroup::default()];

        for _ in 0..SEARCH_DEPTH {
            level = level
                .iter()
                .flat_map(|parent| mounts.cpu.children(parent))
                .collect();

            // A change of driver leaves an empty tree behind, so prefer the fullest one.
            let fullest = level
                .iter()
                .filter(|cgroup| is_named_kubepods(cgroup))
                .filter_map(|kubepods| Self::rooted_at(&mounts, kubepods))
                .max_by_key(|tree| mounts.cpu.descendants(&tree.kubepods).len());
            if let Some(tree) = fullest {
                return Ok(tree);
            }
        }
        Err(Error::NoTree(mounts.cpu.mount))
    }

    /// Returns the tree under `kubepods`, or `None` if that has no best-effort cgroup in it.
    fn rooted_at(mounts: &Mounts, kubepods: &Cgroup) -> Option<Self> {
        let slice_name = kubepods.name().strip_suffix(".slice");
        let driver = match slice_name {
            Some(_) => CgroupDriver::Systemd,
            None => CgroupDriver::Cgroupfs,
        };

        // The name of a systemd slice begins with the name of its parent.
        let class_cgroup = |class: &str| match slice_name {
            Some(parent) => kubepods.child(&format!("{parent}-{class}.slice")),
            None => kubepods.child(class),
        };
        let burstable = class_cgroup("burstable");
        let best_effort = class_cgroup("besteffort");

        let has_best_effort = mounts.cpu.id_of(&best_effort).is_some();
        if !has_best_effort {
            return None;
        }

        Some(Self {
            mounts: mounts.clone(),
            driver,
            kubepods: kubepods.clone(),
            burstable,
            best_effort,
        })
    }

    /// Returns the IDs by which the eBPF programs recognise this tree in a hierarchy. A missing
    /// hierarchy or cgroup gets the ID zero, which matches nothing.
    pub fn roots(&self, hierarchy: Option<&Hierarchy>) -> KubepodsIds {
        let Some(hierarchy) = hierarchy else {
            return KubepodsIds::default();
        };

        let id_of = |cgroup| hierarchy.id_of(cgroup).unwrap_or_default();
        KubepodsIds {
            hierarchy: hierarchy.id.into(),
            kubepods: id_of(&self.kubepods),
            burstable: id_of(&self.burstable),
            best_effort: id_of(&self.best_effort),
        }
    }

    /// Reads each pod's working set. A pod whose memory cannot be read is left out.
    pub fn working_set_by_pod(&self) -> BTreeMap<PodUid, Bytes> {
        let mut working_sets = BTreeMap::new();
        for pod in self.pods(&self.mounts.cpu) {
            if let Ok(usage) = self.mounts.memory_usage(&pod.cgroup) {
                working_sets.insert(pod.uid, usage.working_set);
            }
        }
        working_sets
    }

    /// Lists the pods' cgroups, with their IDs in this hierarchy.
    pub fn pods(&self, hierarchy: &Hierarchy) -> Vec<PodCgroup> {
        let classes = [
            (Qos::Guaranteed, &self.kubepods),
            (Qos::Burstable, &self.burstable),
            (Qos::BestEffort, &self.best_effort),
        ];

        let mut pods = Vec::new();
        for (qos, parent) in classes {
            for child in hierarchy.child_entries(parent) {
                if let Some(uid) = self.parse_pod_uid(child.cgroup.name()) {
                    pods.push(PodCgroup {
                        uid,
                        qos,
                        cgroup: child.cgroup,
                        id: child.id,
                    });
                }
            }
        }
        pods
    }

    /// Extracts the pod's UID from a cgroup's name, or returns `None` if the cgroup is not a pod's.
    fn parse_pod_uid(&self, cgroup_name: &str) -> Option<PodUid> {
        let uid = match self.driver {
            CgroupDriver::Cgroupfs => cgroup_name.strip_prefix("pod")?.to_owned(),
            CgroupDriver::Systemd => {
                // Dashes separate the levels of a slice's name, so the UID has underscores instead.
                let slice_name = cgroup_name.strip_suffix(".slice")?;
                let last_level = slice_name.rsplit('-').next()?;
                last_level.strip_prefix("pod")?.replace('_', "-")
            }
        };
        Some(PodUid(uid))
    }

    /// Finds the cgroup of the pod's container that has this ID.
    pub(crate) fn container(&self, pod: &Cgroup, container_id: &str) -> Option<Cgroup> {
        let children = self.mounts.cpu.children(pod);
        children
            .into_iter()
            .find(|child| parse_container_id(child) == Some(container_id) && !is_conmon(child))
    }

    /// Lists the cgroups of a pod's containers, except for the oldest, which is the sandbox's.
    pub(crate) fn containers_after_sandbox(&self, pod: &Cgroup) -> BTreeSet<Cgroup> {
        let mut children = self.mounts.cpu.child_entries(pod);
        children.retain(|child| !is_conmon(&child.cgroup));

        // The kernel assigns IDs in rising order, so this sorts by age.
        children.sort_by_key(|child| child.id);

        let after_sandbox = children.into_iter().skip(1);
        after_sandbox.map(|child| child.cgroup).collect()
    }
}

fn is_named_kubepods(cgroup: &Cgroup) -> bool {
    let name = cgroup.name();
    name == "kubepods" || name.ends_with("kubepods.slice")
}

/// Extracts the ID from the name of a container's cgroup. Runtimes may put their own name before
/// the ID, as in `cri-containerd-<id>.scope`.
fn parse_container_id(cgroup: &Cgroup) -> Option<&str> {
    let name = cgroup.name().trim_end_matches(".scope");
    name.rsplit('-').next()
}

/// Whether this is the extra cgroup that CRI-O creates for `conmon`, a container's monitor.
fn is_conmon(cgroup: &Cgroup) -> bool {
    cgroup.name().contains("conmon")
}
