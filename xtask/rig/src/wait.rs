//! Polling, so that nothing depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const POLL: Duration = Duration::from_millis(20);

/// Calls `probe` until it gives a value. An error from it ends the wait at once.
pub fn wait_for<T>(
    what: &str,
    timeout: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().with_context(|| format!("while waiting for {what}"))? {
            return Ok(value);
        }
        ensure!(
            start.elapsed() < timeout,
            "waited {timeout:?} in vain for {what}"
        );
        thread::sleep(POLL);
    }
}
