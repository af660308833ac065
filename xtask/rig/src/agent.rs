//! The real agent, run standalone over a scratch tree.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::running::load_command;
use crate::{Metrics, Pod, Response, Tree, http, sibling_binary, wait_for};

const POLICY: &str = "policy.yaml";
const STATE: &str = "state";
const LOG: &str = "agent.log";
/// Long enough for an emulated guest.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A running agent. It is killed when this is dropped, and gets SIGTERM if the thread that
/// started it ends first.
#[derive(Debug)]
pub struct Agent {
    child: Child,
    address: SocketAddr,
    dir: TempDir,
}

impl Agent {
    /// Starts the `plimsoll` that was built beside this program, and waits until it is ready.
    pub fn start(tree: &Tree, policy: &str, extra_args: &[&str]) -> Result<Self> {
        Self::start_binary(&sibling_binary("plimsoll")?, tree, policy, extra_args)
    }

    /// Like [`Agent::start`], with a binary of the caller's choice.
    pub fn start_binary(
        binary: &Path,
        tree: &Tree,
        policy: &str,
        extra_args: &[&str],
    ) -> Result<Self> {
        let dir = TempDir::with_prefix("plimsoll-").context("cannot create a temporary folder")?;
        let state = dir.path().join(STATE);
        fs::create_dir(&state).with_context(|| format!("cannot create {}", state.display()))?;
        write_policy(dir.path(), policy)?;
        let log = dir.path().join(LOG);
        let log = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .context("cannot find a free port on loopback")?;
        let child = load_command()?
            .args(["tether", "--"])
            .arg(binary)
            .args(["agent", "--standalone", "-f"])
            .arg(dir.path().join(POLICY))
            .args([
                "--kubepods",
                tree.name(),
                "--listen",
                &address.to_string(),
                "--state-dir",
            ])
            .arg(state)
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
        match wait_for("the agent to be ready", TIMEOUT, || agent.ready()) {
            Ok(()) => Ok(agent),
            Err(error) => bail!("{error:#}; its log:\n{}", agent.log()),
        }
    }

    fn ready(&mut self) -> Result<Option<()>> {
        if let Some(status) = self.child.try_wait()? {
            bail!("the agent ended with {status}");
        }
        Ok(self
            .get("/readyz")
            .is_ok_and(|response| response.status == 200)
            .then_some(()))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs `plimsoll why` for a pod, with the agent's own binary.
    pub fn why(&self, pod: &Pod, span: Duration) -> Result<serde_json::Value> {
        let output = Command::new(format!("/proc/{}/exe", self.pid()))
            .args([
                "why",
                pod.uid(),
                "-o=json",
                &format!("--address={}", self.address),
            ])
            .arg(format!("--for={}ms", span.as_millis()))
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.path().join(STATE)
    }

    /// All that the agent has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join(LOG))
            .unwrap_or_else(|error| format!("(cannot read {LOG}: {error})"))
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.request("GET", path)
    }

    /// Sends a request with no body.
    pub fn request(&self, method: &str, path: &str) -> Result<Response> {
        http::request(self.address, method, path)
            .with_context(|| format!("{method} http://{}{path} failed", self.address))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let response = self.get("/metrics")?;
        ensure!(response.status == 200, "/metrics answered {response:?}");
        Ok(Metrics::new(response.body))
    }

    /// Replaces the policy file in one step, so that the agent never sees half of it.
    pub fn set_policy(&self, policy: &str) -> Result<()> {
        write_policy(self.dir.path(), policy)
    }

    /// Sends SIGTERM and waits. The log stays readable.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        // Once it has been waited for, its pid may be somebody else's.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)
                .context("cannot signal the agent")?;
        }
        wait_for("the agent to exit on SIGTERM", TIMEOUT, || {
            Ok(self.child.try_wait()?)
        })
    }

    /// Sends SIGKILL and waits, as a crash would leave things.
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
    let (draft, path) = (dir.join("policy.draft"), dir.join(POLICY));
    fs::write(&draft, policy)
        .and_then(|()| fs::rename(&draft, &path))
        .with_context(|| format!("cannot write {}", path.display()))
}
