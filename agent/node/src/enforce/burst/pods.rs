//! Writes each pod's CPU burst to its cgroups, and keeps it in step with the pod's CPU limits.
//!
//! A burst is a share of a container's limit, so it must be written again when a container starts
//! or its limit changes. Inotify reports both.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use plimsoll_core::{
    decide::{BurstOutcome, Bursts},
    model::{BurstAllowance, Moment, PodUid},
};
use rustix::fs::inotify::WatchFlags;
use tracing::warn;

use super::{limit_watch::LimitWatch, markers};
use crate::{
    cgroup::{Cgroup, Mounts},
    enforce::{
        failures::WriteFailures,
        inotify::{Inotify, WatchId},
    },
};

/// How often a pod's bursts are read back. Inotify reports changes of a limit, but only this finds
/// a burst that something else has changed.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

/// What is known of one pod that should have a burst.
struct BurstingPod {
    cgroup: Cgroup,
    burst: BurstAllowance,
    /// Whether any container got a burst. A container needs a CPU limit to get one.
    has_burst: bool,
    /// When the cgroups were last brought up to date. `None` means that they need it now.
    synced_at: Option<Moment>,
    /// Whether something else has set a burst in this pod, which is then left alone.
    has_foreign_burst: bool,
    watches: BTreeSet<WatchId>,
}

impl BurstingPod {
    fn new(cgroup: Cgroup, burst: BurstAllowance) -> Self {
        Self {
            cgroup,
            burst,
            has_burst: false,
            synced_at: None,
            has_foreign_burst: false,
            watches: BTreeSet::new(),
        }
    }

    fn is_up_to_date(&self, wanted: BurstAllowance, now: Moment) -> bool {
        let is_fresh = self
            .synced_at
            .is_some_and(|synced_at| now.since(synced_at) < RESYNC_INTERVAL);
        self.burst == wanted && is_fresh
    }
}

/// The pods that should have a burst, and the inotify watches on their cgroups.
pub(super) struct BurstingPods {
    mounts: Mounts,
    by_uid: BTreeMap<PodUid, BurstingPod>,
    /// Reports new containers, and each attempt to write a CPU limit.
    inotify: Inotify,
    /// The state of each watched quota file.
    limit_watches: BTreeMap<WatchId, LimitWatch>,
}

impl BurstingPods {
    pub(super) fn new(mounts: Mounts, inotify: Inotify) -> Self {
        Self {
            mounts,
            by_uid: BTreeMap::new(),
            inotify,
            limit_watches: BTreeMap::new(),
        }
    }

    /// Makes the next call of [`Self::reconcile`] write every pod's burst again.
    pub(super) fn invalidate_all(&mut self) {
        for pod in self.by_uid.values_mut() {
            pod.synced_at = None;
        }
    }

