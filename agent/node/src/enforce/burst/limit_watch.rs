//! Detects, from inotify events, that the kernel has refused another process's write of a CPU
//! limit.
//!
//! The kernel refuses a quota below the cgroup's burst, so a burst can keep kubelet from lowering a
//! limit. The burst must then be withdrawn, so that kubelet's next attempt succeeds.
//!
//! A successful write raises `MODIFY`, and a refused one does not. But opening the file with
//! `O_TRUNC` raises `MODIFY` too, so such a write counts as refused if the limit has not changed.

use std::time::{Duration, SystemTime};

use rustix::fs::inotify::ReadFlags;

use crate::cgroup::{Cgroup, Error, Mounts};

/// The state of one cgroup's quota file, as of the last time that a writer closed it.
pub(super) struct LimitWatch {
    cgroup: Cgroup,
    /// The CPU time allowed in each period. `None` means no limit.
    pub(super) quota: Option<Duration>,
    truncated_at: SystemTime,
    /// Whether a `MODIFY` event has arrived since the file was last closed.
    saw_modify: bool,
}

impl LimitWatch {
    pub(super) fn read(mounts: &Mounts, cgroup: &Cgroup) -> Result<Self, Error> {
        Ok(Self {
            cgroup: cgroup.clone(),
            quota: mounts.quota_time(cgroup)?,
            truncated_at: mounts.quota_truncated_at(cgroup)?,
            saw_modify: false,
        })
    }

    /// Consumes the file's next event. Returns true if the event ends a write that was refused.
    pub(super) fn detect_refusal(&mut self, event: ReadFlags, mounts: &Mounts) -> bool {
        if event.contains(ReadFlags::MODIFY) {
            self.saw_modify = true;
        }
        if !event.contains(ReadFlags::CLOSE_WRITE) {
            return false;
        }

        // The container may have ended meanwhile.
        let Ok(after) = Self::read(mounts, &self.cgroup) else {
            return false;
        };

        let was_truncated = after.truncated_at != self.truncated_at;
        let was_only_truncated = was_truncated && after.quota == self.quota;
        let was_refused = !self.saw_modify || was_only_truncated;

        *self = after;
        was_refused
    }
}
