//! The real `plimsoll agent`, run as a child process over a scratch [`Tree`].
//!
//! The agent runs standalone: it reads its policy from a file and needs no API server.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::host::{free_loopback_address, sibling_binary};
use crate::http::{self, Response};
use crate::metrics::Metrics;
use crate::pod::Pod;
use crate::running::load_command;
use crate::tree::Tree;
use crate::wait::{wait_for, wait_until};

const POLICY_FILE: &str = "policy.yaml";
const STATE_DIR: &str = "state";
const LOG_FILE: &str = "agent.log";
/// The timeout for starting and for stopping, which is long enough for an emulated guest.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A running agent.
///
/// The process is killed when this is dropped, and gets SIGTERM if the thread that started it
/// ends first.
#[derive(Debug)]
pub struct Agent {
    child: Child,
    address: SocketAddr,
    /// The temporary folder that holds the policy, the state folder and the log.
    dir: TempDir,
}

impl Agent {
    /// Starts the `plimsoll` that was built beside this program, and waits until it is ready.
    pub fn start(tree: &Tree, policy: &str, extra_args: &[&str]) -> Result<Self> {
        Self::start_binary(&sibling_binary("plimsoll")?, tree, policy, extra_args)
    }

    /// Starts `binary` as the agent, and waits until it is ready.
    pub fn start_binary(
        binary: &Path,
        tree: &Tree,
        policy: &str,
        extra_args: &[&str],
    ) -> Result<Self> {
        let dir = TempDir::with_prefix("plimsoll-").context("cannot create a temporary folder")?;
        let state_dir = dir.path().join(STATE_DIR);
        fs::create_dir(&state_dir)
            .with_context(|| format!("cannot create {}", state_dir.display()))?;
        write_policy(dir.path(), policy)?;

        let log_path = dir.path().join(LOG_FILE);
        let log = File::create(&log_path)
            .with_context(|| format!("cannot create {}", log_path.display()))?;
        let address = free_loopback_address()?;

        // `tether` executes the agent in its own place, so the child's pid is the agent's.
        let child = load_command()?
            .args(["tether", "--"])
            .arg(binary)
            .args(["agent", "--standalone", "-f"])
            .arg(dir.path().join(POLICY_FILE))
            .args(["--kubepods", tree.name()])
            .args(["--listen", &address.to_string()])
            .arg("--state-dir")
            .arg(state_dir)
            .args(extra_args)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {}", binary.display()))?;
        let mut agent = Self {
            child,
            address,
            dir,
        };

        if let Err(error) = wait_until("the agent to be ready", TIMEOUT, || agent.is_ready()) {
            bail!("{error:#}; its log:\n{}", agent.log());
        }
        Ok(agent)
    }

    /// Asks `/readyz`. Fails if the agent has exited, since it will then never be ready.
    fn is_ready(&mut self) -> Result<bool> {
        if let Some(status) = self.child.try_wait()? {
            bail!("the agent ended with {status}");
        }

        let response = self.get("/readyz");
        Ok(response.is_ok_and(|response| response.status == 200))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the loopback address of the agent's HTTP server.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.path().join(STATE_DIR)
    }

    /// Returns all that the agent has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join(LOG_FILE))
            .unwrap_or_else(|error| format!("(cannot read {LOG_FILE}: {error})"))
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.request("GET", path)
    }

    /// Sends a request with no body. A response with an error status is still `Ok`.
    pub fn request(&self, method: &str, path: &str) -> Result<Response> {
        let url = format!("http://{}{path}", self.address);
        http::request(method, &url).with_context(|| format!("{method} {url} failed"))
    }

    /// Scrapes `/metrics`.
    pub fn metrics(&self) -> Result<Metrics> {
        let response = self.get("/metrics")?;
        ensure!(response.status == 200, "/metrics answered {response:?}");
        Metrics::parse(response.body)
    }

    /// Tells whether the agent loaded its eBPF programs. Without them it reads cgroup files.
    pub fn uses_ebpf(&self) -> Result<bool> {
        Ok(self.metrics()?.get("plimsoll_sensor_ebpf", &[]) == Some(1.0))
    }

    /// Traces a pod for `duration` with `plimsoll why`, run from the agent's own binary.
    pub fn why(&self, pod: &Pod, duration: Duration) -> Result<serde_json::Value> {
        let output = Command::new(format!("/proc/{}/exe", self.pid()))
            .args(["why", pod.uid(), "-o=json"])
            .arg(format!("--address={}", self.address))
            .arg(format!("--for={}ms", duration.as_millis()))
            .output()?;

        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{stderr}");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Replaces the policy file atomically, so that the agent never sees half of it.
    pub fn set_policy(&self, policy: &str) -> Result<()> {
        write_policy(self.dir.path(), policy)
    }

    /// Sends SIGTERM and waits for the agent to exit. The log stays readable.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        // Once the child has been reaped, its pid may belong to another process.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)
                .context("cannot signal the agent")?;
        }

        wait_for("the agent to exit on SIGTERM", TIMEOUT, || {
            Ok(self.child.try_wait()?)
        })
    }

    /// Stops the agent as [`Agent::stop`] does, and fails with its log unless it exits with 0.
    pub fn stop_cleanly(&mut self) -> Result<()> {
        let status = self.stop()?;
        ensure!(
            status.success(),
            "the agent ended with {status}; its log:\n{}",
            self.log()
        );
        Ok(())
    }

    /// Sends SIGKILL and waits, which leaves the cgroups as a crash would.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child
            .kill()
            .and_then(|()| self.child.wait())
            .context("cannot kill the agent")
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn write_policy(dir: &Path, policy: &str) -> Result<()> {
    let draft = dir.join("policy.draft");
    let path = dir.join(POLICY_FILE);

    fs::write(&draft, policy)
        .and_then(|()| fs::rename(&draft, &path))
        .with_context(|| format!("cannot write {}", path.display()))
}
