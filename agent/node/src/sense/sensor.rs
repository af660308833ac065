//! The sensor's state, and its readings of CPU.
//!
//! There are two paths. [`Sensor::kernel_events`] is quick, and runs on every wake-up: it reads the
//! alerts and the totals of the two classes of pod. [`Sensor::refresh`] is slower, and takes in each
//! pod's own totals.

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_common::{AlertKind, Band, KubepodsIds, NodeTotals};
use plimsoll_core::{
    decide::{KernelEvents, OnlineWaits, Runtimes},
    model::{Moment, PodUid},
    policy::DEFAULT_DELAY_TARGET,
    report::EbpfObstacle,
};
use plimsoll_runtime::clock::now;
use tracing::warn;

use super::{
    crosscheck::Crosscheck,
    host,
    memory::MemoryReadings,
    pods::{PodTable, PodTotals, RuntimeSource},
    probes::{PerHierarchy, Probes},
    run_queue_delay,
    unsliced::UnslicedThreads,
};
use crate::cgroup::KubepodsTree;

/// How often the tree is read and the eBPF maps are swept, even though no change was reported.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Where CPU runtime is read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SensorSource {
    /// eBPF, or cgroup files where it cannot load or is not safe
    #[default]
    Auto,
    /// eBPF, or fail
    Ebpf,
    /// Cgroup files
    Files,
}

/// Reads one kubepods tree. The eBPF programs stay attached for as long as it lives.
pub struct Sensor {
    pub(super) tree: KubepodsTree,
    /// The IDs of the tree's top cgroups, which the eBPF programs were loaded with.
    roots: PerHierarchy<KubepodsIds>,
    pub(super) probes: Option<Probes>,
    /// Why cgroup files are read although eBPF was wanted.
    pub degraded: Option<String>,
    /// Why the eBPF programs do not load, if the cause is a known one.
    pub ebpf_obstacle: Option<EbpfObstacle>,
    /// The band that the kernel has now. It sends an alert when online CPU use leaves it.
    band: Band,
    /// The length above which the kernel now counts a wait for a CPU as long.
    long_wait: Duration,
    node_totals: Option<NodeTotals>,
    crosscheck: Crosscheck,
    pub(super) memory: MemoryReadings,
    pub(super) pods: PodTable,
    /// The kernel's count of changes to the tree, as of when the tree was last read.
    scanned_changes: Option<u64>,
    swept_at: Moment,
    /// How many entries the eBPF map of CPU totals had after the last sweep.
    pub map_entries: usize,
}

impl Sensor {
    pub fn open(tree: KubepodsTree, source: SensorSource) -> Result<Self> {
        let roots = roots_of(&tree);

        let mut probes = None;
        let mut degraded = None;
        let mut ebpf_obstacle = None;
        match source {
            SensorSource::Files => {}
            SensorSource::Ebpf => probes = Some(Probes::load(roots)?),
            SensorSource::Auto => match load_if_safe(roots) {
                Ok(loaded) => probes = Some(loaded),
                Err(error) => {
                    degraded = Some(format!("{error:#}"));
                    ebpf_obstacle = error.downcast_ref().copied();
                }
            },
        }

        let mut sensor = Self {
            tree,
            roots,
            probes,
            degraded,
            ebpf_obstacle,
            band: Band::default(),
            long_wait: DEFAULT_DELAY_TARGET,
            node_totals: None,
            crosscheck: Crosscheck::default(),
            memory: MemoryReadings::default(),
            pods: PodTable::default(),
            scanned_changes: None,
            swept_at: now(),
            map_entries: 0,
        };
        sensor.refresh();
        Ok(sensor)
    }

    pub fn tree(&self) -> &KubepodsTree {
        &self.tree
    }

    /// Whether the tree is still the one that was opened. One that kubelet has removed or made again
    /// needs a new sensor.
    pub fn is_current(&self) -> bool {
        self.roots == roots_of(&self.tree)
    }

    pub fn probes(&self) -> Option<&Probes> {
        self.probes.as_ref()
    }

