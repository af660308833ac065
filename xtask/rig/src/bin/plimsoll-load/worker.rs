//! The threads on which a load does its work.

use std::{process, thread};

use anyhow::Result;

/// Starts a thread whose failure ends the whole process.
///
/// A load that went on with only some of its threads would spoil a measurement unnoticed.
pub(crate) fn spawn(job: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(|| {
        if let Err(error) = job() {
            eprintln!("plimsoll-load: {error:#}");
            process::exit(1);
        }
    });
}
