//! Readings of memory, from cgroup files and procfs.

use std::{collections::BTreeMap, time::Duration};

use procfs::{Current, Meminfo};

use super::{Sensor, now, zones};
use crate::{
    cgroup::Cgroup,
    decide::{MemorySignal, Usage},
    units::{Bytes, PodUid},
};

impl Sensor {
    pub fn working_set(&self, cgroup: &Cgroup) -> Option<Bytes> {
        self.tree.mounts.memory(cgroup).ok().map(|memory| memory.working_set)
    }

    /// Adds each class's working set to `usage`.
    pub fn with_memory(&self, usage: Usage) -> Usage {
        let best_effort_memory = self.working_set(&self.tree.best_effort);
        let all = self.working_set(&self.tree.kubepods);
        let online_memory = all.zip(best_effort_memory).map(|(all, part)| all - part);
        Usage { online_memory, best_effort_memory, ..usage }
    }

    pub fn memory_signal(&mut self) -> Option<MemorySignal> {
        let (mounts, kubepods) = (&self.tree.mounts, &self.tree.kubepods);
        let direct = self.totals.map_or(0, |totals| totals.direct_stall_ns);
        let stalling = std::mem::replace(&mut self.direct_stall_seen, direct) != direct;
        Some(MemorySignal {
            now: now(),
            available: Bytes(Meminfo::current().ok()?.mem_available?),
            pods: mounts.memory(kubepods).ok()?.held,
            pods_limit: mounts.memory_limit(kubepods).ok()?,
            stalled: self.totals.map(|totals| {
                (Duration::from_nanos(direct), Duration::from_nanos(totals.limit_stall_ns))
            }),
            numa: if stalling { zones::numa_nodes() } else { Vec::new() },
            limited: None,
        })
    }

    /// What each pod with a memory limit holds, and that limit.
    pub fn limited_pods(&self) -> BTreeMap<PodUid, (Bytes, Bytes)> {
        let mounts = &self.tree.mounts;
        let limited = self.pods().filter_map(|pod| {
            let limit = mounts.memory_limit(&pod.place.cgroup).ok()??;
            Some((pod.place.uid.clone(), (mounts.memory(&pod.place.cgroup).ok()?.held, limit)))
        });
        limited.collect()
    }
}
