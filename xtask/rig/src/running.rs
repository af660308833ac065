//! The rig's handle to a `plimsoll-load` process.
//!
//! The rig writes each request as a line to the process's standard input, and reads one
//! [`Report`] from its standard output.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::cgroup::Cgroup;
use crate::host::sibling_binary;
use crate::load::{Latency, Load, Report};

/// Returns the command `plimsoll-load`, in a process group of its own so that Ctrl-C reaches only
/// the program that started it.
pub(crate) fn load_command() -> Result<Command> {
    let mut command = Command::new(sibling_binary("plimsoll-load")?);
    command.process_group(0);
    Ok(command)
}

/// A child process that is shared by its pod and its [`RunningLoad`]. Whichever of them goes
/// first kills it.
#[derive(Clone, Debug)]
pub(crate) struct SharedChild(Arc<Mutex<Child>>);

impl SharedChild {
    /// Kills and reaps the process. This is safe to repeat: a reaped child is never signalled.
    pub(crate) fn kill(&self) {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);

        let is_running = matches!(child.try_wait(), Ok(None));
        if is_running {
            // Signal the whole group, which has the jobs that the load started.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let _ = child.wait();
    }
}

/// A running load. It is killed when this is dropped, and exits by itself if this process dies.
#[derive(Debug)]
#[must_use = "dropping it ends the load"]
pub struct RunningLoad {
    pid: u32,
    child: SharedChild,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

impl RunningLoad {
    /// Starts a load, and waits until it has joined `cgroup`.
    pub(crate) fn start(cgroup: &Cgroup, load: &Load) -> Result<Self> {
        let mut child = load_command()?
            .args(["run", &serde_json::to_string(load)?])
            .args(cgroup.dirs())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start plimsoll-load")?;

        let stdin = child.stdin.take().context("the load has no input")?;
        let stdout = child.stdout.take().context("the load has no output")?;
        let mut running = Self {
            pid: child.id(),
            child: SharedChild(Arc::new(Mutex::new(child))),
            stdin,
            stdout: BufReader::new(stdout),
        };

        let first_report = running.read_report()?;
        ensure!(
            matches!(first_report, Report::Ready),
            "{load:?} did not report ready"
        );
        Ok(running)
    }

    pub(crate) fn child(&self) -> SharedChild {
        self.child.clone()
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns how long the load's threads have waited for a CPU, by the kernel's `schedstat`.
    pub fn run_queue_delay(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;

        for thread in fs::read_dir(format!("/proc/{}/task", self.pid))? {
            // The fields are the time on a CPU, the time on a run queue, and the timeslices.
            let schedstat = fs::read_to_string(thread?.path().join("schedstat"))?;
            let delay_nanos = schedstat
                .split(' ')
                .nth(1)
                .context("schedstat is cut short")?;
            total += Duration::from_nanos(delay_nanos.parse()?);
        }
        Ok(total)
    }

    /// Overrides a duty load's schedule, and returns the time of the change on the clock of
    /// [`monotonic_now`](crate::monotonic_now).
    pub fn set_cores(&mut self, cores: f64) -> Result<Duration> {
        match self.request(&cores.to_string())? {
            Report::CoresChangedAt(time) => Ok(time),
            other => bail!("only a duty load has a core count, and this one said {other:?}"),
        }
    }

    /// Returns how many round trips a switch load, or jobs a jobs load, has completed so far.
    pub fn completed(&mut self) -> Result<u64> {
        match self.request("report")? {
            Report::Completed(count) => Ok(count),
            other => bail!("only a switch load has round trips, and this one said {other:?}"),
        }
    }

    /// Waits for an online load or a client to finish, and returns its response times.
    pub fn wait_for_latency(mut self) -> Result<Latency> {
        match self.request("report")? {
            Report::Latency(latency) => Ok(latency),
            other => bail!("only an online load has a latency, and this one said {other:?}"),
        }
    }

    /// Waits for a wake-ups load to finish, and returns how many did not preempt the neighbour.
    pub fn wait_for_missed_preemptions(mut self) -> Result<u32> {
        match self.read_report()? {
            Report::MissedPreemptions(count) => Ok(count),
            other => bail!("only a wake-ups load counts preemptions, and this one said {other:?}"),
        }
    }

    fn request(&mut self, line: &str) -> Result<Report> {
        // The write fails if the load has exited, but its last report may still be in the pipe.
        let _ = self.stdin.write_all(format!("{line}\n").as_bytes());
        self.read_report()
    }

    fn read_report(&mut self) -> Result<Report> {
        let mut line = String::new();
        self.stdout
            .read_line(&mut line)
            .context("cannot read from the load")?;
        ensure!(
            !line.is_empty(),
            "the load {} ended without an answer: see its stderr",
            self.pid
        );

        serde_json::from_str(&line).with_context(|| format!("the load printed {line:?}"))
    }
}

impl Drop for RunningLoad {
    fn drop(&mut self) {
        self.child.kill();
    }
}
