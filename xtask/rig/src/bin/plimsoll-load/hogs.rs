//! Loads that take all they can get.

use std::hint::black_box;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use plimsoll_rig::work;

/// Larger than a core's share of the last-level cache, and too small to cause memory pressure.
const BUFFER_BYTES: usize = 64 << 20;

pub fn spin() -> Result<()> {
    loop {
        work::run(u64::MAX);
    }
}

pub fn spawn() -> Result<()> {
    loop {
        // This link still works after a rebuild has replaced the binary.
        let status = Command::new("/proc/self/exe").arg("exit").stdin(Stdio::null()).status();
        status.context("cannot start a short-lived process")?;
    }
}

pub fn stream_memory() -> Result<()> {
    let mut buffer = vec![1_u64; BUFFER_BYTES / size_of::<u64>()];
    loop {
        for word in black_box(&mut buffer) {
            *word = word.wrapping_add(1);
        }
    }
}
