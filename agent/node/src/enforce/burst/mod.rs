//! Keeps each pod's CPU burst in its cgroups. It is all that is ever written to an online pod's.

mod lease;
mod limit_watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::MaybeUninit,
    os::fd::OwnedFd,
    time::Duration,
};

use anyhow::{Context, Result};
pub use lease::Lease;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tracing::warn;

use self::limit_watch::LimitWatch;
use crate::cgroup::{Cgroup, Tree};
use plimsoll_core::{
    decide::{BurstOutcome, Bursts},
    model::{Burst, Moment, PodUid},
};
use plimsoll_runtime::FailureLog;

/// Changes of a limit are reported. This finds a burst that something else has changed.
const READ_BACK: Duration = Duration::from_secs(60);
const NO_KERNEL: &str = "the kernel has no CPU burst, which needs Linux 5.14";
const NO_GUARD: &str =
    "no guard would take it away if the agent died; set the chart's agent.burstGuard";
const NO_LEASE: &str = "its lease cannot be written to the kubepods cgroup";

struct Given {
    cgroup: Cgroup,
    burst: Burst,
    /// Whether any container has a limit to burst over.
    is_limited: bool,
    /// Absent once something has changed.
    checked_at: Option<Moment>,
    /// Something else has given the pod a burst, so it is left alone.
    is_foreign: bool,
    watches: BTreeSet<i32>,
}

pub struct BurstWriter {
    lease: Lease,
    needs_guard: bool,
    /// Reports new containers, and each try at writing a limit.
    changes: Option<OwnedFd>,
    /// The watched quota files, by their watches.
    limits: BTreeMap<i32, LimitWatch>,
    pods: BTreeMap<PodUid, Given>,
    pub failures: u64,
    failure_log: FailureLog,
}

impl BurstWriter {
    /// Without a kubelet, whose writes a burst could make fail, no guard is needed.
    pub fn new(tree: Tree, needs_guard: bool) -> Result<Self> {
        let (changes, limits, pods, failures, failure_log) = Default::default();
        let lease = Lease::on(tree).context("cannot open the kubepods cgroup")?;
        Ok(Self {
            lease,
            needs_guard,
            changes,
            limits,
            pods,
            failures,
            failure_log,
        })
    }

