//! The CPUs and NUMA nodes to which a pod's containers are confined.

use std::collections::BTreeSet;

use super::{Cgroup, Mounts, read};
use plimsoll_core::model::NumaId;

/// More than any kernel is built for.
const MAX_ID: u32 = 1 << 14;

pub type Cpus = BTreeSet<u32>;

impl Mounts {
    /// Whether one of the pod's containers is confined to fewer CPUs than the pod as a whole.
    /// Absent until it has containers.
    pub fn is_pinned(&self, pod: &Cgroup) -> Option<bool> {
        let (all, own) = (self.list(pod, "cpus")?, self.container_cpus(pod));
        (!own.is_empty()).then(|| own.iter().any(|own| *own != all))
    }

    pub fn container_cpus(&self, pod: &Cgroup) -> Vec<Cpus> {
        self.container_lists(pod, "cpus")
    }

    pub fn container_numa_nodes(&self, pod: &Cgroup) -> Vec<BTreeSet<NumaId>> {
        let lists = self.container_lists(pod, "mems");
        lists
            .into_iter()
            .map(|ids| ids.into_iter().map(NumaId).collect())
            .collect()
    }

    fn container_lists(&self, pod: &Cgroup, what: &str) -> Vec<BTreeSet<u32>> {
        let containers = self
            .cpuset
            .iter()
            .flat_map(|hierarchy| hierarchy.children(pod));
        containers
            .filter_map(|(container, _)| self.list(&container, what))
            .collect()
    }

    /// Reads a list such as `0-3,8`.
    pub(super) fn list(&self, cgroup: &Cgroup, what: &str) -> Option<BTreeSet<u32>> {
        let (v1, v2) = (
            format!("cpuset.effective_{what}"),
            format!("cpuset.{what}.effective"),
        );
        let mut ids = BTreeSet::new();
        for range in read(&self.cpuset.as_ref()?.file(cgroup, &v1, &v2))
            .ok()?
            .trim()
            .split(',')
        {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            ids.extend(first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(MAX_ID));
        }
        Some(ids)
    }
}
