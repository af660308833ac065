//! The Enforcer, which keeps the best-effort cgroups as the Governor wants them.
//!
//! The Enforcer sets four things: the CPU quota of the best-effort root, the idle class of that root
//! or of each pod below it, the long slice of those pods' threads, and the limits of batch pods. The
//! control thread passes in the desired state again and again, and only what differs is written.
//! That also repairs whatever kubelet or systemd has reset.
//!
//! Plimsoll's settings are *in force* while the cgroups may hold a quota, an idle class or a slice
//! that an agent set. To *lift* them is to remove all three.

mod batch_pods;
mod idle_class;
mod writer;

use std::{
    collections::BTreeSet,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use plimsoll_core::{
    decide::{LeftoverThrottling, LongSliceSupport, PodClass, Quota},
    model::{CpuBandwidth, Moment, Pod},
};
use plimsoll_runtime::clock;
use rustix::fs::inotify::WatchFlags;

pub use self::idle_class::IdleLevel;
use self::{
    batch_pods::BatchPods,
    idle_class::{RootIdleClass, RootIdleState, RootIdleStep},
    writer::LoggingWriter,
};
use super::{
    burst::BurstLease,
    inotify::Inotify,
    long_slice::{LongSlice, PlannedPod, SlicePlan},
    ownership::RootOwnership,
    systemd::Urgency,
};
use crate::{
    cgroup::{Cgroup, CgroupSetting, KubepodsTree, PodCgroup, Shares},
    sense::UnslicedThreads,
};

/// Systemd may write its old values once more before it hears of a lift. For this long, such
/// values are not reported as someone else's.
const LIFT_GRACE_PERIOD: Duration = Duration::from_secs(10);

/// Writes the quota, the idle class and batch pods' limits to the cgroups of one kubepods tree.
pub struct Enforcer {
    writer: LoggingWriter,
    ownership: RootOwnership,
    /// Reports writes to the root's control files, so that a reset is repaired at once, and the new
    /// containers of batch pods.
    inotify: Inotify,
    batch_pods: BatchPods,
    long_slice: LongSlice,
    root_idle_class: RootIdleClass,
    /// Whether this kernel was seen to show a wrong weight for an idle cgroup. No pod gets the idle
    /// class after that.
    idle_class_hides_weight: bool,
    /// When systemd was last asked to lift the quota and the idle class.
    lifted_at: Option<Moment>,
    in_force: bool,
    quota_writes: u64,
}

impl Enforcer {
    /// Without an `idle_level`, the idle class goes where it cannot keep kubelet from starting.
    pub fn new(tree: KubepodsTree, idle_level: Option<IdleLevel>) -> Result<Self> {
        let root_dir = tree.mounts.cpu.dir(&tree.best_effort);
        let inotify = Inotify::new()
            .context("cannot create an inotify instance; raise fs.inotify.max_user_instances")?;
        inotify
            .add_watch(&root_dir, WatchFlags::MODIFY)
            .with_context(|| format!("cannot watch {}", root_dir.display()))?;

        let writer = LoggingWriter::new(tree)?;
        let ownership = RootOwnership::open(writer.tree())?;

        // Only systemd on cgroup v2 clears the root's idle class before kubelet writes its weight.
        let default_level = if writer.cgroups.systemd().is_some() && writer.tree().mounts.cpu.v2 {
            IdleLevel::Root
        } else {
            IdleLevel::Pod
        };

        Ok(Self {
            writer,
            ownership,
            inotify,
            batch_pods: BatchPods::default(),
            long_slice: LongSlice::default(),
            root_idle_class: RootIdleClass::new(idle_level.unwrap_or(default_level)),
            idle_class_hides_weight: false,
            lifted_at: None,
            in_force: false,
            quota_writes: 0,
        })
    }

    /// Lets the Enforcer give threads the long slice, and returns whether it can.
    pub fn enable_long_slice(&mut self, reports: Option<UnslicedThreads>) -> LongSliceSupport {
        self.long_slice.enable(reports)
    }

    /// Treats whatever the cgroups hold as Plimsoll's own, even if the root has no ownership
    /// marker.
    pub fn assume_in_force(&mut self) {
        self.in_force = true;
    }

    /// Whether the cgroups may hold a quota or an idle class that Plimsoll set.
    pub fn is_in_force(&self) -> bool {
        self.in_force
    }

    pub fn quota_writes(&self) -> u64 {
        self.quota_writes
    }

    pub fn write_failures(&self) -> u64 {
        self.writer.failures.count() + self.long_slice.failure_count()
    }

    /// Returns why systemd could not be told of the latest change, if it could not.
    pub fn systemd_failure(&self) -> Option<String> {
        self.writer.cgroups.systemd()?.failure()
    }

    /// Whether the root can be in the idle class. Systemd before version 252 never puts it there.
    pub fn can_idle_root(&self) -> bool {
        self.root_idle_class.is_supported()
    }

    /// Whether this agent holds the lock that lets only one agent write to the tree.
    pub fn holds_lock(&self) -> bool {
        self.ownership.holds_lock()
    }

    /// Takes the lock if the agent wants to act or has something to lift, and releases it
    /// otherwise. Taking the lock fails while another agent holds it: see [`Self::holds_lock`].
    pub fn reconcile_lock(&mut self, wants_to_act: bool) {
        if self.ownership.holds_lock() {
            if !wants_to_act && !self.in_force {
                self.ownership.unlock();
            }
            return;
        }

        let has_inherited_settings = self.in_force || self.ownership.has_marker();
        if wants_to_act || has_inherited_settings {
            self.ownership.try_lock();
        }

        // While another agent holds the lock, the settings are that agent's to lift.
        self.in_force = has_inherited_settings && self.ownership.holds_lock();
        if self.in_force {
            self.ownership.set_marker();
        }
    }

    /// Returns any quota or idle class on the root that no agent is known to have set.
    pub fn leftover(&self) -> Option<LeftoverThrottling> {
        let was_just_lifted = self
            .lifted_at
            .is_some_and(|lifted_at| clock::now().since(lifted_at) < LIFT_GRACE_PERIOD);
        if self.in_force || self.ownership.has_marker() || was_just_lifted {
            return None;
        }

        let tree = self.writer.tree();
        let quota_millis = tree.mounts.quota(&tree.best_effort).ok()?;
        let idle = self.is_root_idle();
        if quota_millis.is_none() && !idle {
            return None;
        }
        Some(LeftoverThrottling { quota_millis, idle })
    }

    /// Returns a descriptor that becomes readable when one of the root's files is written, or when
    /// a batch pod's cgroups change. The caller must then call [`Self::handle_changes`].
    pub fn change_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Consumes the queued inotify events, and limits the batch containers that have appeared.
    pub fn handle_changes(&mut self, now: Moment) {
        self.batch_pods.forget_stale(&self.inotify, now);

        let mut changed_pods = BTreeSet::new();
        self.inotify.drain(|event| {
            if let Some(file_name) = event.file_name {
                self.root_idle_class.on_file_written(file_name, now);
            }
            if let Some(pod) = self.batch_pods.owner_of(event.watch) {
                changed_pods.insert(pod.clone());
            }
        });

        for pod in &changed_pods {
            self.batch_pods
                .apply_limits(pod, &mut self.writer, &self.inotify);
        }
    }

    /// Sets the quota and the idle class of the best-effort root. An unknown `quota`, or `None` for
    /// `idle`, leaves that setting as it is.
    ///
    /// If the idle class has to wait, returns the moment at which to call again.
    pub fn reconcile_best_effort_root(
        &mut self,
        quota: Quota,
        idle: Option<bool>,
        now: Moment,
    ) -> Option<Moment> {
        self.handle_changes(now);

        if quota != Quota::Unknown {
            self.reconcile_root_quota(quota.bandwidth(), now);
        }

        match idle {
            Some(wanted) => self.reconcile_root_idle_class(wanted, now),
            None => None,
        }
    }

    fn reconcile_root_quota(&mut self, bandwidth: Option<CpuBandwidth>, now: Moment) {
        let root = self.root();
        let quota = CgroupSetting::Quota(bandwidth);
        let is_first_quota = !self.in_force || self.quota_writes == 0;

        self.mark_in_force();
        let written = self.writer.set(&root, quota);
        if !written {
            return;
        }
        self.quota_writes += 1;

        // Consume the event of this very write, which would otherwise wake the control thread.
        self.handle_changes(now);

        // Later quotas reach systemd with a delay. The first must not, or a reload meanwhile would
        // leave the root with no quota at all.
        if is_first_quota {
            self.writer
                .cgroups
                .notify_systemd(&root, quota, Urgency::Immediate);
        }
    }

    fn reconcile_root_idle_class(&mut self, wanted: bool, now: Moment) -> Option<Moment> {
        let root = self.root();
        let state = RootIdleState {
            wanted,
            actual: self.is_root_idle(),
        };

        match self.root_idle_class.next_step(state, now) {
            RootIdleStep::Keep => {}
            RootIdleStep::WaitUntil(retry_at) => return Some(retry_at),
            RootIdleStep::Set => {
                self.mark_in_force();
                if let Some(systemd) = self.writer.cgroups.systemd() {
                    // Leave the file to systemd. A systemd that does not know of the idle class
                    // would not clear it for kubelet.
                    systemd.set(&root, CgroupSetting::Idle(true), Urgency::Immediate);
                    self.root_idle_class.on_systemd_asked(now);
                } else {
                    self.writer.set(&root, CgroupSetting::Idle(true));
                }
            }
            RootIdleStep::Clear => {
                self.mark_in_force();
                self.writer.set(&root, CgroupSetting::Idle(false));
            }
        }
        None
    }

    /// Brings all the best-effort pods of the node up to date.
    pub fn reconcile_pods(&mut self, pods: &[(PodCgroup, Arc<Pod>)], class: PodClass, now: Moment) {
        let mut plan = SlicePlan::new();
        for (place, pod) in pods {
            self.reconcile_pod(&place.cgroup, pod, class, now);

            let planned = PlannedPod {
                cgroup: place.cgroup.clone(),
                wants_slice: class.long_slice && !pod.is_system(),
            };
            plan.insert(place.id, planned);
        }

        if class.long_slice {
            self.mark_in_force();
        }
        if self.in_force {
            let result = self.long_slice.follow(plan, self.writer.tree());
            self.writer.failures.record("set the long slice", result);
        }
    }

    /// Gives the long slice to the threads that the kernel has reported since the last call.
    /// `report_count` is the kernel's count of those reports.
    pub fn slice_reported_threads(&mut self, report_count: u64) {
        // A call that had nothing to do says nothing of whether an earlier failure is over.
        let result = self.long_slice.on_report_count(report_count);
        if result.is_err() {
            self.writer.failures.record("set the long slice", result);
        }
    }

    /// Sets the idle class of one best-effort pod, and its batch limits if `class` asks for them.
    pub fn reconcile_pod(&mut self, cgroup: &Cgroup, pod: &Pod, class: PodClass, now: Moment) {
        let wants_idle = self.needs_own_idle_class(cgroup, pod, class, now);

        // Unless Plimsoll's settings are in force, an idle class is not Plimsoll's to clear.
        let mut is_idle = false;
        if wants_idle || self.in_force {
            self.mark_in_force();
            is_idle = self.set_pod_idle_class(cgroup, wants_idle);
        }

        if class.batch
            && let Some(resources) = &pod.batch
        {
            // Kubernetes 1.37 reads a pod's weight back as its CPU request, so the weight must be
            // kubelet's own. An earlier release of Plimsoll raised it.
            if !is_idle {
                self.writer
                    .set(cgroup, CgroupSetting::Weight(Shares::LEAST));
            }

            self.batch_pods.forget_stale(&self.inotify, now);
            self.batch_pods.refresh(cgroup, resources, now);
            self.batch_pods
                .apply_limits(cgroup, &mut self.writer, &self.inotify);
        }
    }

    fn needs_own_idle_class(
        &self,
        cgroup: &Cgroup,
        pod: &Pod,
        class: PodClass,
        now: Moment,
    ) -> bool {
        let is_covered_by_root = class.idle_root && self.root_idle_class.covers_pods(now);
        if !class.idle_pods || is_covered_by_root || pod.is_system() {
            return false;
        }

        // Kubelet's own write of the weight fails on an idle cgroup, and it then skips the limits
        // that come after. Kubelet has finished with a pod's cgroup once that has a child.
        let children = self.writer.tree().mounts.cpu.children(cgroup);
        !children.is_empty()
    }

    /// Sets or clears a pod's idle class, and returns whether the pod is now meant to be idle.
    fn set_pod_idle_class(&mut self, pod: &Cgroup, wanted: bool) -> bool {
        let idle = wanted && !self.idle_class_hides_weight;
        self.writer.set(pod, CgroupSetting::Idle(idle));

        // Linux 6.1 shows an idle cgroup's weight as 0, which kubelet reads as a vast CPU request.
        let mounts = &self.writer.tree().mounts;
        if idle && mounts.cpu.v2 && mounts.shows_no_weight(pod) {
            self.idle_class_hides_weight = true;
            self.writer.set(pod, CgroupSetting::Idle(false));
            return false;
        }
        idle
    }

    /// Removes the quota, the idle class and the long slice, if Plimsoll set them. Batch pods keep
    /// their limits, which they asked for themselves.
    pub fn lift(&mut self) {
        if !self.in_force {
            return;
        }
        let failures_before = self.write_failures();
        let root = self.root();

        self.writer.set(&root, CgroupSetting::Quota(None));
        self.writer.set(&root, CgroupSetting::Idle(false));
        for pod in self.writer.tree().mounts.cpu.children(&root) {
            self.writer.set(&pod, CgroupSetting::Idle(false));
        }

        // Tell systemd even if the files were already right, since it may still hold older values.
        let cgroups = &self.writer.cgroups;
        if cgroups.systemd().is_some() {
            cgroups.notify_systemd(&root, CgroupSetting::Quota(None), Urgency::Immediate);
            cgroups.notify_systemd(&root, CgroupSetting::Idle(false), Urgency::Immediate);
            self.lifted_at = Some(clock::now());
        }
        self.root_idle_class.cancel_pending();

        let result = self.long_slice.withdraw(self.writer.tree());
        self.writer
            .failures
            .record("withdraw the long slice", result);

        // After a failure the settings stay in force, so that the next call tries again.
        self.in_force = self.write_failures() > failures_before;
        if self.in_force {
            self.ownership.set_marker();
        } else {
            self.ownership.remove_marker();
        }
    }

    /// Removes everything that any agent may have set: what [`Self::lift`] does, batch pods'
    /// limits and CPU bursts. Afterwards, [`Self::is_in_force`] is true only if a write failed.
    pub fn reset_all(&mut self) {
        let failures_before = self.write_failures();
        let tree = self.writer.tree().clone();

        self.assume_in_force();
        self.lift();

        // Kubelet gives a best-effort pod no limits, so every limit below the root can go.
        self.batch_pods.forget_all(&self.inotify);
        for cgroup in tree.mounts.cpu.descendants(&tree.best_effort) {
            self.writer.set(&cgroup, CgroupSetting::Quota(None));
            self.writer
                .set(&cgroup, CgroupSetting::Weight(Shares::LEAST));
            if let Ok(Some(_)) = tree.mounts.memory_limit(&cgroup) {
                self.writer.set(&cgroup, CgroupSetting::MemoryLimit(None));
            }
        }

        self.writer
            .failures
            .record("withdraw the CPU bursts", withdraw_bursts(tree));

        self.in_force = self.write_failures() > failures_before;
    }

    /// Waits until systemd has heard of every change. If it cannot be told, it may bring the old
    /// settings back, so they count as in force again.
    pub fn wait_for_systemd(&mut self) {
        if let Some(systemd) = self.writer.cgroups.systemd()
            && !systemd.flush()
        {
            self.mark_in_force();
        }
    }

    /// Records that the cgroups hold Plimsoll's settings. This must come before the first write, so
    /// that no crash can leave a setting without the ownership marker.
    fn mark_in_force(&mut self) {
        if !self.in_force {
            self.in_force = true;
            self.ownership.set_marker();
        }
    }

    fn root(&self) -> Cgroup {
        self.writer.tree().best_effort.clone()
    }

    fn is_root_idle(&self) -> bool {
        let tree = self.writer.tree();

        // A kernel before 5.15 has no `cpu.idle`, and so its root is never idle.
        tree.mounts
            .holds(&tree.best_effort, CgroupSetting::Idle(true))
            .unwrap_or(false)
    }
}

fn withdraw_bursts(tree: KubepodsTree) -> Result<()> {
    BurstLease::open(tree)?.withdraw_all()?;
    Ok(())
}
