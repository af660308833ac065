//! A real cluster: a control plane on the host, and each node in a virtual machine.
//!
//! Every process runs in one network namespace with no way out. They outlive the command
//! that starts them, and later commands and tests find them by the record in `target/lab`.

mod cli;
mod control_plane;
mod credentials;
mod daemon;
mod disk;
mod guest;
mod initramfs;
mod install;
mod kernel;
mod lifecycle;
mod logs;
mod machine;
mod network;
mod options;
mod scale;
mod shell;
mod state;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::files::workspace;
use crate::run::Run;
pub use cli::Action;
pub use guest::Guest;
pub(crate) use lifecycle::LAB_VARIABLE;
pub use network::GATEWAY;
pub use options::{Admission, Cgroup, Driver, Kernel, Kubernetes, Options};

/// The name of the first node.
pub const NODE: &str = "lab-node";
/// Kubelet's configuration in the guest. `systemctl restart kubelet` applies a change.
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet.yaml";

/// A handle on the lab. Dropping it leaves the lab running.
#[derive(Clone, Debug)]
pub struct Lab {
    dir: PathBuf,
    state: state::State,
    /// The node that commands in the guest go to.
    guest: Guest,
}

impl Lab {
    /// What the lab was started with.
    pub fn options(&self) -> Options {
        self.state.options
    }

    pub fn guests(&self) -> impl Iterator<Item = Guest> + use<> {
        (0..self.options().nodes).map(Guest)
    }

    /// A handle whose commands in the guest go to this node.
    pub fn on(&self, node: &str) -> Result<Self> {
        let missing = || format!("the lab has no node {node}: see `cargo xtask lab up --nodes`");
        let guest = self
            .guests()
            .find(|guest| guest.name() == node)
            .with_context(missing)?;
        Ok(Self {
            guest,
            ..self.clone()
        })
    }

    /// The administrator's kubeconfig, which works only for a [`Lab::command`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("pki/admin.kubeconfig")
    }

    /// Where to write a log that is to be saved with the lab's own.
    pub fn log_file(&self, name: &str) -> PathBuf {
        self.dir.join(format!("logs/{name}.log"))
    }

    /// The API server's record of every write, one JSON object a line.
    pub fn audit_log(&self) -> PathBuf {
        self.log_file("audit")
    }

    /// A command on the host, inside the lab's network namespace, with `KUBECONFIG` set.
    /// `kubectl` means the lab's own, which matches its API server.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match program.as_ref() {
            name if name == "kubectl" => self.enter(self.state.kubernetes.join(name)),
            name => self.enter(name),
        };
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.dir.join("kubectl-cache"))
            .env("HELM_CACHE_HOME", self.dir.join("helm-cache"))
            .env("KUBERC", "off");
        command
    }

    /// Runs kubectl at the root of the checkout, and returns its standard output.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.command("kubectl")
            .args(args)
            .current_dir(workspace())
            .read()
    }

    /// Applies the objects in `yaml`, and returns what kubectl says about them.
    pub fn apply(&self, yaml: &str) -> Result<String> {
        self.command("kubectl")
            .args(["apply", "-f", "-"])
            .read_with(yaml)
    }
}
