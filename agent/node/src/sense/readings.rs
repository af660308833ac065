//! Gives the Governor its readings of a real node, by implementing [`Sensors`].

use std::sync::Arc;

use plimsoll_core::{
    decide::{
        CpuQuery, CpuReading, MemoryByPod, MemorySample, NodeQuery, NodeReading, PageCacheSample,
        PodCpuTimes, PodList, PodListing, PodPinning, PodQuery, PodUsage, PodUsageQuery, Sensors,
    },
    model::{Pod, Qos},
};

use super::{Sensor, host, numa_nodes, pods::RuntimeSource};
use crate::cgroup::PodCgroup;

impl Sensors for Sensor {
    fn cpu(&mut self, query: CpuQuery) -> CpuReading {
        let CpuQuery::Tick { long_wait } = query else {
            return CpuReading {
                events: self.kernel_events(),
                ..CpuReading::default()
            };
        };

        self.crosscheck_runtime();
        let events = self.kernel_events();
        let host = host::read();

        // The delay comes from the pods' records, so those are taken in first.
        self.refresh();
        CpuReading {
            events,
            host: Some(host),
            online_waits: self.online_waits(long_wait),
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        self.memory_sample()
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        Some(self.read_memory_by_pod())
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        self.page_cache_sample()
    }

    fn node(&mut self, query: NodeQuery) -> NodeReading {
        if query.ends_cycle {
            self.measure_pods();
        }
        if query.list_pods == PodListing::ListWithRequests {
            self.pods.read_implied_requests(&self.tree.mounts);
        }

        let mut reading = NodeReading::default();
        if query.numa {
            reading.numa = numa_nodes();
        }
        reading.cpuset_mems = self.cpuset_mems(&reading.numa);

        let mounts = &self.tree.mounts;
        if query.ends_cycle {
            reading.memory = self.working_sets();
            reading.memory_is_protected = mounts.protects_memory(&self.tree.kubepods);
        }
        if query.cpu {
            reading.busy = host::node_busy_time();
            reading.load_average = host::load_average();
        }
        if query.swap {
            reading.swapped = mounts.swapped(&self.tree.kubepods);
        }

        let to_check = query.check_pinning.into_iter();
        reading.pinning = to_check.filter_map(|pod| self.pinning_of(pod)).collect();
        if query.list_pods != PodListing::Skip {
            reading.pods = self.pods().map(|totals| totals.stand_in.clone()).collect();
        }
        reading
    }

    fn pod_usage(&mut self, query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        let usage = query
            .pods
            .into_iter()
            .map(|pod_query| self.usage_of(pod_query, query.by_numa_node));
        Some(usage.collect())
    }

    fn pod_cpu_times(&mut self, pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        let source = if self.probes.is_some() {
            RuntimeSource::Ebpf
        } else {
            RuntimeSource::Files
        };

        let mut readings = Vec::new();
        for pod in pods {
            if let Some(times) = self
                .pods
                .cpu_times(&self.tree.mounts, &pod.cgroup_uid, source)
            {
                readings.push((pod.clone(), times));
            }
        }
        readings
    }
}

impl Sensor {
    /// Returns the pods that have a best-effort cgroup by now, each with that cgroup.
    pub fn best_effort_pods(&mut self, pods: &PodList) -> Vec<(PodCgroup, Arc<Pod>)> {
        self.refresh();

        let candidates: Vec<&Arc<Pod>> = if *pods == PodList::FromCgroups {
            self.pods().map(|totals| &totals.stand_in).collect()
        } else {
            pods.watched().iter().collect()
        };

        let mut best_effort = Vec::new();
        for pod in candidates {
            if let Some(totals) = self.pod(&pod.cgroup_uid)
                && totals.place.qos == Qos::BestEffort
            {
                best_effort.push((totals.place.clone(), pod.clone()));
            }
        }
        best_effort
    }

    fn pinning_of(&self, pod: Arc<Pod>) -> Option<PodPinning> {
        let cgroup = &self.pod(&pod.cgroup_uid)?.place.cgroup;
        let is_pinned = self.tree.mounts.is_pinned(cgroup)?;
        Some(PodPinning { pod, is_pinned })
    }

    /// Reads one pod's use. A pod that has no cgroup yet gets no readings.
    fn usage_of(&self, query: PodQuery, by_numa_node: bool) -> PodUsage {
        let mut usage = PodUsage::unread(query.pod);
        let Some(totals) = self.pod(&usage.pod.cgroup_uid) else {
            return usage;
        };
        let cgroup = &totals.place.cgroup;

        usage.cpu = totals.rate;
        if query.with_memory {
            usage.memory = self.working_set(cgroup);
        }
        if by_numa_node {
            let by_node = self.tree.mounts.memory_by_numa_node(cgroup);
            usage.numa = by_node.unwrap_or_default();
        }
        usage
    }
}
