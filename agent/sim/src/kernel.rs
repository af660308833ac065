//! What really goes on in the node: its pods' use, its cgroups, and what can be read of them.

use std::{sync::Arc, time::Duration};

use plimsoll_common::{Band, Crossing, Reading, Watch};

use super::{hardware::Hardware, timeline::START};
use plimsoll_core::{
    decide::{
        Confinements, Input, MemorySample, NodeReading, NumaNode, PodMemory, PodUsage, Usage, Want,
        input::{News, Runtimes},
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
    stalled: (Duration, Duration),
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
                &mut self.stalled.0
            } else {
                &mut self.stalled.1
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

    /// The programs' totals stand still while the cgroups are gone.
    pub(crate) fn frozen(&self) -> Input {
        let runtimes = Runtimes {
            at: self.now,
            online: Duration::ZERO,
            best_effort: Duration::ZERO,
        };
        Input::Cpu(
            News {
                runtimes: Some(runtimes),
                ..News::default()
            },
            None,
        )
    }

    /// With `stale`, the pods' own records have been lost.
    pub(crate) fn read(&mut self, want: Want, stale: bool) -> Option<Input> {
        let (totals, ebpf) = (self.totals, self.hardware.ebpf);
        let nanos = |nanos: f64| Duration::from_nanos(nanos as u64);
        Some(match want {
            Want::Cache | Want::Times(_) => return None,
            Want::Cpu { tick } => {
                let (online, best_effort) = (nanos(self.online), nanos(self.best_effort));
                let runtimes = Some(Runtimes {
                    at: self.now,
                    online,
                    best_effort,
                });
                let share = self.best_effort_cpu() / self.hardware.cpu();
                let delay = nanos(if self.contended { 2e7 * share } else { 1e5 });
                let news = News {
                    runtimes,
                    crossing: self.crossing.take(),
                    ..News::default()
                };
                Input::Cpu(news, tick.filter(|_| ebpf).map(|_| delay))
            }
            Want::Memory => {
                let signal = MemorySample {
                    now: self.now,
                    available: Bytes::from_f64(self.available()),
                    pods: Bytes::from_f64(totals.memory),
                    pods_limit: Some(Bytes::from_f64(self.hardware.pods_limit())),
                    stalled: ebpf.then_some(self.stalled),
                    ..MemorySample::default()
                };
                Input::Memory(signal, Confinements::new())
            }
            Want::Held => {
                let held = |it: &Process| PodMemory {
                    held: Bytes::from_f64(it.memory),
                    ..PodMemory::default()
                };
                Input::Held(
                    self.processes
                        .iter()
                        .map(|it| (it.pod.uid.clone(), held(it)))
                        .collect(),
                )
            }
            Want::Node(want) => {
                let classes = [
                    totals.memory - totals.best_effort_memory,
                    totals.best_effort_memory,
                ];
                let [online_memory, best_effort_memory] =
                    classes.map(|it| want.ends_cycle.then(|| Bytes::from_f64(it)));
                let last = NumaId(self.hardware.numa_nodes - 1);
                Input::Node(NodeReading {
                    memory: Usage {
                        online_memory,
                        best_effort_memory,
                        ..Usage::default()
                    },
                    busy: want.cpu.then(|| nanos(self.busy)),
                    swapped: Bytes::from_f64(if want.swap { totals.swapped } else { 0.0 }),
                    numa: self.numa().filter(|_| want.numa).collect(),
                    confinements: totals.confined.iter().map(|_| [last].into()).collect(),
                    pinned: want
                        .pinned
                        .into_iter()
                        .map(|pod| (pod, self.hardware.exclusive_cores))
                        .collect(),
                    ..NodeReading::default()
                })
            }
            Want::Pods { pods, by_numa } => {
                // Both lists are in the order of arrival.
                let mut rest = self.processes.iter();
                let read = pods.into_iter().map(|(pod, with_memory)| {
                    let mut ahead = rest.clone();
                    let Some(it) = ahead.find(|it| it.pod.uid == pod.uid) else {
                        return PodUsage::unread(pod);
                    };
                    rest = ahead;
                    let mut used = self.use_of(it, pod, by_numa);
                    (used.cpu, used.memory) = (
                        used.cpu.map(|it| if stale { Millicores(0) } else { it }),
                        used.memory.filter(|_| with_memory),
                    );
                    used
                });
                Input::Pods(read.collect())
            }
        })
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
