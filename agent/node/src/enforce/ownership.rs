//! Ownership of the best-effort root: which agent may write to it, and whose settings it holds.
//!
//! Two things on the root's directory record this. Neither depends on the state folder.
//!
//! - The *lock* is an `flock`, held by the one agent that may write. The kernel releases the lock
//!   when that agent dies.
//! - The *marker* is an extended attribute, which says that the cgroup's quota and idle class were
//!   set by Plimsoll. The marker outlives the agent, so that a successor knows what to clean up.

use std::fs::{File, TryLockError};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use crate::cgroup::KubepodsTree;

/// The name of the marker. Only root can set or see an attribute in the `trusted` namespace.
const MARKER: &str = "trusted.plimsoll";
/// The value of the marker, which is the version of its format.
const MARKER_VERSION: &[u8] = b"1";
const MAX_MARKER_BYTES: usize = 8;

/// A handle on the lock and the marker of the best-effort root.
pub(super) struct RootOwnership {
    root_dir: File,
    holds_lock: bool,
}

impl RootOwnership {
    pub(super) fn open(tree: &KubepodsTree) -> Result<Self> {
        let path = tree.mounts.cpu.dir(&tree.best_effort);
        let root_dir =
            File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;

        Ok(Self {
            root_dir,
            holds_lock: false,
        })
    }

    pub(super) fn holds_lock(&self) -> bool {
        self.holds_lock
    }

    /// Takes the lock. Returns false only if another process holds it.
    pub(super) fn try_lock(&mut self) -> bool {
        let is_held_by_other = matches!(self.root_dir.try_lock(), Err(TryLockError::WouldBlock));
        self.holds_lock = !is_held_by_other;
        self.holds_lock
    }

    pub(super) fn unlock(&mut self) {
        if self.root_dir.unlock().is_ok() {
            self.holds_lock = false;
        }
    }

    pub(super) fn has_marker(&self) -> bool {
        fgetxattr(&self.root_dir, MARKER, &mut [0; MAX_MARKER_BYTES]).is_ok()
    }

    /// Sets the marker, if possible. Without the marker, the next agent only reports the settings
    /// that this one leaves behind.
    pub(super) fn set_marker(&self) {
        let _ = fsetxattr(&self.root_dir, MARKER, MARKER_VERSION, XattrFlags::empty());
    }

    pub(super) fn remove_marker(&self) {
        let _ = fremovexattr(&self.root_dir, MARKER);
    }
}
