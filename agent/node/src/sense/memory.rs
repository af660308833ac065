//! The sensor's readings of memory, from cgroup files and procfs.

use std::time::Duration;

use plimsoll_core::{
    decide::{
        CYCLE, CpusetMems, MemoryByPod, MemorySample, NumaNode, PageCacheSample, PodMemory,
        ReclaimStalls, Usage,
    },
    model::{Bytes, Moment},
};
use plimsoll_runtime::clock::now;
use procfs::{Current, Meminfo};

use super::{Sensor, zones};
use crate::cgroup::Cgroup;

/// What the sensor keeps from one reading of memory to the next.
#[derive(Default)]
pub(super) struct MemoryReadings {
    /// The node's total time in direct reclaim, at the last sample.
    last_direct_stall_ns: u64,
    /// The time of the last sample, and the pods' unreclaimable memory then.
    last_unreclaimable: Option<(Moment, Bytes)>,
    cpuset_mems: CpusetMems,
    cpuset_mems_read_at: Moment,
}

impl Sensor {
    /// The pods' memory that the kernel cannot drop, if that was read during the last cycle.
    pub fn held_memory(&self) -> Option<Bytes> {
        let (read_at, unreclaimable) = self.memory.last_unreclaimable?;
        (now().since(read_at) < CYCLE).then_some(unreclaimable)
    }

    pub(super) fn working_set(&self, cgroup: &Cgroup) -> Option<Bytes> {
        let usage = self.tree.mounts.memory_usage(cgroup).ok()?;
        Some(usage.working_set)
    }

    /// Reads the working sets of the online and of the best-effort pods.
    pub(super) fn working_sets(&self) -> Usage {
        let mut usage = Usage {
            best_effort_memory: self.working_set(&self.tree.best_effort),
            ..Usage::default()
        };

        if let Some(all_pods) = self.working_set(&self.tree.kubepods)
            && let Some(best_effort) = usage.best_effort_memory
        {
            usage.online_memory = Some(all_pods - best_effort);
        }
        usage
    }

    /// Takes one sample of the whole node's memory.
    pub(super) fn memory_sample(&mut self) -> Option<MemorySample> {
        let totals = self.node_totals();
        let direct_stall_ns = totals.map_or(0, |totals| totals.direct_stall_ns);
        let has_stalled = direct_stall_ns != self.memory.last_direct_stall_ns;
        self.memory.last_direct_stall_ns = direct_stall_ns;

        let mounts = &self.tree.mounts;
        let kubepods = &self.tree.kubepods;
        let unreclaimable = mounts.memory_usage(kubepods).ok()?.unreclaimable;
        self.memory.last_unreclaimable = Some((now(), unreclaimable));

        let mut sample = MemorySample {
            now: now(),
            available: Bytes(Meminfo::current().ok()?.mem_available?),
            pods: unreclaimable,
            pods_limit: mounts.memory_limit(kubepods).ok()?,
            stalled: totals.map(|totals| ReclaimStalls {
                node: Duration::from_nanos(totals.direct_stall_ns),
                kubepods: Duration::from_nanos(totals.kubepods_stall_ns),
            }),
            ..MemorySample::default()
        };

        // Only a stall makes the NUMA nodes matter here.
        if has_stalled {
            sample.numa = zones::numa_nodes();
        }
        sample.cpuset_mems = self.cpuset_mems(&sample.numa);
        Some(sample)
    }

    pub(super) fn page_cache_sample(&self) -> Option<PageCacheSample> {
        let mounts = &self.tree.mounts;
        let kubepods = &self.tree.kubepods;
        let best_effort = &self.tree.best_effort;

        let limit = mounts.memory_limit(kubepods).ok()?;
        let free_on_node = Bytes(Meminfo::current().ok()?.mem_free);
        let charged = mounts.charged_memory(kubepods).ok()?;
        let free_under_limit = limit.unwrap_or(Bytes(u64::MAX)) - charged;

        Some(PageCacheSample {
            free: free_on_node.min(free_under_limit),
            best_effort: mounts.droppable_cache(best_effort).ok()?,
            reclaimable: mounts.reclaim_file(best_effort).is_some(),
        })
    }

    /// Reads each pod's unreclaimable memory and limit. A cgroup does not show the pod's request, so
    /// that is left at zero.
    pub(super) fn read_memory_by_pod(&self) -> MemoryByPod {
        let mounts = &self.tree.mounts;

        let mut by_pod = MemoryByPod::new();
        for pod in self.pods() {
            let cgroup = &pod.place.cgroup;
            if let Ok(usage) = mounts.memory_usage(cgroup)
                && let Ok(limit) = mounts.memory_limit(cgroup)
            {
                let memory = PodMemory {
                    held: usage.unreclaimable,
                    limit,
                    request: Bytes(0),
                };
                by_pod.insert(pod.place.uid.clone(), memory);
            }
        }
        by_pod
    }

    /// Returns each set of NUMA nodes to which some container is confined.
    ///
    /// That takes a file for each container, and matters only while some of `nodes` are short of
    /// memory and others are not. Even then it is read at most twice a cycle.
    pub(super) fn cpuset_mems(&mut self, nodes: &[NumaNode]) -> CpusetMems {
        let short_nodes = nodes.iter().filter(|node| node.is_short()).count();
        if short_nodes == 0 || short_nodes == nodes.len() {
            return CpusetMems::new();
        }

        if now().since(self.memory.cpuset_mems_read_at) >= CYCLE / 2 {
            let mounts = &self.tree.mounts;
            let sets = self
                .pods()
                .flat_map(|pod| mounts.container_numa_nodes(&pod.place.cgroup))
                .collect();
            self.memory.cpuset_mems = sets;
            self.memory.cpuset_mems_read_at = now();
        }
        self.memory.cpuset_mems.clone()
    }
}
