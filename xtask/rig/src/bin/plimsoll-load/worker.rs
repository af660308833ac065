//! The threads on which a load does its work, and the reports that they print.

use std::io::{self, Write};
use std::{process, thread};

use anyhow::Result;
use plimsoll_rig::Report;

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

pub(crate) fn print_report(report: Report) -> Result<()> {
    let json = serde_json::to_string(&report)?;
    writeln!(io::stdout(), "{json}")?;
    Ok(())
}
