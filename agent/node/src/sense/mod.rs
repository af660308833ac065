//! Turns the kernel's reports into readings. Where eBPF cannot load, cgroup files stand in.

mod btf;
mod crosscheck;
mod host;
mod loader;
mod memory;
mod pods;
mod probes;
mod readings;
mod trace;
mod zones;

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::{Result, ensure};
pub use host::REALTIME;
pub use host::node_busy_time;
pub use loader::trim_heap;
use plimsoll_common::{AlertKind, Band, NodeTotals, Roots};
pub use pods::PodTotals;
pub use probes::Probes;
use procfs::{Current, KernelVersion, LoadAverage};
use rustix::time::{ClockId, clock_getres};
pub use trace::Tracer;
use tracing::warn;
pub use zones::numa_nodes;

use self::{crosscheck::Crosscheck, loader::Kernel, pods::Pods};
use crate::cgroup::Tree;
pub use plimsoll_core::decide::input::{KernelEvents, Runtimes};
use plimsoll_core::{
    decide::{Clock, CpusetMems, MachineProfile},
    model::{Bytes, Moment, PodUid},
};

/// How often the tree is read and the maps are swept, even though no change was reported.
const SWEEP: Duration = Duration::from_secs(60);

pub const LOCKDOWN: &str = "the kernel's lockdown=confidentiality forbids reading its memory";

pub use plimsoll_runtime::clock::now;

pub fn clock() -> Clock {
    Clock {
        now: now(),
        wall: jiff::Timestamp::now(),
    }
}

pub fn machine(idles_root: bool) -> MachineProfile {
    // The coarse clock moves on with each tick.
    let tick = clock_getres(ClockId::MonotonicCoarse).try_into();
    MachineProfile {
        idles_root,
        cpus: Kernel::online_cpus(),
        tick: tick.unwrap_or(MachineProfile::default().tick),
        throttles_in_kernel: KernelVersion::current()
            .is_ok_and(|version| version < KernelVersion::new(6, 18, 0)),
    }
}

/// Names the cause if it is the kernel's lockdown. A container does not see that mode, but the
/// verifier then denies a helper that every supported kernel has.
fn with_lockdown(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let denials = [
        "unknown func bpf_probe_read",
        "cannot use helper bpf_probe_read",
    ];
    let is_denied = denials.iter().any(|denial| text.contains(denial));
    if is_denied {
        anyhow::anyhow!(LOCKDOWN)
    } else {
        error
    }
}

