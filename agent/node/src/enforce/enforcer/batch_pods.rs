//! Watches batch pods' cgroups, so that a new container has limits before its process starts.
//!
//! The runtime makes a container's cgroup, writes "no limit" to it, and only then starts the
//! process. Kubelet reports the container's id later still.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::OwnedFd,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    fs::inotify::{self, WatchFlags},
    io::Errno,
};

use crate::cgroup::{Cgroup, Mounts};
use plimsoll_core::model::{BatchPod, Moment};

/// A governed pod is passed in every few seconds. One that is not has gone, or lost its policy.
const FORGET_AFTER: Duration = Duration::from_secs(30);

struct Watched {
    batch: BatchPod,
    governed_at: Moment,
    /// The containers' cgroups whose ids kubelet has not reported.
    newcomers: BTreeSet<Cgroup>,
    watches: BTreeSet<i32>,
}

/// The batch pods by their cgroups. Their watches are on the inotify instance that is passed in.
#[derive(Default)]
pub(super) struct BatchPods(BTreeMap<Cgroup, Watched>);

impl BatchPods {
    pub(super) fn remember(&mut self, pod: &Cgroup, batch: &BatchPod, now: Moment) {
        let watched = self.0.entry(pod.clone()).or_insert_with(|| Watched {
            batch: BatchPod::default(),
            governed_at: now,
            newcomers: BTreeSet::new(),
            watches: BTreeSet::new(),
        });
        watched.batch.clone_from(batch);
        watched.governed_at = now;
    }

    pub(super) fn get(&self, pod: &Cgroup) -> Option<&BatchPod> {
        self.0.get(pod).map(|watched| &watched.batch)
    }

    /// The pod that an inotify event is about.
    pub(super) fn owner_of(&self, watch: i32) -> Option<&Cgroup> {
        self.0
            .iter()
            .find(|(_, watched)| watched.watches.contains(&watch))
            .map(|(pod, _)| pod)
    }

    pub(super) fn newcomers(&self, pod: &Cgroup) -> BTreeSet<Cgroup> {
        self.0
            .get(pod)
            .map(|watched| watched.newcomers.clone())
            .unwrap_or_default()
    }

    /// Watches the pod for new containers, and these newcomers for writes to their limits.
    pub(super) fn watch(
        &mut self,
        changes: &OwnedFd,
        mounts: &Mounts,
        pod: &Cgroup,
        newcomers: BTreeSet<Cgroup>,
    ) -> Result<()> {
        let Some(watched) = self.0.get_mut(pod) else {
            return Ok(());
        };
        let mut watches = BTreeSet::new();
        let mut outcome = Ok(());
        for (path, flags) in paths_to_watch(mounts, pod, &newcomers) {
            match inotify::add_watch(changes, path, flags) {
                Ok(watch) => drop(watches.insert(watch)),
                Err(Errno::NOENT | Errno::NODEV) => {}
                Err(error) => outcome = Err(error),
            }
        }

        unwatch(changes, watched.watches.difference(&watches));
        watched.watches = watches;
        watched.newcomers = newcomers;
        outcome.context("raise fs.inotify.max_user_watches")
    }

    pub(super) fn forget_stale(&mut self, changes: &OwnedFd, now: Moment) {
        self.forget(changes, |watched| {
            now.since(watched.governed_at) >= FORGET_AFTER
        });
    }

    pub(super) fn forget_all(&mut self, changes: &OwnedFd) {
        self.forget(changes, |_| true);
    }

    fn forget(&mut self, changes: &OwnedFd, is_due: impl Fn(&Watched) -> bool) {
        for (_, watched) in self.0.extract_if(.., |_, watched| is_due(watched)) {
            unwatch(changes, &watched.watches);
        }
    }
}

/// Single files are watched for writes, since a cgroup's event files change all the time.
fn paths_to_watch(
    mounts: &Mounts,
    pod: &Cgroup,
    newcomers: &BTreeSet<Cgroup>,
) -> Vec<(PathBuf, WatchFlags)> {
    let mut paths = vec![(mounts.cpu.dir(pod), WatchFlags::CREATE)];
    paths.extend(
        newcomers
            .iter()
            .map(|each| (mounts.quota_file(each), WatchFlags::MODIFY)),
    );

    if let Some(memory) = &mounts.memory {
        paths.push((memory.dir(pod), WatchFlags::CREATE));
        let limits = newcomers
            .iter()
            .flat_map(|each| mounts.memory_limit_file(each));
        paths.extend(limits.map(|file| (file, WatchFlags::MODIFY)));
    }
    paths
}

/// The kernel keeps the watch on a file whose cgroup has gone, so each is removed by hand.
fn unwatch<'a>(changes: &OwnedFd, watches: impl IntoIterator<Item = &'a i32>) {
    for watch in watches {
        let _ = inotify::remove_watch(changes, *watch);
    }
}
