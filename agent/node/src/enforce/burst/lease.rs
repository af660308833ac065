//! The lease that lets the burst guard withdraw the CPU bursts when their agent cannot.
//!
//! The agent and the guard are separate processes, which communicate through the kubepods cgroup:
//!
//! - The agent keeps renewing an extended attribute, which holds the time at which the lease
//!   expires. Once that time has passed, the guard withdraws the bursts.
//! - The guard holds a shared `flock` on the directory, from which the agent knows that a guard is
//!   running.

use std::{
    fs::{File, TryLockError},
    io,
    time::Duration,
};

use plimsoll_core::model::Moment;
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use super::markers::{self, BURST_ATTRIBUTE, FORMAT_VERSION, MAX_VALUE_BYTES};
use crate::cgroup::{Error, KubepodsTree};

const LEASE_DURATION: Duration = Duration::from_secs(5);

/// A handle on the lease of one kubepods tree, for the agent or for the guard.
pub struct BurstLease {
    tree: KubepodsTree,
    kubepods_dir: File,
}

impl BurstLease {
    pub fn open(tree: KubepodsTree) -> io::Result<Self> {
        let kubepods_dir = File::open(tree.mounts.cpu.dir(&tree.kubepods))?;
        Ok(Self { tree, kubepods_dir })
    }

    pub fn tree(&self) -> &KubepodsTree {
        &self.tree
    }

    /// Whether there is a lease at all, expired or not. [`Self::withdraw_all`] removes it.
    pub(super) fn exists(&self) -> bool {
        self.expiry().is_some()
    }

    pub fn has_expired(&self, now: Moment) -> bool {
        self.expiry().is_some_and(|expiry| expiry < now)
    }

    /// Creates or extends the lease. Its value is the version, and then the expiry in nanoseconds
    /// on the monotonic clock.
    pub(super) fn renew(&self, now: Moment) -> io::Result<()> {
        let expiry = now + LEASE_DURATION;
        let value = format!("{FORMAT_VERSION} {}", expiry.as_nanos());

        fsetxattr(
            &self.kubepods_dir,
            BURST_ATTRIBUTE,
            value.as_bytes(),
            XattrFlags::empty(),
        )?;
        Ok(())
    }

    /// Returns when the lease expires, or `None` if there is no lease.
    fn expiry(&self) -> Option<Moment> {
        let mut buffer = [0; MAX_VALUE_BYTES];
        let length = fgetxattr(&self.kubepods_dir, BURST_ATTRIBUTE, &mut buffer).ok()?;
        let value = buffer.get(..length)?;

        // A lease that cannot be parsed counts as long expired.
        Some(parse_expiry(value).unwrap_or(Moment::from_nanos(0)))
    }

    /// Shows agents that a guard is running, until this handle is dropped or the process dies.
    pub fn register_guard(&self) -> io::Result<()> {
        self.kubepods_dir.lock_shared()
    }

    pub fn unregister_guard(&self) -> io::Result<()> {
        self.kubepods_dir.unlock()
    }

    pub(super) fn has_guard(&self) -> bool {
        // A guard's shared lock makes an exclusive one fail.
        let attempt = self.kubepods_dir.try_lock();
        let _ = self.kubepods_dir.unlock();
        matches!(attempt, Err(TryLockError::WouldBlock))
    }

    /// Withdraws every burst that any agent has set, and no other, and then removes the lease.
    /// Returns the number of pods that were marked as having bursts.
    pub fn withdraw_all(&self) -> Result<usize, Error> {
        let mounts = &self.tree.mounts;
        let mut marked_pods = self.tree.pods(&mounts.cpu);
        marked_pods.retain(|pod| markers::is_pod_marked(mounts, &pod.cgroup));

        // A failure in one pod must not leave the other pods with their bursts.
        let mut first_error = None;
        for pod in &marked_pods {
            if let Err(error) = markers::withdraw_from_pod(mounts, &pod.cgroup) {
                first_error.get_or_insert(error);
            }
        }

        // After a failure the lease stays, so that its expiry leads to another attempt.
        if let Some(error) = first_error {
            return Err(error);
        }
        let _ = fremovexattr(&self.kubepods_dir, BURST_ATTRIBUTE);
        Ok(marked_pods.len())
    }
}

fn parse_expiry(value: &[u8]) -> Option<Moment> {
    let text = str::from_utf8(value).ok()?;
    let nanos = text.strip_prefix(FORMAT_VERSION)?.strip_prefix(' ')?;
    Some(Moment::from_nanos(nanos.parse().ok()?))
}
