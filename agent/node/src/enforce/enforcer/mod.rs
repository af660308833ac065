//! Keeps the quota, the idle class and batch pods' limits in their cgroups.

mod batch_pods;
mod orphaned_quota;

use std::{
    collections::BTreeSet,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::{Context, Result};
pub use orphaned_quota::OrphanedQuota;
use rustix::fs::inotify;

use self::batch_pods::BatchPods;
use super::{burst::Lease, cgroups::Writer, claim::Claim};
use crate::{
    cgroup::{Cgroup, Knob, Shares, Tree},
    sense,
};
use plimsoll_core::{
    decide::{Leftover, Quota, messages::PodClass},
    model::{BatchSpec, Moment, Pod},
};
use plimsoll_runtime::FailureLog;

/// Kubelet has systemd clear the idle class and then writes the weight itself, which fails on an
/// idle cgroup. So the class is put back only once those files have been quiet this long.
const KUBELET_QUIET: Duration = Duration::from_millis(250);
/// If the root has not become idle in this time, systemd is too old or away, and pods get it.
const ROOT_PATIENCE: Duration = Duration::from_secs(5);
/// After this long the root is taken to be one that cannot be idle, until it turns out to be.
const ROOT_TIMEOUT: Duration = Duration::from_secs(15);
/// Systemd may write its older values once more before it hears of a lift.
const LIFT_PATIENCE: Duration = Duration::from_secs(10);

/// Where the idle class goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum IdleLevel {
    /// On the best-effort root
    Root,
    /// On each best-effort pod
    Pod,
}

pub struct Enforcer {
    writer: Writer,
    claim: Claim,
    /// Reports writes to the best-effort root's files, so that a reset is repaired at once, and
    /// batch pods' new containers.
    changes: OwnedFd,
    batch_pods: BatchPods,
    /// This kernel shows another weight for an idle cgroup, so no pod gets the idle class.
    idle_hides_weight: bool,
    weight_written_at: Moment,
    level: IdleLevel,
    /// Since when the root should have been idle and is not.
    root_awaited: Option<Moment>,
    root_timed_out: bool,
    /// When systemd was last told to lift everything.
    lifted_at: Option<Moment>,
    /// Whether the cgroups hold a quota or an idle class of Plimsoll's.
    pub in_force: bool,
    pub quota_writes: u64,
    pub failures: u64,
    failure_log: FailureLog,
}

