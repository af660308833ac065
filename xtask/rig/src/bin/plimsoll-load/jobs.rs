//! The jobs load: batch work that runs a shell command again and again.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};

use crate::worker;

/// Keeps `parallelism` copies of the command running, and returns the count of finished ones.
pub(crate) fn start(command: &str, parallelism: usize) -> Arc<AtomicU64> {
    let jobs_done = Arc::new(AtomicU64::new(0));

    for _ in 0..parallelism {
        let command = command.to_owned();
        let jobs_done = Arc::clone(&jobs_done);
        worker::spawn(move || run_repeatedly(&command, &jobs_done));
    }
    jobs_done
}

fn run_repeatedly(command: &str, jobs_done: &AtomicU64) -> Result<()> {
    loop {
        let status = Command::new("sh")
            .args(["-c", command])
            .stdin(Stdio::null())
            .status()?;
        ensure!(status.success(), "`{command}` ended with {status}");

        jobs_done.fetch_add(1, Ordering::Relaxed);
    }
}
