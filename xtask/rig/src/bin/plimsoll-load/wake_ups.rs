//! The wake-ups load, which counts how often an online thread that wakes fails to preempt a
//! best-effort one.
//!
//! Both share one CPU. The best-effort thread, the *waker*, signals an eventfd on which the online
//! thread sleeps. If the signal is still unread when that system call returns, the waker was not
//! preempted. That needs no clock, so it also holds under emulation.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_rig::{Report, work};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::{hogs, worker};

/// The online thread also has work of its own this often, so that it sometimes runs alone.
const OWN_WORK_INTERVAL: Duration = Duration::from_millis(2);
/// The waker does the work of so many requests between two signals.
const REQUESTS_BETWEEN_SIGNALS: u64 = 3;

/// Starts the waker in its cgroups, and serves its signals until it has finished.
pub(crate) fn serve(waker_cgroups: &[PathBuf], warm_up: Duration, count: u32) -> Result<()> {
    let rounds = work::rounds_per_request();
    let signals = eventfd(0, EventfdFlags::CLOEXEC)?;
    let mut waker = Command::new("/proc/self/exe")
        .arg("waker")
        .args([
            warm_up.as_millis().to_string(),
            count.to_string(),
            rounds.to_string(),
        ])
        .args(waker_cgroups)
        .stdin(signals.try_clone()?)
        .spawn()?;

    while waker.try_wait()?.is_none() {
        if is_signalled(&signals, OWN_WORK_INTERVAL)? {
            rustix::io::read(&signals, &mut [0; size_of::<u64>()])?;
        }
        work::run(rounds);
    }
    Ok(())
}

/// Runs the waker, whose standard input is the eventfd. It reports its count, and exits.
pub(crate) fn wake(warm_up: Duration, count: u32, rounds_per_request: u64) -> Result<()> {
    let signals = io::stdin();
    let count_from = Instant::now() + warm_up;
    let mut sent = 0;
    let mut missed = 0;

    hogs::run_and_sleep(0, || {
        work::run(REQUESTS_BETWEEN_SIGNALS * rounds_per_request);

        // An online thread that still waits for the CPU cannot be woken again.
        if is_signalled(&signals, Duration::ZERO)? {
            return Ok(());
        }
        rustix::io::write(&signals, &1_u64.to_ne_bytes())?;
        let is_unread = is_signalled(&signals, Duration::ZERO)?;

        if Instant::now() >= count_from {
            sent += 1;
            missed += u32::from(is_unread);
        }
        if sent == count {
            worker::print_report(Report::MissedPreemptions(missed))?;
            process::exit(0);
        }
        Ok(())
    })
}

fn is_signalled(signals: &impl AsFd, timeout: Duration) -> Result<bool> {
    let mut watched = [PollFd::new(signals, PollFlags::IN)];
    let ready = poll(&mut watched, Some(&Timespec::try_from(timeout)?))?;
    Ok(ready > 0)
}