    pub fn apply<'a>(
        &mut self,
        wanted: &Bursts,
        cgroup_of: impl Fn(&PodUid) -> Option<&'a Cgroup>,
        now: Moment,
    ) -> BurstOutcome {
        let obstacle = if wanted.is_empty() {
            None
        } else {
            self.prepare(now)
        };
        if wanted.is_empty() || obstacle.is_some() {
            if self.changes.take().is_some() || self.lease.has_run_out(now) {
                self.withdraw_all();
            }
            return BurstOutcome {
                obstacle,
                ..BurstOutcome::default()
            };
        }
        let refused = self.take_changes();
        let stays = |uid: &PodUid| wanted.contains_key(uid) && !refused.contains(uid);
        let unwanted = self.pods.extract_if(.., |uid, it| {
            !stays(uid) || cgroup_of(uid) != Some(&it.cgroup)
        });
        for (uid, mut given) in Vec::from_iter(unwanted) {
            self.watch_only(&mut given, BTreeSet::new());
            let outcome = self.lease.withdraw(&given.cgroup);
            if !self.report(&given.cgroup, outcome.map_err(Into::into)) {
                self.pods.insert(uid, given);
            }
        }
        for (uid, &burst) in wanted.iter().filter(|it| stays(it.0)) {
            let is_right = |it: &Given| {
                it.burst == burst && it.checked_at.is_some_and(|at| now.since(at) < READ_BACK)
            };
            let Some(cgroup) = cgroup_of(uid).filter(|_| !self.pods.get(uid).is_some_and(is_right))
            else {
                continue;
            };
            let before = self.pods.remove(uid);
            let mut given = Given {
                cgroup: cgroup.clone(),
                burst,
                is_limited: false,
                checked_at: None,
                is_foreign: before.as_ref().is_some_and(|it| it.is_foreign),
                watches: before.map(|it| it.watches).unwrap_or_default(),
            };
            let outcome = self.give(&mut given);
            given.checked_at = self.report(cgroup, outcome).then_some(now);
            self.pods.insert(uid.clone(), given);
        }
        BurstOutcome {
            pods: self.pods.values().filter(|it| it.is_limited).count(),
            obstacle,
            refused,
        }
    }

    /// Says why no burst may be set.
    fn prepare(&mut self, now: Moment) -> Option<&'static str> {
        let Tree {
            mounts, kubepods, ..
        } = &self.lease.tree;
        if self.needs_guard && !self.lease.is_guarded() {
            return Some(NO_GUARD);
        } else if self.changes.is_none() {
            if !mounts.burst_file(kubepods).exists() {
                return Some(NO_KERNEL);
            }
            // An earlier agent's pods may have stopped asking.
            self.withdraw_all();
            self.changes = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        }
        match self.lease.renew(now) {
            // The guard has taken them away meanwhile.
            Ok(false) => self.pods.values_mut().for_each(|it| it.checked_at = None),
            Ok(true) => {}
            Err(_) => return Some(NO_LEASE),
        }
        self.changes
            .is_none()
            .then_some("limits cannot be watched; raise fs.inotify.max_user_instances")
    }

    fn withdraw_all(&mut self) {
        let (outcome, kubepods) = (self.lease.withdraw_all(), self.lease.tree.kubepods.clone());
        self.report(&kubepods, outcome.map(drop).map_err(Into::into));
        self.pods.clear();
        self.limits.clear();
    }

    /// The pod's own limit would stop its containers, so it gets the sum of their bursts.
    fn give(&mut self, given: &mut Given) -> Result<()> {
        if self.yield_to_foreign_burst(given)? {
            return Ok(());
        }

        let (mounts, pod) = (&self.lease.tree.mounts, given.cgroup.clone());
        let changes = self.changes.as_ref().context("limits are not watched")?;
        let watch = |path, flags| {
            inotify::add_watch(changes, path, flags)
                .context("cannot watch it; raise fs.inotify.max_user_watches")
        };
        let mut watches = BTreeSet::from([watch(mounts.cpu.dir(&pod), WatchFlags::CREATE)?]);
        given.watches.extend(&watches);
        self.lease.mark(&pod)?;
        let mut sum = Duration::ZERO;
        for cgroup in mounts.cpu.children(&pod).iter().chain([&pod]) {
            let id = match watch(
                mounts.quota_file(cgroup),
                WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
            ) {
                // A container has ended.
                Err(_) if mounts.cpu.id_of(cgroup).is_none() => continue,
                watched => watched?,
            };
            given.watches.insert(id);
            watches.insert(id);
            let limit = LimitWatch::read(mounts, cgroup)?;
            let quota = limit.quota.unwrap_or_default();
            // An entry that exists has followed every write so far, and may be in the middle of one.
            self.limits.entry(id).or_insert(limit);

            let burst = if *cgroup == pod {
                sum.min(quota)
            } else {
                given.burst.of(quota)
            };
            self.lease.set_burst(cgroup, burst)?;
            sum += burst;
        }
        given.is_limited = !sum.is_zero();
        self.watch_only(given, watches);
        Ok(())
    }

    /// Says whether something else has set a burst in the pod. Plimsoll's own are then withdrawn.
    fn yield_to_foreign_burst(&mut self, given: &mut Given) -> Result<bool> {
        let containers = self.lease.tree.mounts.cpu.children(&given.cgroup);
        let mut cgroups = containers.into_iter().chain([given.cgroup.clone()]);
        let Some(burst) = cgroups.find_map(|cgroup| self.lease.foreign_burst(&cgroup)) else {
            given.is_foreign = false;
            return Ok(false);
        };

        if !given.is_foreign {
            let pod = given.cgroup.name();
            warn!("{pod} has a CPU burst of {burst:?} that is not Plimsoll's, so it is left alone");
        }
        given.is_foreign = true;
        self.watch_only(given, BTreeSet::new());
        self.lease.withdraw(&given.cgroup)?;
        Ok(true)
    }

    /// The kernel keeps the watch on a file whose cgroup has gone.
    fn watch_only(&mut self, given: &mut Given, watches: BTreeSet<i32>) {
        for (changes, id) in given
            .watches
            .difference(&watches)
            .filter_map(|id| Some((self.changes.as_ref()?, id)))
        {
            let _ = inotify::remove_watch(changes, *id);
            self.limits.remove(id);
        }
        given.watches = watches;
    }

    /// Gives the pods with a limit that was opened for writing, and closed with no write that worked.
    fn take_changes(&mut self) -> Vec<PodUid> {
        let (mut buffer, mut refused) = ([MaybeUninit::uninit(); 1024], Vec::new());
        let Some(changes) = &self.changes else {
            return refused;
        };
        let mut events = inotify::Reader::new(changes, &mut buffer);
        while let Ok(event) = events.next() {
            let (id, flags) = (event.wd(), event.events());
            let Some((uid, given)) = self.pods.iter_mut().find(|it| it.1.watches.contains(&id))
            else {
                continue;
            };
            given.checked_at = None;
            if let Some(limit) = self.limits.get_mut(&id)
                && limit.was_refused(flags, &self.lease.tree.mounts)
            {
                refused.push(uid.clone());
            }
        }
        refused
    }

    /// Says whether it worked. A pod that has gone needs nothing.
    fn report(&mut self, cgroup: &Cgroup, outcome: Result<()>) -> bool {
        let is_gone = outcome.is_err() && self.lease.tree.mounts.cpu.id_of(cgroup).is_none();
        let what = format_args!("set the CPU burst of {}", cgroup.name());
        let worked = is_gone || self.failure_log.report(what, outcome).is_some();
        self.failures += u64::from(!worked);
        worked
    }
}
