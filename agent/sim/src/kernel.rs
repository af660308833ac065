//! What really goes on in the node: its pods' use, its cgroups, and what can be read of them.

use std::{sync::Arc, time::Duration};

use plimsoll_common::{Band, Crossing, Reading, Watch};

use super::{hardware::Hardware, timeline::START};
use plimsoll_core::{
    decide::{
        CpuQuery, CpuReading, KernelEvents, MemoryByPod, MemorySample, NodeQuery, NodeReading,
        NumaNode, PodMemory, PodPinning, PodQuery, PodUsage, PodUsageQuery, ReclaimStalls,
        Runtimes,
    },
    model::{Amount, Bytes, Millicores, Moment, NumaId, Pod, PodUid, Qos, Resource, Resources},
};

/// A running pod, in millicores and bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Process {
    pub pod: Arc<Pod>,
    pub cpu: f64,
    /// When a burst ends, and the use after it.
    pub calms: Option<(Moment, f64)>,
    pub memory: f64,
    pub swapped: f64,
    /// A second, until it holds `stops_at`.
    pub growth: f64,
    pub stops_at: f64,
    pub grew_at: Moment,
    /// Since when it has been growing past its request.
    pub leaking_since: Option<Moment>,
    /// Its memory must come from the last NUMA node.
    pub confined: bool,
    pub ends_at: Option<Moment>,

    /// How often kubelet has tried to lower its limit, and when it will next.
    pub resize: (u32, Moment),
}

impl Process {
    pub(crate) fn is_best_effort(&self) -> bool {
        self.pod.qos == Qos::BestEffort
    }

    pub(crate) fn batch(&self) -> Resources {
        self.pod
            .batch
            .as_ref()
            .map(|batch| batch.requests)
            .unwrap_or_default()
    }

    pub(crate) fn memory_request(&self) -> f64 {
        self.pod.memory_request().as_f64()
    }
}

/// All pods added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub requests: Resources,
    pub batch: Resources,
    pub online_cpu: f64,
    pub best_effort_demand: f64,
    pub memory: f64,
    pub best_effort_memory: f64,
    pub swapped: f64,
    /// Absent if no pod is confined.
    pub confined: Option<f64>,
    /// The growth a second that no request will stop, and what growing pods lack of their requests.
    pub leak: f64,
    pub to_fill: f64,
    pub next_change: Option<Moment>,
}

pub(crate) struct Kernel {
    pub hardware: Hardware,
    pub processes: Vec<Process>,
    pub totals: Totals,
    /// The best-effort root.
    pub quota: Option<Millicores>,
    pub idle: bool,
    /// Best-effort work makes online pods wait.
    pub contended: bool,
    pub band: Band,
    pub crossing: Option<Crossing>,
    watch: Watch,
    now: Moment,
    /// In nanoseconds, as of the last tick.
    online: f64,
    best_effort: f64,
    busy: f64,
    stalled: ReclaimStalls,
}

impl Kernel {
    pub(crate) fn new(hardware: Hardware) -> Self {
        let (processes, totals, band, watch, stalled) = Default::default();
        let (quota, idle, contended, crossing, now) = (None, false, false, None, START);
        let (online, best_effort, busy) = (0.0, 0.0, 0.0);
        Self {
            hardware,
            processes,
            totals,
            quota,
            idle,
            contended,
            band,
            crossing,
            watch,
            now,
            online,
            best_effort,
            busy,
            stalled,
        }
    }

    pub(crate) fn find(&mut self, uid: &PodUid) -> Option<&mut Process> {
        self.processes.iter_mut().find(|it| it.pod.uid == *uid)
    }

    /// Call it after any change of a process.
    pub(crate) fn recount(&mut self) {
        let mut all = Totals::default();
        for it in &self.processes {
            (all.requests, all.batch) = (all.requests + it.pod.requests, all.batch + it.batch());
            (all.memory, all.swapped) = (all.memory + it.memory, all.swapped + it.swapped);
            if it.is_best_effort() {
                all.best_effort_demand += it.cpu;
                all.best_effort_memory += it.memory;
            } else {
                all.online_cpu += it.cpu;
            }
            if it.confined {
                *all.confined.get_or_insert(0.0) += it.memory;
            }
            // Nobody can know at once that it has stopped.
            if it.growth > 0.0 || self.now.since(it.grew_at) < Duration::from_secs(2) {
                all.to_fill += (it.memory_request() - it.memory).max(0.0);
                all.leak += if it.stops_at > it.memory_request() {
                    it.growth
                } else {
                    0.0
                };
            }
            let changes = it.ends_at.into_iter().chain(it.calms.map(|calm| calm.0));
            all.next_change = changes.chain(all.next_change).min();
        }
        all.online_cpu = all.online_cpu.min(self.hardware.cpu() - self.daemons_cpu());
        self.totals = all;
    }

