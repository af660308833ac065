//! The lab's network namespace, whose only link leads to the guest, and the addresses inside it.
//!
//! The guest's gateway is also the first service address, so pods reach the API server by their
//! in-cluster configuration with no kube-proxy.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use plimsoll_rig::wait_for;

use super::Lab;
use crate::run::Run;

/// The tap device that QEMU attaches to.
pub(super) const LINK: &str = "guest";
pub(super) const SERVICES: &str = "10.0.0.0/24";
/// The host, as the guest and its pods see it.
pub const GATEWAY: &str = "10.0.0.1";
pub(super) const NODE_ADDRESS: &str = "10.0.2.15";
pub(super) const PODS: &str = "10.0.3.0/24";

const HOLDER: &str = "namespace";

impl Lab {
    /// An idle process holds the namespace, so nothing of it can be left behind.
    pub(super) fn create_network(&mut self) -> Result<()> {
        self.start(HOLDER, Command::new("unshare").args(["--net", "sleep", "infinity"]))?;
        let (inside, outside) = (self.namespace()?, fs::read_link("/proc/self/ns/net")?);
        wait_for("the lab's network namespace", Duration::from_secs(60), || {
            Ok((fs::read_link(&inside)? != outside).then_some(()))
        })?;
        let setup = [
            "link set lo up".into(),
            format!("tuntap add {LINK} mode tap"),
            format!("address add {GATEWAY} peer {NODE_ADDRESS} dev {LINK}"),
            format!("link set {LINK} up"),
            format!("route add {PODS} via {NODE_ADDRESS}\n"),
        ]
        .join("\n");
        self.command("ip").args(["-batch", "-"]).read_with(&setup).map(drop)
    }

    /// A command that runs `program` in the namespace, or fails if the namespace is gone.
    pub(super) fn enter(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = self.namespace().unwrap_or_else(|_| "/the-lab-is-down".into());
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={namespace}")).arg("--").arg(program);
        command
    }

    pub(super) fn namespace(&self) -> Result<String> {
        match self.state.daemons.iter().find(|daemon| daemon.name == HOLDER) {
            Some(holder) if holder.is_running() => Ok(format!("/proc/{}/ns/net", holder.pid)),
            _ => bail!("the lab's processes are gone: run `cargo xtask lab up`"),
        }
    }
}
