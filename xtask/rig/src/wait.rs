//! Polling with a timeout, so that nothing depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `probe` until it returns a value. An error from it ends the wait at once.
///
/// `what` completes "waiting for ..." in the error messages.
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
        thread::sleep(POLL_INTERVAL);
    }
}

/// Calls `condition` until it holds. Errors and the timeout are treated as in [`wait_for`].
pub fn wait_until(
    what: &str,
    timeout: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    wait_for(what, timeout, || {
        if condition()? { Ok(Some(())) } else { Ok(None) }
    })
}
