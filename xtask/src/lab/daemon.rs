//! Processes that outlive the command that started them.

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

/// A record of one process, which no later process with the same id can match.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Daemon {
    pub name: String,
    pub pid: i32,
    birth: String,
}

impl Daemon {
    /// Starts `command` in a process group of its own, with its output in `log`.
    pub(super) fn start(name: &str, command: &mut Command, log: &Path) -> Result<Self> {
        let output = files::create(log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let pid = i32::try_from(child.id())?;
        let birth = birth(pid);
        // A test that starts labs would otherwise collect zombies.
        thread::spawn(move || child.wait());
        let birth = birth.with_context(|| format!("{name} exited: see {}", log.display()))?;
        Ok(Self {
            name: name.to_owned(),
            pid,
            birth,
        })
    }

    pub(super) fn is_running(&self) -> bool {
        birth(self.pid).as_ref() == Some(&self.birth)
    }

    /// A process that has gone needs none.
    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid).filter(|_| self.is_running());
        match pid.map(|pid| kill_process(pid, signal)) {
            None | Some(Err(Errno::SRCH)) => Ok(()),
            Some(result) => result
                .with_context(|| format!("cannot signal {} (process {})", self.name, self.pid)),
        }
    }

    /// Kills the process and waits for it to go. The lab has no state worth a clean shutdown.
    pub(super) fn stop(&self) -> Result<()> {
        self.signal(Signal::KILL)?;
        wait_for(
            &format!("{} to exit", self.name),
            Duration::from_secs(60),
            || Ok((!self.is_running()).then_some(())),
        )
    }
}

/// The boot and the clock tick in which a live process started.
fn birth(pid: i32) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold anything. They begin with the third, the state.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, started) = (*fields.first()?, fields.get(19)?);
    (state != "Z").then(|| format!("{}/{started}", boot.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recorded_process_is_stopped() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("log");
        let daemon = Daemon::start("sleep", Command::new("sleep").arg("60"), &log).unwrap();

        let earlier_holder_of_the_id = Daemon {
            birth: "another-boot/1".into(),
            ..daemon.clone()
        };
        earlier_holder_of_the_id.stop().unwrap();
        assert!(daemon.is_running());

        daemon.stop().unwrap();
        assert!(!daemon.is_running());
    }
}
