//! Sets the limits of batch pods, and of each new container before its process starts.
//!
//! A *batch pod* asks for the extended resources `batch-cpu` and `batch-memory`. Kubelet treats it
//! as BestEffort and sets no limits, so Plimsoll sets them.
//!
//! The runtime creates a container's cgroup, writes "no limit" to it, and only then starts the
//! process. Kubelet reports the container's ID later still. Until it does, the container is
//! *unreported*. Inotify reports both of the runtime's steps, and an unreported container gets
//! provisional limits after each.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use plimsoll_core::model::{BatchPod, BatchSpec, CpuBandwidth, Moment};
use plimsoll_runtime::FailureLog;
use rustix::{fs::inotify::WatchFlags, io::Errno};

use super::writer::LoggingWriter;
use crate::{
    cgroup::{Cgroup, CgroupSetting, Mounts, Shares},
    enforce::{
        inotify::{Inotify, WatchId},
        systemd::Urgency,
    },
};

/// A batch pod is refreshed every few seconds. One that has not been for this long has ended, or
/// is no longer under a policy.
const STALE_AFTER: Duration = Duration::from_secs(30);

/// The batch pods whose limits are being enforced.
///
/// Their watches are on the Enforcer's inotify instance, which the methods take as an argument.
#[derive(Default)]
pub(super) struct BatchPods {
    by_cgroup: BTreeMap<Cgroup, TrackedPod>,
    watch_failures: FailureLog,
}

impl BatchPods {
    /// Starts to track the pod, or updates its resources.
    pub(super) fn refresh(&mut self, cgroup: &Cgroup, resources: &BatchPod, now: Moment) {
        let pod = self.by_cgroup.entry(cgroup.clone()).or_default();
        pod.resources.clone_from(resources);
        pod.refreshed_at = now;
    }

    /// Returns the cgroup of the pod to which a watch belongs.
    pub(super) fn owner_of(&self, watch: WatchId) -> Option<&Cgroup> {
        self.by_cgroup
            .iter()
            .find(|(_, pod)| pod.watches.contains(&watch))
            .map(|(cgroup, _)| cgroup)
    }

    pub(super) fn forget_stale(&mut self, inotify: &Inotify, now: Moment) {
        self.forget_if(inotify, |pod| now.since(pod.refreshed_at) >= STALE_AFTER);
    }

    pub(super) fn forget_all(&mut self, inotify: &Inotify) {
        self.forget_if(inotify, |_| true);
    }

    fn forget_if(&mut self, inotify: &Inotify, should_forget: impl Fn(&TrackedPod) -> bool) {
        for (_, mut pod) in self.by_cgroup.extract_if(.., |_, pod| should_forget(pod)) {
            pod.replace_watches(inotify, BTreeSet::new());
        }
    }

    /// Gives a tracked pod and each of its containers their limits.
    pub(super) fn apply_limits(
        &mut self,
        cgroup: &Cgroup,
        writer: &mut LoggingWriter,
        inotify: &Inotify,
    ) {
        let Some(pod) = self.by_cgroup.get_mut(cgroup) else {
            return;
        };

        for limit in limits_of(pod.resources.whole) {
            writer.set(cgroup, limit);
        }

        // Watch the pod before listing its containers, so that no container is missed.
        let mounts = &writer.tree().mounts;
        pod.update_watches(cgroup, mounts, inotify, &mut self.watch_failures);

        let unreported = pod.limit_reported_containers(cgroup, writer);
        if unreported != pod.unreported {
            pod.unreported = unreported;

            let mounts = &writer.tree().mounts;
            pod.update_watches(cgroup, mounts, inotify, &mut self.watch_failures);
        }

        pod.limit_unreported_containers(cgroup, writer);
    }
}

/// What is known of one batch pod.
#[derive(Default)]
struct TrackedPod {
    resources: BatchPod,
    refreshed_at: Moment,
    /// The cgroups of the containers whose IDs kubelet has not reported yet.
    unreported: BTreeSet<Cgroup>,
    watches: BTreeSet<WatchId>,
}

