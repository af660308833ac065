//! CPU burst, which lets a container save unused quota and spend it above its CPU limit later.
//!
//! The burst is the only setting that Plimsoll ever writes for an online pod, that is, a pod that
//! is not best-effort. The Governor decides which pods get one, and [`BurstWriter`] applies that.
//!
//! The kernel refuses a quota below the burst, so a burst that outlived its agent could keep
//! kubelet from ever lowering a limit. Bursts are therefore set only under a [`BurstLease`]. A
//! separate process, the burst guard, withdraws them if the agent stops renewing that lease.

mod lease;
mod limit_watch;
mod markers;
mod pods;

use anyhow::{Context, Result};
use plimsoll_core::{
    decide::{BurstOutcome, Bursts},
    model::{Moment, PodUid},
};

pub use self::lease::BurstLease;
use self::pods::BurstingPods;
use super::{failures::WriteFailures, inotify::Inotify};
use crate::cgroup::{Cgroup, KubepodsTree};

// The obstacles that keep a node from setting any burst, as the user reads them.
const NO_KERNEL_SUPPORT: &str = "the kernel has no CPU burst, which needs Linux 5.14";
const NO_GUARD: &str =
    "the burst guard container is not running; set the chart's agent.burstGuard to true";
const NO_LEASE: &str = "its lease cannot be written to the kubepods cgroup";
const NO_INOTIFY: &str = "limits cannot be watched; raise fs.inotify.max_user_instances";

/// Keeps the CPU bursts of one kubepods tree as the Governor wants them.
pub struct BurstWriter {
    lease: BurstLease,
    /// Whether bursts may be set only while a burst guard is running.
    needs_guard: bool,
    /// The pods that have a burst. `None` while no burst is wanted, or none can be set.
    pods: Option<BurstingPods>,
    failures: WriteFailures,
}

impl BurstWriter {
    /// A guard is needed wherever there is a kubelet, whose writes a burst could make fail.
    pub fn new(tree: KubepodsTree, needs_guard: bool) -> Result<Self> {
        Ok(Self {
            lease: BurstLease::open(tree).context("cannot open the kubepods cgroup")?,
            needs_guard,
            pods: None,
            failures: WriteFailures::default(),
        })
    }

    pub fn write_failures(&self) -> u64 {
        self.failures.count()
    }

    /// Gives the `wanted` pods their bursts, and withdraws the bursts of all others. Each call also
    /// renews the lease, so calls must be frequent while any pod has a burst.
    pub fn apply<'a>(
        &mut self,
        wanted: &Bursts,
        cgroup_of: impl Fn(&PodUid) -> Option<&'a Cgroup>,
        now: Moment,
    ) -> BurstOutcome {
        if wanted.is_empty() {
            self.stop(now);
            return BurstOutcome::default();
        }

        match self.try_apply(wanted, cgroup_of, now) {
            Ok(outcome) => outcome,
            Err(obstacle) => {
                self.stop(now);
                BurstOutcome {
                    obstacle: Some(obstacle),
                    ..BurstOutcome::default()
                }
            }
        }
    }

    /// Applies the bursts, or returns the obstacle that rules out all of them.
    fn try_apply<'a>(
        &mut self,
        wanted: &Bursts,
        cgroup_of: impl Fn(&PodUid) -> Option<&'a Cgroup>,
        now: Moment,
    ) -> Result<BurstOutcome, &'static str> {
        if self.needs_guard && !self.lease.has_guard() {
            return Err(NO_GUARD);
        }
        if self.pods.is_none() {
            self.start()?;
        }

        let had_lease = self.lease.exists();
        self.lease.renew(now).map_err(|_| NO_LEASE)?;

        let pods = self.pods.as_mut().ok_or(NO_INOTIFY)?;
        if !had_lease {
            // The guard removes the lease when it withdraws the bursts, so write them again.
            pods.invalidate_all();
        }
        Ok(pods.reconcile(wanted, cgroup_of, now, &mut self.failures))
    }

    /// Prepares for the first burst. Leaves `pods` unset if no inotify instance can be created.
    fn start(&mut self) -> Result<(), &'static str> {
        let tree = self.lease.tree();
        if !tree.mounts.burst_file(&tree.kubepods).exists() {
            return Err(NO_KERNEL_SUPPORT);
        }

        // An earlier agent may have left bursts in pods that no longer ask for one.
        self.withdraw_all();

        if let Ok(inotify) = Inotify::new() {
            let mounts = self.lease.tree().mounts.clone();
            self.pods = Some(BurstingPods::new(mounts, inotify));
        }
        Ok(())
    }

    /// Withdraws this agent's bursts, or those that are left under an expired lease.
    fn stop(&mut self, now: Moment) {
        let was_started = self.pods.take().is_some();

        if was_started || self.lease.has_expired(now) {
            self.withdraw_all();
        }
    }

    fn withdraw_all(&mut self) {
        let result = match self.lease.withdraw_all() {
            Ok(_pod_count) => Ok(()),
            Err(error) => Err(error.into()),
        };

        let tree = self.lease.tree();
        pods::record_result(&mut self.failures, &tree.mounts, &tree.kubepods, result);
    }
}
