//! Gives the long slice to the threads of a best-effort cgroup, and takes it away.

use std::{fs, io};

use anyhow::{Context, Result, bail};

use super::sched_attr::{SchedAttr, ThreadId};
use crate::cgroup::{Cgroup, Hierarchy};

/// A thread can fork just before it is changed, so a withdrawal is repeated until it finds nothing.
const MAX_WITHDRAWAL_PASSES: usize = 10;

/// Gives the slice to every thread below a pod's cgroup. The kernel programs report any that this
/// misses, so one pass is enough.
pub(super) fn give_to_pod(hierarchy: &Hierarchy, pod: &Cgroup) -> Result<()> {
    let mut result = Ok(());
    for thread in list(hierarchy, pod) {
        result = result.and(give(thread, pod));
    }
    result
}

/// Gives the slice to one thread of `pod`, unless the thread has a scheduling policy of its own.
pub(super) fn give(thread: ThreadId, pod: &Cgroup) -> Result<()> {
    let change = || {
        let attr = SchedAttr::read(thread)?;
        if !attr.has_default_policy() || !is_below(thread, pod) {
            return Ok(false);
        }
        attr.set_long_slice()?;
        Ok(true)
    };
    unless_exited(change()).with_context(|| format!("thread {} of {}", thread.0, pod.name()))?;
    Ok(())
}

/// Takes the slice from every thread below `cgroup` that has it.
pub(super) fn withdraw(hierarchy: &Hierarchy, cgroup: &Cgroup) -> Result<()> {
    for _ in 0..MAX_WITHDRAWAL_PASSES {
        let mut has_changed_any = false;
        let mut failure = None;

        for thread in list(hierarchy, cgroup) {
            match unless_exited(withdraw_from(thread)) {
                Ok(has_changed) => has_changed_any |= has_changed,
                Err(error) => failure = Some((thread, error)),
            }
        }

        if let Some((thread, error)) = failure {
            return Err(error).context(format!("thread {} of {}", thread.0, cgroup.name()));
        }
        if !has_changed_any {
            return Ok(());
        }
    }
    bail!("new threads in {} keep inheriting the slice", cgroup.name())
}

/// Returns whether the thread had the slice.
fn withdraw_from(thread: ThreadId) -> io::Result<bool> {
    let attr = SchedAttr::read(thread)?;
    if !attr.has_long_slice() {
        return Ok(false);
    }
    attr.clear_long_slice()?;
    Ok(true)
}

/// A thread that has exited needs no change, and is no error.
fn unless_exited(has_changed: io::Result<bool>) -> io::Result<bool> {
    match has_changed {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(false),
        other => other,
    }
}

/// Lists the threads of a cgroup and of all below it.
fn list(hierarchy: &Hierarchy, top: &Cgroup) -> Vec<ThreadId> {
    let mut cgroups = hierarchy.descendants(top);
    cgroups.push(top.clone());

    let mut threads = Vec::new();
    for cgroup in cgroups {
        // A cgroup that cannot be read has been removed.
        let path = hierarchy.file(&cgroup, "tasks", "cgroup.threads");
        let text = fs::read_to_string(path).unwrap_or_default();
        threads.extend(text.lines().flat_map(str::parse).map(ThreadId));
    }

    // Cgroup v2 lists a thread of another PID namespace as zero.
    threads.retain(|thread| *thread != ThreadId::CALLER);
    threads
}

/// Checks that a thread is still in the pod, since its ID may have gone to an online pod's thread.
fn is_below(thread: ThreadId, pod: &Cgroup) -> bool {
    // The paths are relative to the agent's cgroup namespace, so only the pod's own name is compared.
    let paths = fs::read_to_string(format!("/proc/{}/cgroup", thread.0)).unwrap_or_default();
    paths.split(['/', '\n']).any(|name| name == pod.name())
}
