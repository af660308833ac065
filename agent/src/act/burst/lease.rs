//! What lets the bursts be taken away when their agent cannot: a mark on each such pod's cgroup,
//! and a lease on kubepods that the agent renews and a guard watches.

use std::{
    fs::{File, TryLockError},
    io,
    time::Duration,
};

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr, removexattr, setxattr};

use crate::{
    cgroup::{Cgroup, Error, Tree},
    model::Moment,
};

/// Its value begins with its version. On kubepods the lease's end follows, on the monotonic clock.
const ATTRIBUTE: &str = "trusted.plimsoll.burst";
const VERSION: &str = "1";
const TERM: Duration = Duration::from_secs(5);

pub(crate) struct Lease {
    pub tree: Tree,
    kubepods: File,
}

impl Lease {
    pub fn on(tree: Tree) -> io::Result<Self> {
        Ok(Self { kubepods: File::open(tree.mounts.cpu.dir(&tree.kubepods))?, tree })
    }

    /// Says whether it was still there.
    pub(super) fn renew(&self, now: Moment) -> io::Result<bool> {
        let (was_there, value) =
            (self.end().is_some(), format!("{VERSION} {}", (now + TERM).as_nanos()));
        fsetxattr(&self.kubepods, ATTRIBUTE, value.as_bytes(), XattrFlags::empty())?;
        Ok(was_there)
    }

    /// One that cannot be read has ended.
    fn end(&self) -> Option<Moment> {
        let mut value = [0; 64];
        let length = fgetxattr(&self.kubepods, ATTRIBUTE, &mut value).ok()?;
        let text = str::from_utf8(value.get(..length)?).ok();
        let nanos =
            text.and_then(|text| text.strip_prefix(VERSION)?.strip_prefix(' ')?.parse().ok());
        Some(Moment::from_nanos(nanos.unwrap_or(0)))
    }

    pub fn has_run_out(&self, now: Moment) -> bool {
        self.end().is_some_and(|end| end < now)
    }

    /// Shows agents that a guard is there, until this is dropped or the process dies.
    pub fn stand_guard(&self) -> io::Result<()> {
        self.kubepods.lock_shared()
    }

    pub fn stand_down(&self) -> io::Result<()> {
        self.kubepods.unlock()
    }

    pub(super) fn is_guarded(&self) -> bool {
        let tried = self.kubepods.try_lock();
        let _ = self.kubepods.unlock();
        matches!(tried, Err(TryLockError::WouldBlock))
    }

    /// Call it before the first write, so that no crash can leave a burst unmarked.
    pub(super) fn mark(&self, pod: &Cgroup) -> io::Result<()> {
        Ok(setxattr(
            self.tree.mounts.cpu.dir(pod),
            ATTRIBUTE,
            VERSION.as_bytes(),
            XattrFlags::empty(),
        )?)
    }

    pub(super) fn withdraw(&self, pod: &Cgroup) -> Result<(), Error> {
        let mounts = &self.tree.mounts;
        for cgroup in mounts.cpu.children(pod).iter().map(|child| &child.0).chain([pod]) {
            mounts
                .set_burst(cgroup, Duration::ZERO)
                .or_else(|it| if it.is_gone() { Ok(()) } else { Err(it) })?;
        }
        let _ = removexattr(mounts.cpu.dir(pod), ATTRIBUTE);
        Ok(())
    }

    /// Takes away every burst that an agent has set, and no other. Says from how many pods.
    pub fn withdraw_all(&self) -> Result<usize, Error> {
        let cpu = &self.tree.mounts.cpu;
        let mut pods = self.tree.pods(cpu);
        pods.retain(|pod| getxattr(cpu.dir(&pod.cgroup), ATTRIBUTE, &mut [0; 8]).is_ok());
        pods.iter().map(|pod| self.withdraw(&pod.cgroup)).fold(Ok(()), Result::and)?;
        let _ = fremovexattr(&self.kubepods, ATTRIBUTE);
        Ok(pods.len())
    }
}