impl Enforcer {
    /// Without `level`, the idle class goes where it cannot keep kubelet from starting.
    pub fn new(tree: Tree, level: Option<IdleLevel>, in_force: bool) -> Result<Self> {
        let root = tree.mounts.cpu.dir(&tree.best_effort);
        let changes = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC)
            .context("cannot create an inotify instance; raise fs.inotify.max_user_instances")?;
        inotify::add_watch(&changes, &root, inotify::WatchFlags::MODIFY)
            .with_context(|| format!("cannot watch {}", root.display()))?;
        let writer = Writer::new(tree)?;
        // Only systemd clears the root's idle class before kubelet writes its weight.
        let cleared_for_kubelet = writer.systemd.is_some() && writer.tree.mounts.cpu.v2;
        let usual = if cleared_for_kubelet {
            IdleLevel::Root
        } else {
            IdleLevel::Pod
        };
        Ok(Self {
            level: level.unwrap_or(usual),
            writer,
            claim: Claim::on(&root).with_context(|| format!("cannot open {}", root.display()))?,
            changes,
            batch_pods: BatchPods::default(),
            idle_hides_weight: false,
            weight_written_at: Moment::default(),
            root_awaited: None,
            root_timed_out: false,
            lifted_at: None,
            in_force,
            quota_writes: 0,
            failures: 0,
            failure_log: FailureLog::default(),
        })
    }

    /// Takes charge of the root if the agent `wants` to act or something is left to lift, and lets
    /// go of it otherwise. Says whether another agent is in the way.
    pub fn is_contested(&mut self, wants: bool) -> bool {
        if self.claim.is_held() {
            if !wants && !self.in_force {
                self.claim.give_up();
            }
            return false;
        }
        let left_behind = self.in_force || self.claim.is_marked();
        let taken = (wants || left_behind) && self.claim.take();
        self.in_force = taken && left_behind;
        if self.in_force {
            self.claim.mark(true);
        }
        wants && !taken
    }

    /// Whether the root can be in the idle class. Systemd before 252 never puts it there.
    pub fn idles_root(&self) -> bool {
        self.level == IdleLevel::Root && !self.root_timed_out
    }

    pub fn leftover(&self) -> Option<Leftover> {
        let Tree {
            mounts,
            best_effort,
            ..
        } = &self.writer.tree;
        let is_lifting = self
            .lifted_at
            .is_some_and(|at| sense::now().since(at) < LIFT_PATIENCE);
        (!self.in_force && !self.claim.is_marked() && !is_lifting).then_some(())?;
        let found = Leftover {
            quota_millis: mounts.quota(best_effort).ok()?,
            idle: mounts.holds(best_effort, Knob::Idle(true)).unwrap_or(false),
        };
        (found != Leftover::default()).then_some(found)
    }

    /// Why systemd could not be told of the latest change.
    pub fn systemd_failure(&self) -> Option<String> {
        self.writer.systemd.as_ref()?.failure()
    }

    /// Call it before the first write, so that no crash can leave one unmarked.
    fn enter_force(&mut self) {
        if !std::mem::replace(&mut self.in_force, true) {
            self.claim.mark(true);
        }
    }

    /// Becomes readable when one of the root's files was written, or a batch pod has changed.
    pub fn change_fd(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    /// Applies the quota, and the idle class if `idle` allows it on the root. Returns when to
    /// call again.
    pub fn govern_root(&mut self, quota: Quota, idle: Option<bool>, now: Moment) -> Option<Moment> {
        let root = self.writer.tree.best_effort.clone();
        self.take_changes(now);
        if quota != Quota::Unknown {
            let knob = Knob::Quota(quota.limit());
            let first = !self.in_force || self.quota_writes == 0;
            self.enter_force();
            if self.ensure(&root, knob) {
                self.quota_writes += 1;
                self.take_changes(now);
                if let Some(systemd) = self.writer.systemd.as_ref().filter(|_| first) {
                    systemd.set(&root, self.writer.storable(knob), true);
                }
            }
        }
        let wanted = idle? && self.level == IdleLevel::Root;
        // A kernel before 5.15 has no such file, and so is never idle.
        let is_idle = self
            .writer
            .tree
            .mounts
            .holds(&root, Knob::Idle(true))
            .unwrap_or(false);
        self.root_awaited = self
            .root_awaited
            .or(Some(now))
            .filter(|_| wanted && !is_idle);
        self.root_timed_out = self
            .root_awaited
            .is_some_and(|since| now.since(since) >= ROOT_TIMEOUT);
        let quiet_at = self.weight_written_at + KUBELET_QUIET;
        if wanted == is_idle {
            return None;
        } else if wanted && now < quiet_at {
            return Some(quiet_at);
        }
        self.enter_force();
        match &self.writer.systemd {
            // Never the file: a systemd that does not know of it would not clear it for kubelet.
            Some(systemd) if wanted => {
                systemd.set(&root, Knob::Idle(true), true);
                self.weight_written_at = now + ROOT_PATIENCE;
            }
            _ => drop(self.ensure(&root, Knob::Idle(wanted))),
        }
        None
    }

    /// Applies a best-effort pod's idle class, and its batch resources if `batch`.
    pub fn govern_pod(&mut self, cgroup: &Cgroup, pod: &Pod, class: PodClass, now: Moment) {
        let root_will_do = class.root_allowed
            && self.level == IdleLevel::Root
            && self
                .root_awaited
                .is_none_or(|since| now.since(since) < ROOT_PATIENCE);
        // Kubelet's own write of the weight fails on an idle cgroup, and it then skips the limits
        // that come after. It has finished with the pod's cgroup once that has a child.
        let idle = class.idle
            && !root_will_do
            && !pod.is_system()
            && !self.writer.tree.mounts.cpu.children(cgroup).is_empty();
        let mut is_idle = false;
        if self.in_force || idle {
            self.enter_force();
            is_idle = self.set_idle_class(cgroup, idle);
        }

        let Some(batch) = pod.batch.as_ref().filter(|_| class.batch) else {
            return;
        };
        // Kubernetes 1.37 reads a pod's weight back as its CPU request. An earlier release raised it.
        if !is_idle {
            self.ensure(cgroup, Knob::Weight(Shares::LEAST));
        }
        self.batch_pods.forget_stale(&self.changes, now);
        self.batch_pods.remember(cgroup, batch, now);
        self.limit_batch_pod(cgroup);
    }

    /// Says whether the pod is now idle.
    fn set_idle_class(&mut self, pod: &Cgroup, wanted: bool) -> bool {
        let idle = wanted && !self.idle_hides_weight;
        self.ensure(pod, Knob::Idle(idle));

        // Linux 6.1 shows an idle cgroup's weight as 0, which kubelet reads as a vast request.
        let mounts = &self.writer.tree.mounts;
        if idle && mounts.cpu.v2 && mounts.shows_no_weight(pod) {
            self.idle_hides_weight = true;
            self.ensure(pod, Knob::Idle(false));
            return false;
        }
        idle
    }

    /// Gives a batch pod and each of its containers their limits.
    fn limit_batch_pod(&mut self, pod: &Cgroup) {
        let Some(batch) = self.batch_pods.get(pod).cloned() else {
            return;
        };
        for knob in limits(batch.whole) {
            self.ensure(pod, knob);
        }

        // Watching before listing misses no container.
        let earlier_newcomers = self.batch_pods.newcomers(pod);
        self.watch(pod, &earlier_newcomers);

        let mut newcomers = self.writer.tree.containers_after_sandbox(pod);
        for container in &batch.containers {
            let Some(own) = self.writer.tree.container(pod, &container.id) else {
                continue;
            };
            newcomers.remove(&own);
            self.ensure(
                &own,
                Knob::Weight(Shares::for_request(container.spec.cpu_request)),
            );
            for knob in limits(container.spec) {
                // A newcomer's limit is in the file alone, which a reload of systemd would reset.
                if !self.ensure(&own, knob) && earlier_newcomers.contains(&own) {
                    self.writer.tell_systemd(&own, knob);
                }
            }
        }

        if newcomers != earlier_newcomers {
            self.watch(pod, &newcomers);
        }
        let has_cgroup = |id: &str| self.writer.tree.container(pod, id).is_some();
        let Some(spec) = batch.limits_of_newcomer(has_cgroup) else {
            return;
        };
        for newcomer in &newcomers {
            for knob in limits(spec) {
                // The runtime is still setting the unit up, so systemd is not told yet.
                let outcome = self.writer.ensure_file(newcomer, knob);
                self.report(newcomer, knob, outcome);
            }
        }
    }

    fn watch(&mut self, pod: &Cgroup, newcomers: &BTreeSet<Cgroup>) {
        let mounts = &self.writer.tree.mounts;
        let outcome = self
            .batch_pods
            .watch(&self.changes, mounts, pod, newcomers.clone());
        self.failure_log
            .report("watch a batch pod for new containers", outcome);
    }

    /// Takes the quota and the idle class away, if they are Plimsoll's. Batch pods keep their
    /// limits, which are their own.
    pub fn lift(&mut self) {
        if !self.in_force {
            return;
        }
        let failures = self.failures;
        let root = self.writer.tree.best_effort.clone();
        self.ensure(&root, Knob::Quota(None));
        self.ensure(&root, Knob::Idle(false));
        for pod in self.writer.tree.mounts.cpu.children(&root) {
            self.ensure(&pod, Knob::Idle(false));
        }
        // The files may have been right while systemd still held older values.
        if let Some(systemd) = &self.writer.systemd {
            systemd.set(&root, Knob::Quota(None), true);
            systemd.set(&root, Knob::Idle(false), true);
            self.lifted_at = Some(sense::now());
        }
        (self.in_force, self.root_awaited) = (self.failures > failures, None);
        self.claim.mark(self.in_force);
    }

    /// Lifts whatever any agent has set, CPU bursts and batch pods' limits too: kubelet gives a best-effort
    /// pod none.
    pub fn scrub(&mut self) {
        let (failures, tree) = (self.failures, self.writer.tree.clone());
        self.in_force = true;
        self.lift();
        self.batch_pods.forget_all(&self.changes);
        for cgroup in tree.mounts.cpu.descendants(&tree.best_effort) {
            self.ensure(&cgroup, Knob::Quota(None));
            self.ensure(&cgroup, Knob::Weight(Shares::LEAST));
            if tree
                .mounts
                .memory_limit(&cgroup)
                .is_ok_and(|limit| limit.is_some())
            {
                self.ensure(&cgroup, Knob::MemoryLimit(None));
            }
        }
        let bursts = Lease::on(tree)
            .map_err(Into::into)
            .and_then(|it| Ok(it.withdraw_all()?));
        self.failures += u64::from(
            self.failure_log
                .report("withdraw the CPU bursts", bursts)
                .is_none(),
        );
        self.in_force = self.failures > failures;
    }

    /// Waits until systemd has heard of every change.
    pub fn finish(&mut self) {
        if self
            .writer
            .systemd
            .as_ref()
            .is_some_and(|systemd| !systemd.flush())
        {
            self.enter_force();
        }
    }

    /// Whether it wrote.
    fn ensure(&mut self, cgroup: &Cgroup, knob: Knob) -> bool {
        let outcome = self.writer.ensure(cgroup, knob);
        self.report(cgroup, knob, outcome)
    }

    /// Whether it was written. A failure is counted, and logged unless it repeats.
    fn report(&mut self, cgroup: &Cgroup, knob: Knob, outcome: Result<bool>) -> bool {
        let setting = match knob {
            Knob::Quota(_) => "quota",
            Knob::Weight(_) => "weight",
            Knob::Idle(_) => "idle class",
            Knob::MemoryLimit(_) => "memory limit",
        };
        let what = format_args!("set the {setting} of {}", cgroup.name());
        let written = self.failure_log.report(what, outcome);
        self.failures += u64::from(written.is_none());
        written == Some(true)
    }

    /// Empties [`Self::change_fd`], and limits the containers that have appeared.
    pub fn take_changes(&mut self, now: Moment) {
        self.batch_pods.forget_stale(&self.changes, now);

        let mut changed_pods = BTreeSet::new();
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.changes, &mut buffer);
        while let Ok(event) = events.next() {
            if [c"cpu.weight", c"cpu.shares", c"cpu.idle"]
                .map(Some)
                .contains(&event.file_name())
            {
                self.weight_written_at = now;
            }
            changed_pods.extend(self.batch_pods.owner_of(event.wd()).cloned());
        }

        for pod in &changed_pods {
            self.limit_batch_pod(pod);
        }
    }
}

/// An absent limit is left as it is, which is unlimited.
fn limits(spec: BatchSpec) -> impl Iterator<Item = Knob> {
    let memory = spec
        .memory_limit
        .map(|limit| Knob::MemoryLimit(Some(limit)));
    let cpu = spec.cpu_limit.map(|limit| Knob::Quota(Some(limit)));
    memory.into_iter().chain(cpu)
}
