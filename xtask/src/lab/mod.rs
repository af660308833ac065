//! The lab: a real Kubernetes cluster on this machine, for the tests and for trying Plimsoll out.
//!
//! The control plane runs as processes of the host. Each node is a QEMU virtual machine, called a
//! guest. All of it runs in one network namespace with no way out.
//!
//! The processes outlive the command that starts them. Later commands and tests find them through
//! the state file in the lab's folder, which is `target/lab` by default.
//!
//! [`Lab`] is the handle on all this. Its methods are grouped by subject in the modules below;
//! `startup` shows how the parts fit together.

mod api_server_only;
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
mod name;
mod network;
mod options;
mod qemu;
mod readiness;
mod ssh;
mod startup;
mod state;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::api_server_only::ready_node;
pub use self::guest::{Guest, NODE};
pub use self::initramfs::KUBELET_CONFIG;
pub(crate) use self::initramfs::write_cpio_archive;
pub(crate) use self::name::LAB_VARIABLE;
pub use self::network::GATEWAY;
pub use self::options::{Admission, Cgroup, Driver, Kernel, Kubernetes, LabOptions};
pub(crate) use self::qemu::CPU_MODEL;
pub(crate) use self::ssh::script_from_words;
use self::state::LabState;
use crate::files::workspace;
use crate::run::Run;

/// A handle on a lab. Dropping it leaves the lab running.
#[derive(Clone, Debug)]
pub struct Lab {
    /// The folder with the lab's state, keys and logs. The lab's processes run in it.
    dir: PathBuf,
    state: LabState,
    /// The node that [`Lab::exec`] and the other commands in a guest go to.
    selected_guest: Guest,
}

impl Lab {
    /// Returns a handle whose commands in a guest go to the first node.
    fn new(dir: PathBuf, state: LabState) -> Self {
        Self {
            dir,
            state,
            selected_guest: Guest::FIRST,
        }
    }

    /// Returns the options that the lab was started with.
    pub fn options(&self) -> LabOptions {
        self.state.options
    }

    /// Returns the lab's nodes in order. There are none in a lab that is only a control plane.
    pub fn guests(&self) -> impl Iterator<Item = Guest> + use<> {
        (0..self.options().nodes).map(Guest::new)
    }

    /// Returns a handle whose commands in a guest go to the node with this name.
    pub fn on(&self, node: &str) -> Result<Self> {
        let guest = self
            .guests()
            .find(|guest| guest.name() == node)
            .with_context(|| {
                format!("the lab has no node {node}: see `cargo xtask lab up --nodes`")
            })?;
        Ok(self.on_guest(guest))
    }

    fn on_guest(&self, guest: Guest) -> Self {
        Self {
            selected_guest: guest,
            ..self.clone()
        }
    }

    /// Returns the lab's folder, which is removed when the lab goes down.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns the path of a Kubernetes program, such as `kubectl`, at the lab's version.
    pub(crate) fn kubernetes_program(&self, name: &str) -> PathBuf {
        self.state.kubernetes_dir.join(name)
    }

    /// Returns the administrator's kubeconfig. The address in it can be reached only by a
    /// [`Lab::command`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("pki/admin.kubeconfig")
    }

    /// Returns the path at which to write a log that is to be saved with the lab's own.
    pub fn log_file(&self, name: &str) -> PathBuf {
        self.dir.join(format!("logs/{name}.log"))
    }

    /// Returns the path of the API server's audit log, which has a line of JSON for every write.
    pub fn audit_log(&self) -> PathBuf {
        self.log_file("audit")
    }

    /// Returns a command that runs on the host, inside the lab's network namespace, with
    /// `KUBECONFIG` set. The program `kubectl` means the lab's own, which matches its API server.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = if program.as_ref() == "kubectl" {
            self.command_in_namespace(self.kubernetes_program("kubectl"))
        } else {
            self.command_in_namespace(program)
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

    /// Applies the objects in `yaml`, and returns kubectl's standard output.
    pub fn apply(&self, yaml: &str) -> Result<String> {
        self.command("kubectl")
            .args(["apply", "-f", "-"])
            .read_with(yaml)
    }
}