    pub(crate) fn daemons_cpu(&self) -> f64 {
        self.hardware.reserved_cpu / 2.0
    }

    pub(crate) fn best_effort_cpu(&self) -> f64 {
        let free = self.hardware.cpu() - self.daemons_cpu() - self.totals.online_cpu;
        self.totals
            .best_effort_demand
            .min(free)
            .min(self.quota.map_or(free, Amount::as_f64))
    }

    pub(crate) fn set_quota(&mut self, quota: Option<Millicores>) {
        // A write refills the bucket, in the middle of a period on average.
        let hunger = self.totals.best_effort_demand - self.best_effort_cpu();
        self.best_effort += quota.map_or(0.0, |quota| 5e4 * quota.as_f64().min(hunger));
        self.quota = quota;
    }

    fn available(&self) -> f64 {
        let it = self.hardware;
        it.memory - it.huge_pages - it.reserved_memory / 2.0 - self.totals.memory
    }

    /// What is left before the kernel kills.
    fn hard_room(&self) -> f64 {
        let under_limit =
            self.hardware.pods_limit() - self.hardware.huge_pages - self.totals.memory;
        under_limit.min(self.available())
    }

    /// What is left before kubelet acts.
    pub(crate) fn room(&self) -> f64 {
        let it = self.hardware;
        let for_pods = it.allocatable(Resource::Memory) - self.totals.memory;
        let on_node = self.available() - it.eviction_threshold;
        if it.enforces_allocatable {
            for_pods.min(on_node)
        } else {
            on_node
        }
    }

    /// Memory fills one node after another, as a task that stays on its socket does.
    pub(crate) fn numa(&self) -> impl Iterator<Item = NumaNode> {
        let (it, confined) = (self.hardware, self.totals.confined.unwrap_or(0.0));
        let total = (it.memory - it.huge_pages) / f64::from(it.numa_nodes);
        let mut left = it.memory - it.huge_pages - self.available() - confined;
        (0..it.numa_nodes).map(move |id| {
            let used = if id + 1 < it.numa_nodes {
                left.min(0.9965 * total)
            } else {
                left + confined
            };
            left -= used;
            let [total, free, min, low] =
                [total, total - used, 0.003 * total, 0.004 * total].map(Bytes::from_f64);
            NumaNode {
                id: NumaId(id),
                total,
                free,
                min,
                low,
                cache: Bytes(0),
            }
        })
    }

    /// The last NUMA node is full, and there is none to spill over to.
    pub(crate) fn numa_is_pressed(&self) -> bool {
        self.numa().last().is_some_and(|node| node.free < node.low)
    }

    /// Runs until then, or until a crossing wakes the agent. Returns the time reached.
    pub(crate) fn run(&mut self, until: Moment) -> Moment {
        let (from, tick) = (self.now, self.hardware.tick.as_nanos() as u64);
        let (online, best_effort, band) =
            (self.totals.online_cpu, self.best_effort_cpu(), self.band);
        let inside = band == Band::default()
            || (band.low_millicores as f64..=band.high_millicores as f64).contains(&online);
        while self.now < until && self.crossing.is_none() {
            let before = self.now.as_nanos() / tick;
            self.now = if inside {
                until
            } else {
                until.min(Moment::from_nanos((before + 1) * tick))
            };
            let at_ns = self.now.as_nanos() / tick * tick;
            let span = (at_ns - before * tick) as f64 / 1000.0;
            self.online += span * online;
            self.best_effort += span * best_effort;
            self.busy += span * (online + best_effort + self.daemons_cpu());
            self.crossing = self.watch.observe(
                &band,
                Reading {
                    at_ns,
                    runtime_ns: self.online as u64,
                },
            );
        }
        if self.totals.leak + self.totals.to_fill > 0.0 {
            self.grow(self.now.since(from));
        }
        self.now
    }

