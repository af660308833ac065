//! Turns the kernel's reports into readings. Where eBPF cannot load, cgroup files stand in.

mod btf;
mod loader;
mod memory;
mod pods;
mod probes;
mod trace;
mod wants;
mod zones;

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::Result;
pub(crate) use loader::trim_heap;
use plimsoll_common::{AlertKind, Band, NodeTotals, Roots};
pub use pods::PodTotals;
pub use probes::Probes;
use procfs::{Current, CurrentSI, KernelStats, KernelVersion, LoadAverage};
use rustix::time::{ClockId, clock_getres, clock_gettime};
pub(crate) use trace::Tracer;
use tracing::warn;
pub use zones::numa_nodes;

use self::pods::Pods;
pub use crate::decide::input::{News, Runtimes};
use crate::{
    cgroup::Tree,
    decide::{Clock, Confinements, Machine},
    model::{Moment, PodUid},
};

/// How often the tree is read and the maps are swept, even though no change was reported.
const SWEEP: Duration = Duration::from_secs(60);

pub(crate) const LOCKDOWN: &str =
    "the kernel's lockdown=confidentiality forbids reading its memory";

/// The clock that the kernel programs use too.
pub fn now() -> Moment {
    Moment(clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
}

pub(crate) fn clock() -> Clock {
    Clock { now: now(), wall: jiff::Timestamp::now() }
}

/// The time that all CPUs have spent on anything since boot.
pub fn node_busy_time() -> Option<Duration> {
    let all = KernelStats::current().ok()?.total;
    let interrupts = all.irq_ms().unwrap_or(0) + all.softirq_ms().unwrap_or(0);
    Some(Duration::from_millis(all.user_ms() + all.nice_ms() + all.system_ms() + interrupts))
}

pub(crate) fn machine(idles_root: bool) -> Machine {
    // The coarse clock moves on with each tick.
    let tick = clock_getres(ClockId::MonotonicCoarse).try_into();
    Machine {
        idles_root,
        cpus: aya::util::online_cpus().ok().and_then(|cpus| cpus.len().try_into().ok()),
        tick: tick.unwrap_or(Machine::default().tick),
        throttles_in_kernel: KernelVersion::current()
            .is_ok_and(|version| version < KernelVersion::new(6, 18, 0)),
    }
}

/// Names the cause if it is the kernel's lockdown. A container does not see that mode, but the
/// verifier then denies a helper that every supported kernel has.
fn with_lockdown(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let denials = ["unknown func bpf_probe_read", "cannot use helper bpf_probe_read"];
    let is_denied = denials.iter().any(|denial| text.contains(denial));
    if is_denied { anyhow::anyhow!(LOCKDOWN) } else { error }
}

pub fn load_average() -> Option<f64> {
    LoadAverage::current().ok().map(|load| load.one.into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Source {
    /// eBPF, or cgroup files where it cannot load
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
    direct_stall_seen: u64,
    pods: Pods,
    /// The kernel's count of changes when the tree was last read.
    scanned: Option<u64>,
    swept_at: Moment,
    confinements: (Moment, Confinements),
    /// How many entries the CPU map had after the last sweep.
    pub map_entries: usize,
}

impl Sensor {
    pub fn open(tree: Tree, source: Source) -> Result<Self> {
        let roots = roots_of(&tree);
        let load = || Probes::load(roots.0, roots.1).map_err(with_lockdown);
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
            direct_stall_seen: 0,
            pods: Pods::default(),
            scanned: None,
            swept_at: now(),
            confinements: Default::default(),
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
    pub fn news(&mut self) -> News {
        let mut news = News::default();
        let Some(probes) = &mut self.probes else {
            let time = |cgroup| self.tree.mounts.cpu_time(cgroup).ok();
            let read = time(&self.tree.best_effort).zip(time(&self.tree.kubepods));
            news.runtimes = read.map(|(best_effort, all)| Runtimes {
                at: now(),
                online: all.saturating_sub(best_effort),
                best_effort,
            });
            return news;
        };
        for alert in probes.alerts() {
            news.crossing = alert.crossing().or(news.crossing);
            news.reclaim |= alert.is(AlertKind::Reclaim) || alert.is(AlertKind::OomKill);
            news.new_best_effort_cgroup |= alert.is(AlertKind::NewBestEffortCgroup);
        }
        self.totals = probes.node_totals().ok();
        news.runtimes = self.totals.map(|totals| Runtimes {
            at: now(),
            online: Duration::from_nanos(totals.online_ns),
            best_effort: Duration::from_nanos(totals.best_effort_ns),
        });
        news
    }

    pub fn set_band(&mut self, band: Band) {
        let Some(probes) = self.probes.as_mut().filter(|_| band != self.band) else { return };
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
        let records: (Vec<_>, Vec<_>) =
            (probes.cpu_records().collect(), probes.memory_records().collect());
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
        self.pods.measure(self.probes.is_none().then_some(&self.tree.mounts), now());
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
        self.probes.as_ref().map(|_| self.pods.online_delay(&self.tree.mounts, target))
    }
}

fn roots_of(tree: &Tree) -> (Roots, Roots) {
    (tree.roots(Some(&tree.mounts.cpu)), tree.roots(tree.mounts.memory.as_ref()))
}
