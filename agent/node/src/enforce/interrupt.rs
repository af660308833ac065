//! A timer that interrupts the calling thread's system calls, to put a time limit on a write.
//!
//! A write to a cgroup's memory limit reclaims memory before it returns. Only recent kernels
//! honour `O_NONBLOCK` for it, and only on cgroup v2. Elsewhere only a signal cuts it short.

#![expect(
    unsafe_code,
    reason = "rustix wraps neither signal handlers nor POSIX timers"
)]

use std::{io, mem, ptr, time::Duration};

/// Nothing else in the agent uses this signal, and its default action is harmless.
const SIGNAL: libc::c_int = libc::SIGURG;

/// Signals the thread that started it, again and again, until it is dropped.
///
/// The signal repeats because one that arrives between two system calls interrupts neither.
pub(super) struct InterruptTimer(libc::timer_t);

impl InterruptTimer {
    pub(super) fn start(period: Duration) -> io::Result<Self> {
        install_handler()?;

        // SAFETY: the structure consists of integers and raw pointers, for which zero is valid.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
        event.sigev_signo = SIGNAL;

        let mut id: libc::timer_t = ptr::null_mut();
        // SAFETY: both pointers are to local variables of the types that the call expects.
        check(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut id) })?;
        let timer = Self(id);

        let interval = libc::timespec {
            tv_sec: period.as_secs().try_into().map_err(io::Error::other)?,
            tv_nsec: period.subsec_nanos().into(),
        };
        let schedule = libc::itimerspec {
            it_value: interval,
            it_interval: interval,
        };
        // SAFETY: the timer exists, `schedule` outlives the call, and the last pointer may be null.
        check(unsafe { libc::timer_settime(timer.0, 0, &raw const schedule, ptr::null_mut()) })?;
        Ok(timer)
    }
}

impl Drop for InterruptTimer {
    fn drop(&mut self) {
        // SAFETY: the timer was created by `start`, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// The kernel discards a signal that has no handler, so it would interrupt nothing.
fn install_handler() -> io::Result<()> {
    extern "C" fn do_nothing(_signal: libc::c_int) {}

    let handler: extern "C" fn(libc::c_int) = do_nothing;
    // SAFETY: the handler touches no state, so it may run at any point of any thread.
    let previous = unsafe { libc::signal(SIGNAL, handler as libc::sighandler_t) };
    if previous == libc::SIG_ERR {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::{
        event::{Timespec, poll},
        io::Errno,
    };

    use super::*;

    /// Waits for nothing, in a system call that the kernel never restarts.
    fn wait(duration: Duration) -> Result<usize, Errno> {
        poll(&mut [], Some(&Timespec::try_from(duration).unwrap()))
    }

    #[test]
    fn each_call_is_interrupted_until_the_timer_is_dropped() {
        let timer = InterruptTimer::start(Duration::from_millis(1)).unwrap();
        assert_eq!(wait(Duration::from_secs(10)), Err(Errno::INTR));
        assert_eq!(wait(Duration::from_secs(10)), Err(Errno::INTR));

        drop(timer);

        assert_eq!(wait(Duration::from_millis(20)), Ok(0));
    }
}
