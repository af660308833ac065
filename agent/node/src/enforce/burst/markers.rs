//! The extended attributes that record which CPU bursts Plimsoll has set.
//!
//! The attributes are on the cgroups themselves. So any later agent, or the burst guard, can
//! withdraw Plimsoll's bursts and leave alone the *foreign* ones, which something else has set.

use std::{io, time::Duration};

use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::cgroup::{Cgroup, Error, Mounts};

/// The attribute that marks a pod's cgroup as having Plimsoll's bursts. Its value is the version.
/// On the kubepods cgroup, the attribute of this name holds the lease.
pub(super) const BURST_ATTRIBUTE: &str = "trusted.plimsoll.burst";
/// The attribute of each cgroup that was given a burst. Its value is the version, followed by the
/// bursts that count as Plimsoll's own, in microseconds.
const OWN_BURSTS_ATTRIBUTE: &str = "trusted.plimsoll.burst.values";

/// The version of the format, with which each attribute's value begins.
pub(super) const FORMAT_VERSION: &str = "1";
pub(super) const MAX_VALUE_BYTES: usize = 64;
const MAX_MARKER_BYTES: usize = 8;

/// Marks a pod as having Plimsoll's bursts. This must come before the first write of a burst, so
/// that no crash can leave a burst unmarked.
pub(super) fn mark_pod(mounts: &Mounts, pod: &Cgroup) -> io::Result<()> {
    // Begin with an empty list of own bursts, since a marked pod with no list owns all of them.
    if own_bursts(mounts, pod).is_none() {
        set_attribute(mounts, pod, OWN_BURSTS_ATTRIBUTE, FORMAT_VERSION)?;
    }
    set_attribute(mounts, pod, BURST_ATTRIBUTE, FORMAT_VERSION)
}

pub(super) fn is_pod_marked(mounts: &Mounts, pod: &Cgroup) -> bool {
    let mut value = [0; MAX_MARKER_BYTES];
    getxattr(mounts.cpu.dir(pod), BURST_ATTRIBUTE, &mut value).is_ok()
}

/// Sets the burst of a marked pod's cgroup, or of one of its containers, and records it as
/// Plimsoll's own.
pub(super) fn set_own_burst(
    mounts: &Mounts,
    cgroup: &Cgroup,
    burst: Duration,
) -> anyhow::Result<()> {
    let previous = mounts.burst(cgroup)?;
    if previous == burst {
        return Ok(());
    }

    // Record both values, since the agent may die either before or after the write.
    let own_bursts = format!(
        "{FORMAT_VERSION} {} {}",
        previous.as_micros(),
        burst.as_micros()
    );
    set_attribute(mounts, cgroup, OWN_BURSTS_ATTRIBUTE, &own_bursts)?;

    mounts.set_burst(cgroup, burst)?;
    Ok(())
}

/// Returns the cgroup's burst if it has one that Plimsoll did not set.
pub(super) fn foreign_burst(mounts: &Mounts, cgroup: &Cgroup) -> Option<Duration> {
    let burst = mounts.burst(cgroup).ok()?;
    let is_own = own_bursts(mounts, cgroup).is_some_and(|own| own.contains(&burst));

    if burst.is_zero() || is_own {
        None
    } else {
        Some(burst)
    }
}

/// Removes Plimsoll's bursts and attributes from a pod and its containers. Foreign bursts stay.
pub(super) fn withdraw_from_pod(mounts: &Mounts, pod: &Cgroup) -> Result<(), Error> {
    if !is_pod_marked(mounts, pod) {
        return Ok(());
    }

    // An earlier release marked pods but kept no list. All of such a pod's bursts are Plimsoll's.
    let owns_all_bursts = own_bursts(mounts, pod).is_none();

    for cgroup in containers_then_pod(mounts, pod) {
        let is_own = owns_all_bursts || foreign_burst(mounts, &cgroup).is_none();
        if is_own
            && let Err(error) = mounts.set_burst(&cgroup, Duration::ZERO)
            && !error.is_gone()
        {
            return Err(error);
        }

        // The pod's marker goes before its list, so that the pod never seems to own all bursts.
        let dir = mounts.cpu.dir(&cgroup);
        if cgroup == *pod {
            let _ = removexattr(&dir, BURST_ATTRIBUTE);
        }
        let _ = removexattr(&dir, OWN_BURSTS_ATTRIBUTE);
    }
    Ok(())
}

/// Lists the cgroups in which a pod can have a burst: each container's, and last the pod's own.
pub(super) fn containers_then_pod(mounts: &Mounts, pod: &Cgroup) -> Vec<Cgroup> {
    let mut cgroups = mounts.cpu.children(pod);
    cgroups.push(pod.clone());
    cgroups
}

/// Reads the cgroup's list of Plimsoll's own bursts. `None` means that it has no readable list.
fn own_bursts(mounts: &Mounts, cgroup: &Cgroup) -> Option<Vec<Duration>> {
    let mut buffer = [0; MAX_VALUE_BYTES];
    let length = getxattr(mounts.cpu.dir(cgroup), OWN_BURSTS_ATTRIBUTE, &mut buffer).ok()?;
    let text = str::from_utf8(buffer.get(..length)?).ok()?;

    let mut bursts = Vec::new();
    for micros in text.strip_prefix(FORMAT_VERSION)?.split_whitespace() {
        bursts.push(Duration::from_micros(micros.parse().ok()?));
    }
    Some(bursts)
}

fn set_attribute(mounts: &Mounts, cgroup: &Cgroup, name: &str, value: &str) -> io::Result<()> {
    let dir = mounts.cpu.dir(cgroup);
    setxattr(dir, name, value.as_bytes(), XattrFlags::empty())?;
    Ok(())
}
