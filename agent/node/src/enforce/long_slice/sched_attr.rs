//! The system calls that read and set a thread's scheduling policy and time slice.

#![expect(
    unsafe_code,
    reason = "neither libc nor rustix wraps `sched_getattr` and `sched_setattr`"
)]

use std::io;

/// The slice that best-effort threads get.
///
/// The kernel's default is 0.7 to 3 ms, by its version and the number of CPUs. The odd last digit
/// tells Plimsoll's slice from one that a thread has chosen for itself.
const LONG_SLICE_NS: u64 = 4_000_001;
/// A `sched_runtime` of zero asks for the kernel's default.
const DEFAULT_SLICE_NS: u64 = 0;

const ATTR_BYTES: u32 = size_of::<libc::sched_attr>() as u32;

/// A thread's ID in the caller's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ThreadId(pub(super) u32);

impl ThreadId {
    /// The kernel takes zero for the calling thread.
    pub(super) const CALLER: Self = Self(0);
}

/// A thread's scheduling attributes, as they were read.
pub(super) struct SchedAttr {
    thread: ThreadId,
    attr: libc::sched_attr,
}

impl SchedAttr {
    pub(super) fn read(thread: ThreadId) -> io::Result<Self> {
        // SAFETY: the structure consists only of integers, for which zero is valid.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };

        // SAFETY: the kernel writes at most `ATTR_BYTES`, which is the size of `attr`.
        let result = unsafe {
            libc::syscall(
                libc::SYS_sched_getattr,
                thread.0,
                &raw mut attr,
                ATTR_BYTES,
                0,
            )
        };
        check(result)?;
        Ok(Self { thread, attr })
    }

    /// Whether the thread has chosen neither a policy nor `SCHED_RESET_ON_FORK`.
    pub(super) fn has_default_policy(&self) -> bool {
        self.attr.sched_policy == libc::SCHED_OTHER as u32 && self.attr.sched_flags == 0
    }

    pub(super) fn has_long_slice(&self) -> bool {
        self.attr.sched_runtime == LONG_SLICE_NS
    }

    /// Also sets `SCHED_BATCH`, under which the thread preempts nothing when it wakes.
    pub(super) fn set_long_slice(self) -> io::Result<()> {
        self.write(libc::SCHED_BATCH as u32, LONG_SLICE_NS)
    }

    /// Goes back to the default slice. A policy that the thread has chosen meanwhile stays.
    pub(super) fn clear_long_slice(self) -> io::Result<()> {
        let mut policy = self.attr.sched_policy;
        if policy == libc::SCHED_BATCH as u32 {
            policy = libc::SCHED_OTHER as u32;
        }
        self.write(policy, DEFAULT_SLICE_NS)
    }

    /// The call sets the nice value too, so the one that was read is passed back.
    fn write(self, policy: u32, slice_ns: u64) -> io::Result<()> {
        let attr = libc::sched_attr {
            size: ATTR_BYTES,
            sched_policy: policy,
            sched_runtime: slice_ns,
            ..self.attr
        };

        // SAFETY: the kernel reads `attr.size` bytes, which is the size of `attr`.
        let result =
            unsafe { libc::syscall(libc::SYS_sched_setattr, self.thread.0, &raw const attr, 0) };
        check(result)
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