    /// The descriptor that becomes readable when the kernel has an alert.
    pub fn alert_fd(&self) -> Option<BorrowedFd<'_>> {
        self.probes.as_ref().map(Probes::alert_fd)
    }

    /// The eBPF programs' totals, as of the last call of [`Self::kernel_events`].
    pub fn node_totals(&self) -> Option<NodeTotals> {
        self.node_totals
    }

    /// How often the kernel has reported a thread that lacks the long slice, as of the last call of
    /// [`Self::kernel_events`].
    pub fn unsliced_report_count(&self) -> u64 {
        self.node_totals.map_or(0, |totals| totals.unsliced_reports)
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodTotals> {
        self.pods.all()
    }

    pub fn pod_count(&self) -> usize {
        self.pods.count()
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&PodTotals> {
        self.pods.get(uid)
    }

    /// Takes the kernel's alerts, and reads the total runtime of online and of best-effort pods.
    pub fn kernel_events(&mut self) -> KernelEvents {
        let mut events = KernelEvents::default();
        let Some(probes) = &mut self.probes else {
            events.runtimes = self.runtimes_from_files();
            return events;
        };

        for alert in probes.alerts() {
            if let Some(crossing) = alert.crossing() {
                events.crossing = Some(crossing);
            }
            events.reclaim |= alert.is(AlertKind::Reclaim) || alert.is(AlertKind::OomKill);
            events.new_best_effort_cgroup |= alert.is(AlertKind::NewBestEffortCgroup);
        }

        self.node_totals = probes.node_totals().ok();
        if let Some(totals) = self.node_totals {
            let mut runtimes = runtimes_from_programs(totals);
            runtimes.online += self.crosscheck.missed_online;
            runtimes.best_effort += self.crosscheck.missed_best_effort;
            events.runtimes = Some(runtimes);

            // Runtime that the programs missed is learned of only afterwards, so it counts as late.
            let reported_late = Duration::from_nanos(totals.online_late_ns);
            events.late_online = reported_late + self.crosscheck.missed_online;
        }
        events
    }

    /// Has the kernel send an alert when online CPU use leaves `band`.
    pub fn set_band(&mut self, band: Band) {
        if band == self.band {
            return;
        }
        let Some(probes) = &mut self.probes else {
            return;
        };

        match probes.set_band(band) {
            Ok(()) => self.band = band,
            Err(error) => warn!("cannot arm the kernel's wake-up: {error:#}"),
        }
    }

    /// Takes in the pods' records, and reads the tree again if it has changed.
    pub fn refresh(&mut self) {
        let Some(probes) = &mut self.probes else {
            self.pods.scan(&self.tree, RuntimeSource::Files);
            return;
        };

        // The maps' keys are listed before the tree is read, so that a new pod's entry is never swept.
        let sweep_is_due = now().since(self.swept_at) >= SWEEP_INTERVAL;
        let map_keys = sweep_is_due.then(|| probes.map_keys());

        let cpu_records: Vec<_> = probes.cpu_records().collect();
        let memory_records: Vec<_> = probes.memory_records().collect();
        let changes = probes.tree_changes().ok();

        let tree_has_changed = changes != self.scanned_changes;
        if sweep_is_due || tree_has_changed || !self.pods.knows_all(&memory_records) {
            self.pods.scan(&self.tree, RuntimeSource::Ebpf);
            self.scanned_changes = changes;
        }
        self.pods.record(&cpu_records, &memory_records);

        // An entry goes with its cgroup, but a task that exits just then can put it back.
        if let Some(keys) = map_keys {
            let cpu_entries = keys.cpu.len();
            let stale = self.pods.stale_keys(keys, self.roots);
            self.map_entries = cpu_entries - stale.cpu.len();
            self.swept_at = now();
            probes.remove_entries(&stale);
        }
    }

    /// Returns the online pods' waits for a CPU since the last call, or `None` without eBPF. From
    /// now on, a wait counts as long if it is longer than `long_wait`.
    pub fn online_waits(&mut self, long_wait: Duration) -> Option<OnlineWaits> {
        let probes = self.probes.as_mut()?;
        if long_wait != self.long_wait {
            match probes.set_long_wait(long_wait) {
                Ok(()) => self.long_wait = long_wait,
                Err(error) => warn!("cannot set the latency guard's target: {error:#}"),
            }
        }
        Some(run_queue_delay::read(&mut self.pods, &self.tree.mounts))
    }

    /// Hands over the reports of threads that lack the long slice. Only the first call gets them, and
    /// none does without eBPF.
    pub fn take_unsliced_threads(&mut self) -> Option<UnslicedThreads> {
        self.probes.as_mut()?.unsliced_threads.take()
    }

    /// Compares the programs' runtime with the cgroups' own accounting, if that is due.
    pub(super) fn crosscheck_runtime(&mut self) {
        let Some(probes) = &self.probes else {
            return;
        };

        if self.crosscheck.is_due(now())
            && let Some(from_files) = self.runtimes_from_files()
            && let Ok(totals) = probes.node_totals()
        {
            let from_programs = runtimes_from_programs(totals);
            self.crosscheck.compare(from_programs, from_files);
        }
    }

    /// Ends a cycle, and computes each pod's CPU use during it.
    pub(super) fn measure_pods(&mut self) {
        let mounts = &self.tree.mounts;
        if self.probes.is_none() {
            self.pods.read_runtimes_from_files(mounts);
        }

        let files = self.crosscheck.is_missing_runtime.then_some(mounts);
        self.pods.update_rates(files, now());
    }

    fn runtimes_from_files(&self) -> Option<Runtimes> {
        let mounts = &self.tree.mounts;
        let best_effort = mounts.cpu_time(&self.tree.best_effort).ok()?;
        let all_pods = mounts.cpu_time(&self.tree.kubepods).ok()?;

        Some(Runtimes {
            at: now(),
            online: all_pods.saturating_sub(best_effort),
            best_effort,
        })
    }
}

fn load_if_safe(roots: PerHierarchy<KubepodsIds>) -> Result<Probes> {
    ensure!(
        !host::ring_buffers_can_sleep(),
        EbpfObstacle::OldRealTimeKernel
    );
    Probes::load(roots)
}

fn runtimes_from_programs(totals: NodeTotals) -> Runtimes {
    Runtimes {
        at: now(),
        online: Duration::from_nanos(totals.online_ns),
        best_effort: Duration::from_nanos(totals.best_effort_ns),
    }
}

fn roots_of(tree: &KubepodsTree) -> PerHierarchy<KubepodsIds> {
    PerHierarchy {
        cpu: tree.roots(Some(&tree.mounts.cpu)),
        memory: tree.roots(tree.mounts.memory.as_ref()),
    }
}
