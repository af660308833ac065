//! Loads that take as much of one resource as they can get.
//!
//! Each function is the body of a worker thread.

use std::hint::black_box;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plimsoll_rig::work;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::thread::gettid;

use crate::worker;

/// The size of the memory hog's buffer: larger than a core's share of the last-level cache, and
/// too small to cause memory pressure.
const BUFFER_BYTES: usize = 64 << 20;

const RUN_MICROS: Range<u64> = 2000..8000;
const SLEEP_MICROS: Range<u64> = 3000..9000;
const BRIEF_ROUNDS: u64 = 10_000;
const DORMANT_SLEEP: Duration = Duration::from_secs(30);

pub(crate) fn spin() -> Result<()> {
    loop {
        work::run(u64::MAX);
    }
}

/// Runs and sleeps in turn for a few milliseconds each, as a job that waits for I/O does. `work` is
/// called again and again while it runs.
pub(crate) fn run_and_sleep(seed: u64, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(seed);
    loop {
        let run_until = Instant::now() + Duration::from_micros(rng.random_range(RUN_MICROS));
        while Instant::now() < run_until {
            work()?;
        }
        thread::sleep(Duration::from_micros(rng.random_range(SLEEP_MICROS)));
    }
}

/// Does a few microseconds of work.
pub(crate) fn work_briefly() -> Result<()> {
    work::run(BRIEF_ROUNDS);
    Ok(())
}

pub(crate) fn stay_dormant() -> Result<()> {
    loop {
        thread::sleep(DORMANT_SLEEP);
    }
}

/// Spins on this thread, and on a second one whose id is the same modulo `stride`.
///
/// A thread's id cannot be chosen, so this starts and ends threads until one gets a suitable id.
pub(crate) fn spin_with_congruent_ids(stride: u32) -> Result<()> {
    let wanted_remainder = thread_id_modulo(stride);

    for _ in 0..2 * stride {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let is_congruent = thread_id_modulo(stride) == wanted_remainder;
            sender.send(is_congruent)?;
            if is_congruent { spin() } else { Ok(()) }
        });

        let has_partner = receiver.recv()?;
        if has_partner {
            return spin();
        }
    }

    // Every suitable id may be taken or reserved, so try again from a thread with another id.
    worker::spawn(move || spin_with_congruent_ids(stride));
    Ok(())
}

fn thread_id_modulo(stride: u32) -> Option<u32> {
    let thread_id = gettid().as_raw_nonzero().get().unsigned_abs();
    thread_id.checked_rem(stride)
}

/// Starts processes that exit at once, one after another.
pub(crate) fn spawn_processes() -> Result<()> {
    loop {
        // This link still works after a rebuild has replaced the binary.
        Command::new("/proc/self/exe")
            .arg("exit")
            .stdin(Stdio::null())
            .status()
            .context("cannot start a short-lived process")?;
    }
}

/// Uses up memory bandwidth, by rewriting a large buffer again and again.
pub(crate) fn stream_memory() -> Result<()> {
    let mut buffer = vec![1_u64; BUFFER_BYTES / size_of::<u64>()];

    loop {
        for word in black_box(&mut buffer) {
            *word = word.wrapping_add(1);
        }
    }
}
