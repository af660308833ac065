//! What lets the bursts be taken away when their agent cannot: a mark on each such pod's cgroup,
//! and a lease on kubepods that the agent renews and a guard watches.

use std::{
    fs::{File, TryLockError},
    io,
    time::Duration,
};

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr, removexattr, setxattr};

use crate::cgroup::{Cgroup, Error, Tree};
use plimsoll_core::model::Moment;

/// Its value begins with its version. On kubepods the lease's end follows, on the monotonic clock.
const ATTRIBUTE: &str = "trusted.plimsoll.burst";
const VERSION: &str = "1";
/// On each cgroup that was given a burst: the version, then the microseconds that are Plimsoll's.
/// A marked pod without it is an earlier release's, and all its bursts are Plimsoll's.
const OWN_VALUES: &str = "trusted.plimsoll.burst.values";
const TERM: Duration = Duration::from_secs(5);

pub struct Lease {
    pub tree: Tree,
    kubepods: File,
}

impl Lease {
    pub fn on(tree: Tree) -> io::Result<Self> {
        Ok(Self {
            kubepods: File::open(tree.mounts.cpu.dir(&tree.kubepods))?,
            tree,
        })
    }

    /// Says whether it was still there.
    pub(super) fn renew(&self, now: Moment) -> io::Result<bool> {
        let (was_there, value) = (
            self.end().is_some(),
            format!("{VERSION} {}", (now + TERM).as_nanos()),
        );
        fsetxattr(
            &self.kubepods,
            ATTRIBUTE,
            value.as_bytes(),
            XattrFlags::empty(),
        )?;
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
        if self.own_values(pod).is_none() {
            self.set_attribute(pod, OWN_VALUES, VERSION)?;
        }
        self.set_attribute(pod, ATTRIBUTE, VERSION)
    }

    /// Sets the burst of a marked pod's cgroup, or of one of its containers'.
    pub(super) fn set_burst(&self, cgroup: &Cgroup, burst: Duration) -> anyhow::Result<()> {
        let before = self.tree.mounts.burst(cgroup)?;
        if before != burst {
            // Both values are recorded, since the agent may die before or after the write.
            let values = format!("{VERSION} {} {}", before.as_micros(), burst.as_micros());
            self.set_attribute(cgroup, OWN_VALUES, &values)?;
            self.tree.mounts.set_burst(cgroup, burst)?;
        }
        Ok(())
    }

    /// The burst that something else has given the cgroup, if any.
    pub(super) fn foreign_burst(&self, cgroup: &Cgroup) -> Option<Duration> {
        let burst = self.tree.mounts.burst(cgroup).ok()?;
        let is_own = self
            .own_values(cgroup)
            .is_some_and(|values| values.contains(&burst));
        (!burst.is_zero() && !is_own).then_some(burst)
    }

    fn own_values(&self, cgroup: &Cgroup) -> Option<Vec<Duration>> {
        let mut value = [0; 64];
        let length = getxattr(self.tree.mounts.cpu.dir(cgroup), OWN_VALUES, &mut value).ok()?;
        let words = str::from_utf8(value.get(..length)?)
            .ok()?
            .strip_prefix(VERSION)?;
        words
            .split_whitespace()
            .map(|word| word.parse().ok().map(Duration::from_micros))
            .collect()
    }

    fn set_attribute(&self, cgroup: &Cgroup, name: &str, value: &str) -> io::Result<()> {
        let dir = self.tree.mounts.cpu.dir(cgroup);
        Ok(setxattr(dir, name, value.as_bytes(), XattrFlags::empty())?)
    }

    fn is_marked(&self, pod: &Cgroup) -> bool {
        getxattr(self.tree.mounts.cpu.dir(pod), ATTRIBUTE, &mut [0; 8]).is_ok()
    }

    /// Takes Plimsoll's bursts from a pod, and leaves any other.
    pub(super) fn withdraw(&self, pod: &Cgroup) -> Result<(), Error> {
        if !self.is_marked(pod) {
            return Ok(());
        }
        let mounts = &self.tree.mounts;
        let all_are_own = self.own_values(pod).is_none();
        for cgroup in mounts.cpu.children(pod).iter().chain([pod]) {
            if all_are_own || self.foreign_burst(cgroup).is_none() {
                match mounts.set_burst(cgroup, Duration::ZERO) {
                    Err(error) if !error.is_gone() => return Err(error),
                    _ => {}
                }
            }
            if cgroup == pod {
                let _ = removexattr(mounts.cpu.dir(pod), ATTRIBUTE);
            }
            let _ = removexattr(mounts.cpu.dir(cgroup), OWN_VALUES);
        }
        Ok(())
    }

    /// Takes away every burst that an agent has set, and no other. Says from how many pods.
    pub fn withdraw_all(&self) -> Result<usize, Error> {
        let mut pods = self.tree.pods(&self.tree.mounts.cpu);
        pods.retain(|pod| self.is_marked(&pod.cgroup));
        pods.iter()
            .map(|pod| self.withdraw(&pod.cgroup))
            .fold(Ok(()), Result::and)?;
        let _ = fremovexattr(&self.kubepods, ATTRIBUTE);
        Ok(pods.len())
    }
}
