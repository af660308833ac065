//! Lifts the best-effort quota of an agent that was killed, and has no successor.
//!
//! The last quota may be at the floor, and would starve best-effort pods for good. The idle class
//! and the mark stay: the first starves nobody, and by the second the next agent takes over.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cgroup::{Knob, Tree};
use crate::enforce::{cgroups::Writer, claim::Claim};
use plimsoll_core::model::Moment;

/// Kubelet restarts a container that has crashed twice within this time.
const GRACE: Duration = Duration::from_secs(15);

pub struct OrphanedQuota {
    tree: Tree,
    claim: Claim,
    orphaned_since: Option<Moment>,
}

impl OrphanedQuota {
    pub fn watch(tree: Tree) -> Result<Self> {
        let root = tree.mounts.cpu.dir(&tree.best_effort);
        let claim = Claim::on(&root).with_context(|| format!("cannot open {}", root.display()))?;
        Ok(Self {
            tree,
            claim,
            orphaned_since: None,
        })
    }

    /// Says whether it lifted a quota. With `last_chance`, it does not wait for a successor.
    pub fn check(&mut self, now: Moment, last_chance: bool) -> Result<bool> {
        if !self.is_orphaned() {
            self.orphaned_since = None;
            return Ok(false);
        }
        let since = *self.orphaned_since.get_or_insert(now);
        if now.since(since) < GRACE && !last_chance {
            return Ok(false);
        }

        // An agent that starts at this instant finds the quota gone, and writes it again.
        let mut writer = Writer::new(self.tree.clone())?;
        let lifted = writer.ensure(&self.tree.best_effort, Knob::Quota(None))?;
        if let Some(systemd) = &writer.systemd {
            ensure!(
                systemd.flush(),
                "systemd was not told, and will put the quota back"
            );
        }
        Ok(lifted)
    }

    /// Whether the root has a quota of Plimsoll's, and no living agent holds its lock.
    fn is_orphaned(&mut self) -> bool {
        let quota = self.tree.mounts.quota(&self.tree.best_effort);
        if !matches!(quota, Ok(Some(_))) || !self.claim.is_marked() {
            return false;
        }

        let is_free = self.claim.take();
        self.claim.give_up();
        is_free
    }
}
