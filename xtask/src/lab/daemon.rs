//! Background processes that outlive the command that started them, such as etcd and QEMU.
//!
//! A later command finds such a process by its record in the lab's state file. By then the kernel
//! may have given the process id to another process, so the record also has the start time.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use plimsoll_rig::wait_for;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::files;

const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

// The places of `state` and `starttime` in `/proc/PID/stat`, among the fields that follow the
// command's name. proc(5) numbers them 3 and 22.
const STATE_FIELD: usize = 0;
const START_TIME_FIELD: usize = 19;

/// The record of one background process.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Daemon {
    pub name: String,
    pub pid: i32,
    /// The result of [`start_time`], which no later process with the same id can match.
    #[serde(rename = "birth")]
    start_time: String,
}

impl Daemon {
    /// Starts `command` in a process group of its own, with both output streams in `log_path`.
    pub(super) fn start(name: &str, command: &mut Command, log_path: &Path) -> Result<Self> {
        let log = files::create(log_path)?;
        let mut child = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;

        let pid = i32::try_from(child.id())?;
        let start_time = start_time(pid);
        // Unless the child is reaped, a test that starts labs collects zombies.
        thread::spawn(move || child.wait());

        let start_time =
            start_time.with_context(|| format!("{name} exited: see {}", log_path.display()))?;
        Ok(Self {
            name: name.to_owned(),
            pid,
            start_time,
        })
    }

    pub(super) fn is_running(&self) -> bool {
        start_time(self.pid).is_some_and(|time| time == self.start_time)
    }

    /// Sends `signal` to the process. Nothing is sent if the process has exited.
    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        let Some(pid) = Pid::from_raw(self.pid) else {
            return Ok(());
        };
        if !self.is_running() {
            return Ok(());
        }

        match kill_process(pid, signal) {
            // The process exited after the check above.
            Err(Errno::SRCH) => Ok(()),
            result => result
                .with_context(|| format!("cannot signal {} (process {})", self.name, self.pid)),
        }
    }

    /// Kills the process and waits for it to exit. The lab has no state worth a clean shutdown.
    pub(super) fn stop(&self) -> Result<()> {
        self.signal(Signal::KILL)?;

        wait_for(&format!("{} to exit", self.name), EXIT_TIMEOUT, || {
            Ok(if self.is_running() { None } else { Some(()) })
        })
    }
}

/// Returns `BOOT_ID/TICK`: the boot and the clock tick in which a process started. Returns `None`
/// if the process is gone or is a zombie.
fn start_time(pid: i32) -> Option<String> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;

    // The command's name is in parentheses and may hold any character, so its end is sought from
    // the right.
    let (_pid_and_name, after_name) = stat.rsplit_once(") ")?;
    let fields: Vec<_> = after_name.split(' ').collect();

    let is_zombie = *fields.get(STATE_FIELD)? == "Z";
    if is_zombie {
        return None;
    }
    let tick = fields.get(START_TIME_FIELD)?;
    Some(format!("{}/{tick}", boot_id.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recorded_process_is_stopped() {
        let dir = tempfile::tempdir().unwrap();
        let log_path = dir.path().join("log");
        let daemon = Daemon::start("sleep", Command::new("sleep").arg("60"), &log_path).unwrap();
        let earlier_process_with_same_id = Daemon {
            start_time: "another-boot/1".into(),
            ..daemon.clone()
        };

        earlier_process_with_same_id.stop().unwrap();
        assert!(daemon.is_running());

        daemon.stop().unwrap();
        assert!(!daemon.is_running());
    }
}
