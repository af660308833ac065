//! A `plimsoll-load` process, and the conversation with it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::cgroup::Cgroup;
use crate::{Latency, Load, Report, sibling_binary};

/// A child that either its pod or its [`Running`] may end, whichever goes first.
#[derive(Clone, Debug)]
pub(crate) struct Process(Arc<Mutex<Child>>);

impl Process {
    /// Safe to repeat: a `Child` that has been waited for is never signalled again.
    pub(crate) fn end(&self) {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(None) = child.try_wait() {
            // With the jobs that it has started.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let _ = child.wait();
    }
}

/// A running load. It is killed when this is dropped, and ends by itself if this process dies.
#[derive(Debug)]
#[must_use = "dropping it ends the load"]
pub struct Running {
    pid: u32,
    process: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

/// `plimsoll-load`, in a process group of its own so that Ctrl-C reaches only its owner.
pub(crate) fn load_command() -> Result<Command> {
    let mut command = Command::new(sibling_binary("plimsoll-load")?);
    command.process_group(0);
    Ok(command)
}

impl Running {
    pub(crate) fn start(cgroup: &Cgroup, load: &Load) -> Result<Self> {
        let mut child = load_command()?
            .args(["run", &serde_json::to_string(load)?])
            .args(cgroup.dirs())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start plimsoll-load")?;
        let mut running = Self {
            pid: child.id(),
            input: child.stdin.take().context("the load has no input")?,
            output: BufReader::new(child.stdout.take().context("the load has no output")?),
            process: Process(Arc::new(Mutex::new(child))),
        };
        ensure!(
            matches!(running.report()?, Report::Ready),
            "{load:?} did not report ready"
        );
        Ok(running)
    }

    pub(crate) fn process(&self) -> Process {
        self.process.clone()
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How long its threads have waited for a CPU, by the kernel's own `schedstat`.
    pub fn waited(&self) -> Result<Duration> {
        let of_thread = |entry: std::io::Result<std::fs::DirEntry>| {
            let text = std::fs::read_to_string(entry?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(
                text.split(' ')
                    .nth(1)
                    .context("schedstat is cut short")?
                    .parse()?,
            ))
        };
        std::fs::read_dir(format!("/proc/{}/task", self.pid))?
            .map(of_thread)
            .sum()
    }

    /// Overrides a duty load's schedule. Returns the [`monotonic`](crate::monotonic) time of the change.
    pub fn set_cores(&mut self, cores: f64) -> Result<Duration> {
        match self.ask(&cores.to_string())? {
            Report::Switched(at) => Ok(at),
            other => bail!("only a duty load has a core count, and this one said {other:?}"),
        }
    }

    /// The round trips that a switch load has made so far, or the jobs that are done.
    pub fn round_trips(&mut self) -> Result<u64> {
        match self.ask("report")? {
            Report::RoundTrips(count) => Ok(count),
            other => bail!("only a switch load has round trips, and this one said {other:?}"),
        }
    }

    /// Waits for an online load to finish.
    pub fn latency(mut self) -> Result<Latency> {
        match self.ask("report")? {
            Report::Latency(latency) => Ok(latency),
            other => bail!("only an online load has a latency, and this one said {other:?}"),
        }
    }

    fn ask(&mut self, line: &str) -> Result<Report> {
        // A load that has ended takes no input, but may have left its report.
        let _ = self.input.write_all(format!("{line}\n").as_bytes());
        self.report()
    }

    fn report(&mut self) -> Result<Report> {
        let mut line = String::new();
        let length = self
            .output
            .read_line(&mut line)
            .context("cannot read from the load")?;
        ensure!(
            length > 0,
            "the load {} ended without an answer: see its stderr",
            self.pid
        );
        serde_json::from_str(&line).with_context(|| format!("the load printed {line:?}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.end();
    }
}