    fn grow(&mut self, span: Duration) {
        for it in self.processes.iter_mut().filter(|it| it.growth > 0.0) {
            it.memory = (it.memory + it.growth * span.as_secs_f64()).min(it.stops_at);
            it.grew_at = self.now;
            it.growth = if it.memory < it.stops_at {
                it.growth
            } else {
                0.0
            };
            let leaks = it.growth > 0.0 && it.memory > it.memory_request();
            it.leaking_since = it.leaking_since.or(Some(self.now)).filter(|_| leaks);
        }
        self.recount();
        if self.hard_room() < 0.001 * self.hardware.memory {
            let is_node = self.hard_room() == self.available();
            *(if is_node {
                &mut self.stalled.node
            } else {
                &mut self.stalled.kubepods
            }) += span / 2;
        }
    }

    /// Swaps out what does not fit, or else kills the largest pod's process, and returns that.
    pub(crate) fn reclaim(&mut self) -> Option<Process> {
        let (lack, swap_left) = (-self.hard_room(), self.hardware.swap - self.totals.swapped);
        let processes = (lack > 1.0).then_some(&mut self.processes)?;
        let largest = processes
            .iter_mut()
            .max_by(|a, b| a.memory.total_cmp(&b.memory))?;
        let killed = (swap_left < lack || largest.memory < lack).then(|| largest.clone());
        (largest.memory, largest.swapped, largest.growth) = match killed {
            Some(_) => (0.0, 0.0, 0.0),
            None => (
                largest.memory - lack,
                largest.swapped + lack,
                largest.growth,
            ),
        };
        largest.leaking_since.take_if(|_| killed.is_some());
        self.recount();
        killed
    }

    /// Reads the programs' totals, which stand still while the cgroups are gone.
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
            online: Duration::from_nanos(self.online as u64),
            best_effort: Duration::from_nanos(self.best_effort as u64),
        };

        let mut online_delay = None;
        if self.hardware.ebpf && matches!(query, CpuQuery::Tick { .. }) {
            let best_effort_share = self.best_effort_cpu() / self.hardware.cpu();
            let delay_ns = if self.contended {
                2e7 * best_effort_share
            } else {
                1e5
            };
            online_delay = Some(Duration::from_nanos(delay_ns as u64));
        }

        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                crossing: self.crossing.take(),
                ..KernelEvents::default()
            },
            host: None,
            online_delay,
        }
    }

    pub(crate) fn read_memory(&self) -> MemorySample {
        MemorySample {
            now: self.now,
            available: Bytes::from_f64(self.available()),
            pods: Bytes::from_f64(self.totals.memory),
            pods_limit: Some(Bytes::from_f64(self.hardware.pods_limit())),
            stalled: self.hardware.ebpf.then_some(self.stalled),
            ..MemorySample::default()
        }
    }

    pub(crate) fn read_memory_by_pod(&self) -> MemoryByPod {
        let mut by_pod = MemoryByPod::new();
        for process in &self.processes {
            let memory = PodMemory {
                held: Bytes::from_f64(process.memory),
                ..PodMemory::default()
            };
            by_pod.insert(process.pod.uid.clone(), memory);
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
            reading.busy = Some(Duration::from_nanos(self.busy as u64));
        }
        if query.swap {
            reading.swapped = Bytes::from_f64(totals.swapped);
        }
        if query.numa {
            reading.numa = self.numa().collect();
        }
        if totals.confined.is_some() {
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
        let mut remaining = self.processes.iter();
        for PodQuery { pod, with_memory } in query.pods {
            let mut ahead = remaining.clone();
            let Some(process) = ahead.find(|process| process.pod.uid == pod.uid) else {
                readings.push(PodUsage::unread(pod));
                continue;
            };
            remaining = ahead;

            let mut usage = self.use_of(process, pod, query.by_numa_node);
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

    pub(crate) fn cpu_of(&self, it: &Process) -> f64 {
        let share = self.best_effort_cpu() / self.totals.best_effort_demand.max(1.0);
        it.cpu * if it.is_best_effort() { share } else { 1.0 }
    }

    fn use_of(&self, it: &Process, pod: Arc<Pod>, by_numa: bool) -> PodUsage {
        let nodes = self.hardware.numa_nodes;
        let places = (if it.confined { nodes - 1 } else { 0 })..nodes;
        let each = Bytes::from_f64(it.memory / places.len() as f64);
        PodUsage {
            pod,
            cpu: Some(Millicores::from_f64(self.cpu_of(it))),
            memory: Some(Bytes::from_f64(it.memory)),
            held: None,
            numa: places
                .filter(|_| by_numa)
                .map(|id| (NumaId(id), each))
                .collect(),
        }
    }
}
