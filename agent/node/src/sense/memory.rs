//! Readings of memory, from cgroup files and procfs.

use std::time::Duration;

use procfs::{Current, Meminfo};

use super::{Sensor, now, zones};
use crate::cgroup::{Cgroup, Tree};
use plimsoll_core::{
    decide::{
        CYCLE, CpusetMems, MemoryByPod, MemorySample, NumaNode, PageCacheSample, PodMemory,
        ReclaimStalls, Usage,
    },
    model::Bytes,
};

impl Sensor {
    pub fn working_set(&self, cgroup: &Cgroup) -> Option<Bytes> {
        self.tree
            .mounts
            .memory(cgroup)
            .ok()
            .map(|memory| memory.working_set)
    }

    /// Adds each class's working set to `usage`.
    pub fn with_memory(&self, usage: Usage) -> Usage {
        let best_effort_memory = self.working_set(&self.tree.best_effort);
        let all = self.working_set(&self.tree.kubepods);
        let online_memory = all.zip(best_effort_memory).map(|(all, part)| all - part);
        Usage {
            online_memory,
            best_effort_memory,
            ..usage
        }
    }

    /// What pods hold that the kernel cannot drop, if that was read during the last cycle.
    pub fn held_memory(&self) -> Option<Bytes> {
        let (at, held) = self.held_memory?;
        (now().since(at) < CYCLE).then_some(held)
    }

    pub fn memory_sample(&mut self) -> Option<MemorySample> {
        let (mounts, kubepods) = (&self.tree.mounts, &self.tree.kubepods);
        let direct = self.totals.map_or(0, |totals| totals.direct_stall_ns);
        let stalling = std::mem::replace(&mut self.direct_stall_seen, direct) != direct;
        let held = mounts.memory(kubepods).ok()?.held;
        self.held_memory = Some((now(), held));
        Some(MemorySample {
            now: now(),
            available: Bytes(Meminfo::current().ok()?.mem_available?),
            pods: held,
            pods_limit: mounts.memory_limit(kubepods).ok()?,
            stalled: self.totals.map(|totals| ReclaimStalls {
                node: Duration::from_nanos(direct),
                kubepods: Duration::from_nanos(totals.kubepods_stall_ns),
            }),
            numa: if stalling {
                zones::numa_nodes()
            } else {
                Vec::new()
            },
            ..MemorySample::default()
        })
    }

    pub(super) fn cache(&self) -> Option<PageCacheSample> {
        let Tree {
            mounts,
            kubepods,
            best_effort,
            ..
        } = &self.tree;
        let limit = mounts
            .memory_limit(kubepods)
            .ok()?
            .unwrap_or(Bytes(u64::MAX));
        Some(PageCacheSample {
            free: Bytes(Meminfo::current().ok()?.mem_free)
                .min(limit - mounts.charged(kubepods).ok()?),
            best_effort: mounts.droppable_cache(best_effort).ok()?,
            reclaimable: mounts.reclaim_file(best_effort).is_some(),
        })
    }

    /// With no requests, which a cgroup does not show.
    pub fn pods_memory(&self) -> MemoryByPod {
        let mounts = &self.tree.mounts;
        let read = self.pods().filter_map(|pod| {
            let held = mounts.memory(&pod.place.cgroup).ok()?.held;
            let limit = mounts.memory_limit(&pod.place.cgroup).ok()?;
            Some((
                pod.place.uid.clone(),
                PodMemory {
                    held,
                    limit,
                    request: Bytes(0),
                },
            ))
        });
        read.collect()
    }

    /// Read only if some of these nodes are short and others are not, and twice a cycle at most.
    pub fn cpuset_mems(&mut self, nodes: &[NumaNode]) -> CpusetMems {
        if nodes.iter().all(NumaNode::is_short) || !nodes.iter().any(NumaNode::is_short) {
            return CpusetMems::new();
        }
        if now().since(self.cpuset_mems.0) >= CYCLE / 2 {
            let mounts = &self.tree.mounts;
            let sets = self
                .pods()
                .flat_map(|pod| mounts.container_numa_nodes(&pod.place.cgroup));
            self.cpuset_mems = (now(), sets.collect());
        }
        self.cpuset_mems.1.clone()
    }
}
