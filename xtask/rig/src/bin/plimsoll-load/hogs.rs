//! Loads that take all they can get.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use plimsoll_rig::work;
use rustix::thread::gettid;

/// Larger than a core's share of the last-level cache, and too small to cause memory pressure.
const BUFFER_BYTES: usize = 64 << 20;

pub(crate) fn spin() -> Result<()> {
    loop {
        work::run(u64::MAX);
    }
}

/// Starts and ends threads until one gets a suitable id, and then spins beside that one.
pub(crate) fn spin_with_congruent_ids(stride: u32) -> Result<()> {
    let remainder = move || {
        gettid()
            .as_raw_nonzero()
            .get()
            .unsigned_abs()
            .checked_rem(stride)
    };
    let wanted = remainder();
    for _ in 0..2 * stride {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let is_congruent = remainder() == wanted;
            sender.send(is_congruent)?;
            if is_congruent { spin() } else { Ok(()) }
        });
        if receiver.recv()? {
            return spin();
        }
    }
    // Every suitable id may be taken or reserved, so a thread with another id starts again.
    crate::background(move || spin_with_congruent_ids(stride));
    Ok(())
}

pub(crate) fn spawn() -> Result<()> {
    loop {
        // This link still works after a rebuild has replaced the binary.
        let status = Command::new("/proc/self/exe")
            .arg("exit")
            .stdin(Stdio::null())
            .status();
        status.context("cannot start a short-lived process")?;
    }
}

pub(crate) fn stream_memory() -> Result<()> {
    let mut buffer = vec![1_u64; BUFFER_BYTES / size_of::<u64>()];
    loop {
        for word in black_box(&mut buffer) {
            *word = word.wrapping_add(1);
        }
    }
}
