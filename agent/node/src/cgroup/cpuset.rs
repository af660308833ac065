//! Readings from the cpuset controller: the CPUs and NUMA nodes that a pod's containers may use.
//!
//! Kubelet's CPU manager and memory manager confine containers by narrowing these sets.

use std::collections::BTreeSet;

use plimsoll_core::model::NumaId;

use super::{Cgroup, Mounts, control_file};

/// The highest CPU or node number that a range may reach. No kernel is built for so many.
const MAX_ID: u32 = 1 << 14;

/// A set of CPU numbers.
pub(crate) type Cpus = BTreeSet<u32>;

impl Mounts {
    /// Whether any of the pod's containers is confined to fewer CPUs than the pod as a whole. The
    /// answer is `None` until the pod has containers.
    pub(crate) fn is_pinned(&self, pod: &Cgroup) -> Option<bool> {
        let pod_cpus = self.effective_cpus(pod)?;
        let container_cpus = self.container_cpus(pod);
        if container_cpus.is_empty() {
            return None;
        }

        Some(container_cpus.iter().any(|cpus| *cpus != pod_cpus))
    }

    /// Reads the CPUs of each of the pod's containers, skipping any that cannot be read.
    pub(crate) fn container_cpus(&self, pod: &Cgroup) -> Vec<Cpus> {
        self.cpuset_children(pod)
            .iter()
            .filter_map(|container| self.effective_cpus(container))
            .collect()
    }

    /// Reads the NUMA nodes of each of the pod's containers, skipping any that cannot be read.
    pub(crate) fn container_numa_nodes(&self, pod: &Cgroup) -> Vec<BTreeSet<NumaId>> {
        self.cpuset_children(pod)
            .iter()
            .filter_map(|container| self.effective_mems(container))
            .collect()
    }

    pub(super) fn effective_cpus(&self, cgroup: &Cgroup) -> Option<Cpus> {
        self.read_id_list(cgroup, "cpuset.effective_cpus", "cpuset.cpus.effective")
    }

    pub(super) fn effective_mems(&self, cgroup: &Cgroup) -> Option<BTreeSet<NumaId>> {
        let ids = self.read_id_list(cgroup, "cpuset.effective_mems", "cpuset.mems.effective")?;
        Some(ids.into_iter().map(NumaId).collect())
    }

    fn cpuset_children(&self, parent: &Cgroup) -> Vec<Cgroup> {
        match &self.cpuset {
            Some(hierarchy) => hierarchy.children(parent),
            None => Vec::new(),
        }
    }

    fn read_id_list(&self, cgroup: &Cgroup, v1_name: &str, v2_name: &str) -> Option<BTreeSet<u32>> {
        let hierarchy = self.cpuset.as_ref()?;
        let text = control_file::read(&hierarchy.file(cgroup, v1_name, v2_name)).ok()?;
        parse_id_list(&text)
    }
}

/// Parses the kernel's list format, such as `0-3,8`.
fn parse_id_list(text: &str) -> Option<BTreeSet<u32>> {
    let mut ids = BTreeSet::new();

    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        ids.extend(first..=last.min(MAX_ID));
    }
    Some(ids)
}
