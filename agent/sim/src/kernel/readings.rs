//! What the agent's sensors read from the simulated kernel.

use std::{sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{
        CpuQuery, CpuReading, KernelEvents, MemoryByPod, MemorySample, NodeQuery, NodeReading,
        OnlineWaits, PodMemory, PodPinning, PodQuery, PodUsage, PodUsageQuery, PodWaits, Runtimes,
    },
    model::{Amount, Bytes, Millicores, NumaId, Pod, PodUid, Resource},
};

use super::{RunningPod, SimKernel};

/// How often an online pod waits for a CPU in each of the agent's ticks.
const WAITS_PER_TICK: u64 = 1000;
/// How many of those waits would be long under contention if best-effort pods used every CPU.
const MOST_LONG_WAITS: f64 = 100.0;

impl SimKernel {
    /// Reads the eBPF programs' totals, which stand still while the cgroups are gone.
    pub(crate) fn read_frozen_cpu(&self) -> CpuReading {
        let runtimes = Runtimes {
            at: self.now,
            online: Duration::ZERO,
            best_effort: Duration::ZERO,
        };
        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                ..KernelEvents::default()
            },
            ..CpuReading::default()
        }
    }

    pub(crate) fn read_cpu(&mut self, query: CpuQuery) -> CpuReading {
        let runtimes = Runtimes {
            at: self.now,
            online: Duration::from_nanos(self.cpu_time.online as u64),
            best_effort: Duration::from_nanos(self.cpu_time.best_effort as u64),
        };
        let measures_delay = self.hardware.ebpf && matches!(query, CpuQuery::Tick { .. });

        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                crossing: self.cpu_band_crossing.take(),
                ..KernelEvents::default()
            },
            host: None,
            online_waits: measures_delay.then(|| self.online_waits()),
        }
    }

    /// Under contention, the more best-effort pods run, the more of one online pod's waits are long.
    fn online_waits(&self) -> OnlineWaits {
        let mut online = OnlineWaits::default();
        if !self.is_contended {
            return online;
        }

        let best_effort_share = self.best_effort_cpu() / self.hardware.capacity(Resource::Cpu);
        let waits = PodWaits {
            count: WAITS_PER_TICK,
            long: (MOST_LONG_WAITS * best_effort_share) as u64,
            ..PodWaits::default()
        };
        if waits.are_often_long() {
            online.often_long.insert(PodUid("delayed".into()), waits);
        }
        online
    }

    pub(crate) fn read_memory(&self) -> MemorySample {
        MemorySample {
            now: self.now,
            available: Bytes::from_f64(self.available_memory()),
            pods: Bytes::from_f64(self.totals.memory),
            pods_limit: Some(Bytes::from_f64(self.hardware.kubepods_memory_limit())),
            stalled: self.hardware.ebpf.then_some(self.reclaim_stalls),
            ..MemorySample::default()
        }
    }

    pub(crate) fn read_memory_by_pod(&self) -> MemoryByPod {
        let mut by_pod = MemoryByPod::new();
        for running in &self.pods {
            let memory = PodMemory {
                held: Bytes::from_f64(running.memory),
                ..PodMemory::default()
            };
            by_pod.insert(running.pod.uid.clone(), memory);
        }
        by_pod
    }

    pub(crate) fn read_node(&self, query: NodeQuery) -> NodeReading {
        let totals = self.totals;
        let mut reading = NodeReading::default();

        if query.ends_cycle {
            let online_memory = totals.memory - totals.best_effort_memory;
            reading.memory.online_memory = Some(Bytes::from_f64(online_memory));
            reading.memory.best_effort_memory = Some(Bytes::from_f64(totals.best_effort_memory));
        }
        if query.cpu {
            reading.busy = Some(Duration::from_nanos(self.cpu_time.whole_node as u64));
        }
        if query.swap {
            reading.swapped = Bytes::from_f64(totals.swapped);
        }
        if query.numa {
            reading.numa = self.numa_nodes().collect();
        }
        if totals.confined_memory.is_some() {
            let last_node = NumaId(self.hardware.numa_nodes - 1);
            reading.cpuset_mems.insert([last_node].into());
        }
        for pod in query.check_pinning {
            let is_pinned = self.hardware.exclusive_cores;
            reading.pinning.push(PodPinning { pod, is_pinned });
        }
        reading
    }

    /// Reads the pods' use. If their own `records_are_lost`, each seems to use no CPU.
    pub(crate) fn read_pod_usage(
        &self,
        query: PodUsageQuery,
        records_are_lost: bool,
    ) -> Vec<PodUsage> {
        let mut readings = Vec::with_capacity(query.pods.len());

        // Both lists are in the order of arrival, so each search begins where the last one ended.
        let mut remaining = self.pods.iter();
        for PodQuery { pod, with_memory } in query.pods {
            let mut ahead = remaining.clone();
            let Some(running) = ahead.find(|running| running.pod.uid == pod.uid) else {
                readings.push(PodUsage::unread(pod));
                continue;
            };
            remaining = ahead;

            let mut usage = self.usage_of(running, pod, query.by_numa_node);
            if records_are_lost {
                usage.cpu = Some(Millicores(0));
            }
            if !with_memory {
                usage.memory = None;
            }
            readings.push(usage);
        }
        readings
    }

    fn usage_of(&self, running: &RunningPod, pod: Arc<Pod>, by_numa_node: bool) -> PodUsage {
        let mut usage = PodUsage {
            cpu: Some(Millicores::from_f64(self.cpu_use_of(running))),
            memory: Some(Bytes::from_f64(running.memory)),
            ..PodUsage::unread(pod)
        };

        // A pod's memory is spread evenly over the NUMA nodes that it may use.
        if by_numa_node {
            let count = self.hardware.numa_nodes;
            let first = if running.is_numa_confined {
                count - 1
            } else {
                0
            };
            let per_node = Bytes::from_f64(running.memory / f64::from(count - first));
            usage.numa = (first..count).map(|id| (NumaId(id), per_node)).collect();
        }
        usage
    }
}