impl TrackedPod {
    /// Sets the weight and the limits of each container that kubelet has reported. Returns the
    /// cgroups of the other containers.
    fn limit_reported_containers(
        &self,
        pod_cgroup: &Cgroup,
        writer: &mut LoggingWriter,
    ) -> BTreeSet<Cgroup> {
        let mut unreported = writer.tree().containers_after_sandbox(pod_cgroup);

        for container in &self.resources.containers {
            let Some(cgroup) = writer.tree().container(pod_cgroup, &container.id) else {
                continue;
            };
            unreported.remove(&cgroup);

            let weight = Shares::for_request(container.spec.cpu_request);
            writer.set(&cgroup, CgroupSetting::Weight(weight));

            let was_unreported = self.unreported.contains(&cgroup);
            for limit in limits_of(container.spec) {
                let written = writer.set(&cgroup, limit);

                // The provisional limit may have been right. Systemd has not heard of that one,
                // and would reset it on a reload.
                if was_unreported && !written {
                    writer
                        .cgroups
                        .notify_systemd(&cgroup, limit, Urgency::Immediate);
                }
            }
        }
        unreported
    }

    /// Gives provisional limits to the containers that kubelet has not reported.
    fn limit_unreported_containers(&self, pod_cgroup: &Cgroup, writer: &mut LoggingWriter) {
        let has_cgroup = |id: &str| writer.tree().container(pod_cgroup, id).is_some();
        let Some(provisional) = self.resources.limits_for_unreported_container(has_cgroup) else {
            return;
        };

        for cgroup in &self.unreported {
            for limit in limits_of(provisional) {
                // The runtime is still setting the unit up, so systemd is not told yet.
                writer.set_file_only(cgroup, limit);
            }
        }
    }

    /// Watches the pod for new containers, and its unreported containers for writes to their
    /// limits. Any other watch of the pod's is removed.
    fn update_watches(
        &mut self,
        pod_cgroup: &Cgroup,
        mounts: &Mounts,
        inotify: &Inotify,
        failure_log: &mut FailureLog,
    ) {
        let mut watches = BTreeSet::new();
        let mut result = Ok(());

        for (path, flags) in self.paths_to_watch(pod_cgroup, mounts) {
            match inotify.add_watch(&path, flags) {
                Ok(watch) => {
                    watches.insert(watch);
                }
                // The cgroup has been removed, or does not exist yet in this hierarchy.
                Err(Errno::NOENT | Errno::NODEV) => {}
                Err(error) => result = Err(error),
            }
        }
        self.replace_watches(inotify, watches);

        failure_log.report(
            "watch a batch pod for new containers",
            result.context("raise fs.inotify.max_user_watches"),
        );
    }

    /// Lists what to watch. Writes are watched on single files and not on a cgroup's directory,
    /// because the cgroup's event files change all the time.
    fn paths_to_watch(&self, pod_cgroup: &Cgroup, mounts: &Mounts) -> Vec<(PathBuf, WatchFlags)> {
        let mut paths = vec![(mounts.cpu.dir(pod_cgroup), WatchFlags::CREATE)];
        for container in &self.unreported {
            paths.push((mounts.quota_file(container), WatchFlags::MODIFY));
        }

        if let Some(memory) = &mounts.memory {
            paths.push((memory.dir(pod_cgroup), WatchFlags::CREATE));
            for container in &self.unreported {
                if let Ok(limit_file) = mounts.memory_limit_file(container) {
                    paths.push((limit_file, WatchFlags::MODIFY));
                }
            }
        }
        paths
    }

    fn replace_watches(&mut self, inotify: &Inotify, watches: BTreeSet<WatchId>) {
        for obsolete in self.watches.difference(&watches) {
            inotify.remove_watch(*obsolete);
        }
        self.watches = watches;
    }
}

/// Lists the limits that `spec` has. A resource with no limit is left as it is, which is unlimited.
fn limits_of(spec: BatchSpec) -> Vec<CgroupSetting> {
    let mut limits = Vec::new();

    if spec.memory_limit.is_some() {
        limits.push(CgroupSetting::MemoryLimit(spec.memory_limit));
    }
    if spec.cpu_limit.is_some() {
        let quota = spec.cpu_limit.map(CpuBandwidth::with_default_period);
        limits.push(CgroupSetting::Quota(quota));
    }
    limits
}