    /// Gives the `wanted` pods their bursts, and withdraws the bursts of all others.
    pub(super) fn reconcile<'a>(
        &mut self,
        wanted: &Bursts,
        cgroup_of: impl Fn(&PodUid) -> Option<&'a Cgroup>,
        now: Moment,
        failures: &mut WriteFailures,
    ) -> BurstOutcome {
        // A pod whose burst got a new limit refused loses the burst, even if that is still wanted.
        let refused = self.handle_events();
        let should_burst = |uid: &PodUid| wanted.contains_key(uid) && !refused.contains(uid);

        let is_obsolete = |uid: &PodUid, pod: &mut BurstingPod| {
            !should_burst(uid) || cgroup_of(uid) != Some(&pod.cgroup)
        };
        let obsolete: Vec<_> = self.by_uid.extract_if(.., is_obsolete).collect();
        for (uid, mut pod) in obsolete {
            let result = self.withdraw(&mut pod);
            if !record_result(failures, &self.mounts, &pod.cgroup, result) {
                // Keep the pod, so that the next call tries again.
                self.by_uid.insert(uid, pod);
            }
        }

        for (uid, &burst) in wanted.iter() {
            if should_burst(uid)
                && let Some(cgroup) = cgroup_of(uid)
            {
                self.sync_pod(uid, cgroup, burst, now, failures);
            }
        }

        BurstOutcome {
            pods: self.by_uid.values().filter(|pod| pod.has_burst).count(),
            obstacle: None,
            refused,
        }
    }

    /// Consumes the queued inotify events, each of which makes its pod due for a sync. Returns the
    /// pods in which the kernel has refused a write of a CPU limit.
    fn handle_events(&mut self) -> Vec<PodUid> {
        let mut refused = Vec::new();

        self.inotify.drain(|event| {
            let mut pods = self.by_uid.iter_mut();
            let Some((uid, pod)) = pods.find(|(_, pod)| pod.watches.contains(&event.watch)) else {
                return;
            };
            pod.synced_at = None;

            if let Some(limit) = self.limit_watches.get_mut(&event.watch)
                && limit.detect_refusal(event.flags, &self.mounts)
            {
                refused.push(uid.clone());
            }
        });
        refused
    }

    /// Brings one pod's cgroups up to date, unless they are known to be.
    fn sync_pod(
        &mut self,
        uid: &PodUid,
        cgroup: &Cgroup,
        burst: BurstAllowance,
        now: Moment,
        failures: &mut WriteFailures,
    ) {
        let known = self.by_uid.get(uid);
        if known.is_some_and(|pod| pod.is_up_to_date(burst, now)) {
            return;
        }

        let mut pod = BurstingPod::new(cgroup.clone(), burst);
        if let Some(previous) = self.by_uid.remove(uid) {
            pod.has_foreign_burst = previous.has_foreign_burst;
            pod.watches = previous.watches;
        }

        let result = match self.find_foreign_burst(cgroup) {
            Some(foreign_burst) => self.yield_to_foreign_burst(&mut pod, foreign_burst),
            None => {
                pod.has_foreign_burst = false;
                self.write_bursts(&mut pod)
            }
        };
        if record_result(failures, &self.mounts, cgroup, result) {
            pod.synced_at = Some(now);
        }
        self.by_uid.insert(uid.clone(), pod);
    }

    fn find_foreign_burst(&self, pod: &Cgroup) -> Option<Duration> {
        markers::containers_then_pod(&self.mounts, pod)
            .iter()
            .find_map(|cgroup| markers::foreign_burst(&self.mounts, cgroup))
    }

    /// Withdraws Plimsoll's bursts from a pod in which something else has set one.
    fn yield_to_foreign_burst(&mut self, pod: &mut BurstingPod, burst: Duration) -> Result<()> {
        if !pod.has_foreign_burst {
            warn!(
                "{pod} has a CPU burst of {burst:?} that is not Plimsoll's, so it is left alone",
                pod = pod.cgroup.name()
            );
        }
        pod.has_foreign_burst = true;

        self.withdraw(pod)
    }

    /// Watches the pod's cgroups, and writes the burst of each container and of the pod itself.
    fn write_bursts(&mut self, pod: &mut BurstingPod) -> Result<()> {
        // Each watch goes into `pod.watches` at once, so that it is not leaked if a later step
        // fails. `needed_watches` collects the ones to keep at the end.
        let pod_dir = self.mounts.cpu.dir(&pod.cgroup);
        let new_container_watch = self.add_watch(&pod_dir, WatchFlags::CREATE)?;
        pod.watches.insert(new_container_watch);
        let mut needed_watches = BTreeSet::from([new_container_watch]);

        markers::mark_pod(&self.mounts, &pod.cgroup)?;

        let mut total_burst = Duration::ZERO;
        for cgroup in markers::containers_then_pod(&self.mounts, &pod.cgroup) {
            let Some(watch) = self.watch_quota_file(&cgroup)? else {
                continue;
            };
            pod.watches.insert(watch);
            needed_watches.insert(watch);

            let limit = LimitWatch::read(&self.mounts, &cgroup)?;
            let quota = limit.quota.unwrap_or_default();
            // An existing entry has followed every write so far, and may be in the middle of one.
            self.limit_watches.entry(watch).or_insert(limit);

            // The pod's own limit would throttle its containers, so the pod gets the sum of their
            // bursts, as far as its quota allows.
            let burst = if cgroup == pod.cgroup {
                total_burst.min(quota)
            } else {
                pod.burst.for_quota(quota)
            };
            markers::set_own_burst(&self.mounts, &cgroup, burst)?;
            total_burst += burst;
        }

        pod.has_burst = !total_burst.is_zero();
        self.replace_watches(pod, needed_watches);
        Ok(())
    }

    fn withdraw(&mut self, pod: &mut BurstingPod) -> Result<()> {
        self.replace_watches(pod, BTreeSet::new());
        markers::withdraw_from_pod(&self.mounts, &pod.cgroup)?;
        Ok(())
    }

    /// Watches for attempts to write the cgroup's CPU limit. Returns `None` if the cgroup is gone,
    /// because its container has ended.
    fn watch_quota_file(&self, cgroup: &Cgroup) -> Result<Option<WatchId>> {
        let quota_file = self.mounts.quota_file(cgroup);

        match self.add_watch(&quota_file, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE) {
            Ok(watch) => Ok(Some(watch)),
            Err(_) if self.mounts.cpu.id_of(cgroup).is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn add_watch(&self, path: &Path, flags: WatchFlags) -> Result<WatchId> {
        self.inotify
            .add_watch(path, flags)
            .context("cannot watch it; raise fs.inotify.max_user_watches")
    }

    fn replace_watches(&mut self, pod: &mut BurstingPod, watches: BTreeSet<WatchId>) {
        for obsolete in pod.watches.difference(&watches) {
            self.inotify.remove_watch(*obsolete);
            self.limit_watches.remove(obsolete);
        }
        pod.watches = watches;
    }
}

/// Records the result of changing the bursts at or below `cgroup`, and returns whether it
/// succeeded. A cgroup that has been removed needs nothing, so its failure counts as a success.
pub(super) fn record_result(
    failures: &mut WriteFailures,
    mounts: &Mounts,
    cgroup: &Cgroup,
    result: Result<()>,
) -> bool {
    if result.is_err() && mounts.cpu.id_of(cgroup).is_none() {
        return true;
    }

    let action = format_args!("set the CPU burst of {}", cgroup.name());
    failures.record(action, result).is_some()
}
