//! Removal of the best-effort quota of an agent that was killed and has no successor.
//!
//! The agent's last quota may be at its minimum, and would starve best-effort pods forever. So the
//! burst guard, which is a separate process, removes it. The idle class and the long slice stay,
//! since they starve nobody. So does the ownership marker, which tells the next agent to take over.

use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_core::model::Moment;

use super::{cgroups::CgroupWriter, ownership::RootOwnership};
use crate::cgroup::{CgroupSetting, KubepodsTree};

/// How long to wait for a new agent. Within this time, kubelet restarts even a container that has
/// crashed twice.
const GRACE_PERIOD: Duration = Duration::from_secs(15);

/// Detects a quota whose agent has died, and removes it after a grace period.
pub struct OrphanedQuota {
    tree: KubepodsTree,
    ownership: RootOwnership,
    orphaned_since: Option<Moment>,
}

impl OrphanedQuota {
    pub fn watch(tree: KubepodsTree) -> Result<Self> {
        Ok(Self {
            ownership: RootOwnership::open(&tree)?,
            tree,
            orphaned_since: None,
        })
    }

    /// Removes the quota if it has been orphaned for the grace period, and returns whether it did.
    /// A caller that is about to exit passes `skip_grace_period`, since it cannot check again.
    pub fn lift_if_due(&mut self, now: Moment, skip_grace_period: bool) -> Result<bool> {
        if !self.is_orphaned() {
            self.orphaned_since = None;
            return Ok(false);
        }

        let orphaned_since = *self.orphaned_since.get_or_insert(now);
        if now.since(orphaned_since) < GRACE_PERIOD && !skip_grace_period {
            return Ok(false);
        }

        // Racing with a new agent is harmless: it finds the quota gone, and writes it again.
        let mut writer = CgroupWriter::new(self.tree.clone())?;
        let lifted = writer.set(&self.tree.best_effort, CgroupSetting::Quota(None))?;
        if let Some(systemd) = writer.systemd() {
            ensure!(
                systemd.flush(),
                "systemd was not told, and will put the quota back"
            );
        }
        Ok(lifted)
    }

    /// Whether the root has a quota that Plimsoll set, and no running agent holds the root's lock.
    fn is_orphaned(&mut self) -> bool {
        let quota = self.tree.mounts.quota(&self.tree.best_effort);
        let has_quota = matches!(quota, Ok(Some(_)));
        if !has_quota || !self.ownership.has_marker() {
            return false;
        }

        // The only way to test an `flock` is to take it.
        let lock_was_free = self.ownership.try_lock();
        self.ownership.unlock();
        lock_was_free
    }
}
