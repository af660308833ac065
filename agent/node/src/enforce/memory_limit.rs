//! Writes a cgroup's memory limit, without letting the cgroup hold up the control thread.
//!
//! If a cgroup uses more than its new limit, the kernel reclaims the rest inside the write. That
//! can take many seconds, so every write here has a time limit.
//!
//! Cgroup v2 sets the limit first, so an interrupted write has done its job. Cgroup v1 sets it only
//! once usage is below it, which never happens while the cgroup fills the page cache faster than
//! the kernel empties it. There the limit comes down in steps, and each step is kept.

use std::time::{Duration, Instant};

use plimsoll_core::model::Bytes;

use super::interrupt::InterruptTimer;
use crate::cgroup::{Cgroup, CgroupSetting, Error, Mounts};

/// How long one cgroup may hold up the control thread.
const TIME_LIMIT: Duration = Duration::from_millis(50);
/// The time limit during a backoff. It is enough for a write that has nothing to reclaim.
const BACKOFF_TIME_LIMIT: Duration = Duration::from_millis(1);
/// A backoff follows each write that takes the whole [`TIME_LIMIT`], so that a hundred cgroups over
/// their limits do not each take as long.
const BACKOFF: Duration = Duration::from_millis(500);

/// The kernel reclaims 32 pages between two attempts to set a v1 limit, so one pass can free this.
const V1_STEP: Bytes = Bytes(128 << 10);
/// The first step is this far above the usage, which may grow between the reading and the write.
const V1_HEADROOM: Bytes = Bytes(32 << 20);

/// Writes memory limits, and remembers the backoff between writes.
#[derive(Default)]
pub(super) struct MemoryLimitWriter {
    backoff_until: Option<Instant>,
}

impl MemoryLimitWriter {
    /// Sets the limit. If the time runs out, this fails, and a later call goes on from there.
    pub(super) fn write(
        &mut self,
        mounts: &Mounts,
        cgroup: &Cgroup,
        limit: Bytes,
    ) -> Result<(), Error> {
        let started_at = Instant::now();
        let is_backing_off = self.backoff_until.is_some_and(|until| started_at < until);
        let time_limit = if is_backing_off {
            BACKOFF_TIME_LIMIT
        } else {
            TIME_LIMIT
        };

        let result = write_within(time_limit, mounts, cgroup, limit);

        if !is_backing_off && started_at.elapsed() >= TIME_LIMIT {
            self.backoff_until = Some(Instant::now() + BACKOFF);
        }
        result
    }
}

fn write_within(
    time_limit: Duration,
    mounts: &Mounts,
    cgroup: &Cgroup,
    wanted: Bytes,
) -> Result<(), Error> {
    let deadline = Instant::now() + time_limit;
    let _timer = InterruptTimer::start(time_limit).map_err(Error::NoTimer)?;
    let is_v2 = mounts.memory_hierarchy()?.v2;

    loop {
        let limit = if is_v2 {
            wanted
        } else {
            let current = mounts.memory_limit(cgroup)?;
            next_v1_limit(wanted, current, mounts.charged_memory(cgroup)?)
        };

        match mounts.write(cgroup, CgroupSetting::MemoryLimit(Some(limit))) {
            Ok(()) if limit == wanted => return Ok(()),
            Ok(()) => {}
            Err(error) if error.is_interrupted() => {}
            Err(error) => return Err(error),
        }

        if Instant::now() >= deadline {
            return Err(Error::StillReclaiming(mounts.memory_limit_file(cgroup)?));
        }
    }
}

/// Returns the next limit to write on the way to `wanted`, given the `current` one, if any.
fn next_v1_limit(wanted: Bytes, current: Option<Bytes>, usage: Bytes) -> Bytes {
    if usage <= wanted {
        return wanted;
    }

    let mut next = usage + V1_HEADROOM;
    if let Some(current) = current {
        next = next.min(current - V1_STEP);
    }
    next.max(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn mib(count: u64) -> Bytes {
        Bytes(count << 20)
    }

    #[test]
    fn a_cgroup_within_its_limit_gets_it_in_one_write() {
        assert_eq!(next_v1_limit(mib(16), None, mib(1)), mib(16));
        assert_eq!(next_v1_limit(mib(64), Some(mib(32)), mib(32)), mib(64));
    }

    #[test]
    fn a_cgroup_past_its_limit_is_first_kept_from_growing() {
        assert_eq!(next_v1_limit(mib(64), None, mib(500)), mib(532));
        assert_eq!(next_v1_limit(mib(64), Some(mib(900)), mib(500)), mib(532));
    }

    #[test]
    fn the_limit_then_falls_by_steps_and_never_below_the_wanted_one() {
        let at_its_limit = |usage| next_v1_limit(mib(64), Some(usage), usage);

        assert_eq!(at_its_limit(mib(500)), mib(500) - V1_STEP);
        assert_eq!(at_its_limit(mib(64) + Bytes(4096)), mib(64));
    }
}