pub fn load_average() -> Option<f64> {
    LoadAverage::current().ok().map(|load| load.one.into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Source {
    /// eBPF, or cgroup files where it cannot load or is not safe
    #[default]
    Auto,
    /// eBPF, or fail
    Ebpf,
    /// Cgroup files
    Files,
}

pub struct Sensor {
    tree: Tree,
    roots: (Roots, Roots),
    probes: Option<Probes>,
    /// Why the files are read although eBPF was wanted.
    pub degraded: Option<String>,
    band: Band,
    totals: Option<NodeTotals>,
    crosscheck: Crosscheck,
    direct_stall_seen: u64,
    /// When memory was last looked at, and what pods held then.
    held_memory: Option<(Moment, Bytes)>,
    pods: Pods,
    /// The kernel's count of changes when the tree was last read.
    scanned: Option<u64>,
    swept_at: Moment,
    cpuset_mems: (Moment, CpusetMems),
    /// How many entries the CPU map had after the last sweep.
    pub map_entries: usize,
}

impl Sensor {
    pub fn open(tree: Tree, source: Source) -> Result<Self> {
        let roots = roots_of(&tree);
        let load = || {
            ensure!(
                source == Source::Ebpf || !host::ring_buffers_sleep(),
                REALTIME
            );
            Probes::load(roots.0, roots.1).map_err(with_lockdown)
        };
        let (probes, degraded) = match (source != Source::Files).then(load) {
            Some(Err(error)) if source == Source::Ebpf => return Err(error),
            Some(Err(error)) => (None, Some(format!("{error:#}"))),
            Some(Ok(probes)) => (Some(probes), None),
            None => (None, None),
        };
        let mut sensor = Self {
            tree,
            roots,
            probes,
            degraded,
            band: Band::default(),
            totals: None,
            crosscheck: Crosscheck::default(),
            direct_stall_seen: 0,
            held_memory: None,
            pods: Pods::default(),
            scanned: None,
            swept_at: now(),
            cpuset_mems: Default::default(),
            map_entries: 0,
        };
        sensor.refresh();
        Ok(sensor)
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// False once the tree has been removed or made again, which needs a new sensor.
    pub fn is_current(&self) -> bool {
        self.roots == roots_of(&self.tree)
    }

    pub fn probes(&self) -> Option<&Probes> {
        self.probes.as_ref()
    }

    pub fn alert_fd(&self) -> Option<BorrowedFd<'_>> {
        self.probes.as_ref().map(Probes::alert_fd)
    }

    /// The kernel programs' totals as of the last [`Self::news`].
    pub fn node_totals(&self) -> Option<NodeTotals> {
        self.totals
    }

    /// The quick look of the fast loop.
    pub fn news(&mut self) -> KernelEvents {
        let mut news = KernelEvents::default();
        let Some(probes) = &mut self.probes else {
            news.runtimes = self.runtimes_from_files();
            return news;
        };
        for alert in probes.alerts() {
            news.crossing = alert.crossing().or(news.crossing);
            news.reclaim |= alert.is(AlertKind::Reclaim) || alert.is(AlertKind::OomKill);
            news.new_best_effort_cgroup |= alert.is(AlertKind::NewBestEffortCgroup);
        }
        self.totals = probes.node_totals().ok();
        if let Some(totals) = self.totals {
            let Crosscheck {
                missed_online,
                missed_best_effort,
                ..
            } = self.crosscheck;
            let mut runtimes = runtimes_from_programs(totals);
            runtimes.online += missed_online;
            runtimes.best_effort += missed_best_effort;
            news.runtimes = Some(runtimes);
            news.late_online = Duration::from_nanos(totals.online_late_ns) + missed_online;
        }
        news
    }

    fn runtimes_from_files(&self) -> Option<Runtimes> {
        let best_effort = self.tree.mounts.cpu_time(&self.tree.best_effort).ok()?;
        let all = self.tree.mounts.cpu_time(&self.tree.kubepods).ok()?;
        Some(Runtimes {
            at: now(),
            online: all.saturating_sub(best_effort),
            best_effort,
        })
    }

    /// Looks for runtime that the programs miss, if that is due.
    fn crosscheck_runtime(&mut self) {
        let Some(probes) = &self.probes else { return };
        if self.crosscheck.is_due(now())
            && let Some(files) = self.runtimes_from_files()
            && let Ok(totals) = probes.node_totals()
        {
            self.crosscheck
                .compare(runtimes_from_programs(totals), files);
        }
    }

    pub fn set_band(&mut self, band: Band) {
        let Some(probes) = self.probes.as_mut().filter(|_| band != self.band) else {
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
            return self.pods.scan(&self.tree, false);
        };
        // Keys are listed before the tree is read, so that a new pod's entry is never swept.
        let tracked = (now().since(self.swept_at) >= SWEEP).then(|| probes.tracked());
        let records: (Vec<_>, Vec<_>) = (
            probes.cpu_records().collect(),
            probes.memory_records().collect(),
        );
        let changes = probes.node_totals().ok().map(|totals| totals.tree_changes);
        if tracked.is_some() || changes != self.scanned || !self.pods.knows_all(&records.1) {
            self.pods.scan(&self.tree, true);
            self.scanned = changes;
        }
        self.pods.record(&records.0, &records.1);

        // A task that exits as its cgroup is removed can put the entry back.
        if let Some(tracked) = tracked {
            let entries = tracked[0].len();
            let stale = self.pods.stale(tracked, self.roots);
            (self.map_entries, self.swept_at) = (entries - stale[0].len(), now());
            probes.forget(stale);
        }
    }

    /// Ends a cycle: works out each pod's CPU use since the last one.
    pub fn measure_pods(&mut self) {
        if self.probes.is_none() {
            self.pods.read_runtimes(&self.tree.mounts);
        }
        let files = self
            .crosscheck
            .is_missing_runtime
            .then_some(&self.tree.mounts);
        self.pods.measure(files, now());
    }

    /// Gives each pod that is known only by its cgroup the request that its weight implies.
    pub fn weigh_pods(&mut self) {
        self.pods.weigh(&self.tree.mounts);
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodTotals> {
        self.pods.all()
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&PodTotals> {
        self.pods.get(uid)
    }

    /// The online pods' mean wait for a CPU since the last call. Only eBPF can tell.
    pub fn online_delay(&mut self, target: Option<Duration>) -> Option<Duration> {
        self.probes
            .as_ref()
            .map(|_| self.pods.online_delay(&self.tree.mounts, target))
    }
}

fn runtimes_from_programs(totals: NodeTotals) -> Runtimes {
    Runtimes {
        at: now(),
        online: Duration::from_nanos(totals.online_ns),
        best_effort: Duration::from_nanos(totals.best_effort_ns),
    }
}

fn roots_of(tree: &Tree) -> (Roots, Roots) {
    (
        tree.roots(Some(&tree.mounts.cpu)),
        tree.roots(tree.mounts.memory.as_ref()),
    )
}
