//! Tells from inotify's events whether the kernel has refused a write to a CPU limit.
//!
//! A write that works raises `MODIFY`, and one that is refused does not. But opening with `O_TRUNC`
//! raises it too, so such a write is judged by whether the limit has changed.

use std::time::{Duration, SystemTime};

use rustix::fs::inotify::ReadFlags;

use crate::cgroup::{Cgroup, Error, Mounts};

/// One quota file, as it was when it was last closed.
pub(super) struct LimitWatch {
    cgroup: Cgroup,
    pub quota: Option<Duration>,
    truncated_at: SystemTime,
    modified: bool,
}

impl LimitWatch {
    pub(super) fn read(mounts: &Mounts, cgroup: &Cgroup) -> Result<Self, Error> {
        Ok(Self {
            cgroup: cgroup.clone(),
            quota: mounts.quota_time(cgroup)?,
            truncated_at: mounts.quota_truncated_at(cgroup)?,
            modified: false,
        })
    }

    /// Takes the file's next event, and says whether it ends a write that did not work.
    pub(super) fn was_refused(&mut self, event: ReadFlags, mounts: &Mounts) -> bool {
        self.modified |= event.contains(ReadFlags::MODIFY);
        if !event.contains(ReadFlags::CLOSE_WRITE) {
            return false;
        }

        // The container may have ended meanwhile.
        let Ok(after) = Self::read(mounts, &self.cgroup) else {
            return false;
        };
        let was_truncated = after.truncated_at != self.truncated_at;
        let refused = !self.modified || (was_truncated && after.quota == self.quota);
        *self = after;
        refused
    }
}
