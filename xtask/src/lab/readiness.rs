//! Waits for a part of the lab to become ready.
//!
//! The timeout has to be long, so the wait also ends as soon as a process of the lab has exited or
//! a guest has crashed.

use std::time::{Duration, Instant};
use std::{error, fmt, thread};

use anyhow::{Result, bail, ensure};

use super::Lab;

/// The timeout is generous because the guest may be emulated on a busy host.
const READY_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The error that a guest's kernel has crashed. Starting the lab again usually helps.
#[derive(Debug)]
pub(super) struct GuestKernelPanic;

impl fmt::Display for GuestKernelPanic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the guest's kernel has panicked: see console.log")
    }
}

impl error::Error for GuestKernelPanic {}

impl Lab {
    /// Repeats a kubectl command until it succeeds. `awaited` names, for the error, what the
    /// command waits for.
    pub(super) fn wait_for_kubectl(&self, awaited: &str, args: &[&str]) -> Result<()> {
        let started_at = Instant::now();
        while let Err(error) = self.kubectl(args) {
            self.check_alive()?;
            ensure!(
                started_at.elapsed() < READY_TIMEOUT,
                "waited {READY_TIMEOUT:?} for {awaited}: {error:#}"
            );
            thread::sleep(RETRY_INTERVAL);
        }
        Ok(())
    }

    fn check_alive(&self) -> Result<()> {
        for daemon in &self.state.daemons {
            let name = &daemon.name;
            ensure!(daemon.is_running(), "{name} has exited: see {name}.log");
        }
        if self.any_guest_has_panicked() {
            bail!(GuestKernelPanic);
        }
        Ok(())
    }
}
