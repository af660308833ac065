//! The lab's network namespace, whose only links lead to the guests, and the addresses inside it.
//!
//! The guests' gateway is also the first service address, so pods reach the API server by their
//! in-cluster configuration with no kube-proxy.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use plimsoll_rig::wait_for;

use super::Lab;
use crate::run::Run;

pub(super) const SERVICES: &str = "10.0.0.0/24";
const SERVICES_AND_PODS: &str = "10.0.0.0/16";
/// The host, as the guest and its pods see it.
pub const GATEWAY: &str = "10.0.0.1";

const HOLDER: &str = "namespace";

impl Lab {
    /// An idle process holds the namespace, so nothing of it can be left behind.
    pub(super) fn create_network(&mut self) -> Result<()> {
        self.start(
            HOLDER,
            Command::new("unshare").args(["--net", "sleep", "infinity"]),
        )?;
        let (inside, outside) = (self.namespace()?, fs::read_link("/proc/self/ns/net")?);
        wait_for(
            "the lab's network namespace",
            Duration::from_secs(60),
            || Ok((fs::read_link(&inside)? != outside).then_some(())),
        )?;
        let mut setup = String::from("link set lo up\n");
        if !self.options().has_guests() {
            // A process on the host can then listen at the address of any Service or pod.
            setup += &format!("route add local {SERVICES_AND_PODS} dev lo\n");
        }
        for guest in self.guests() {
            let (link, address, pods) = (guest.link(), guest.address(), guest.pods());
            setup += &format!(
                "tuntap add {link} mode tap\naddress add {GATEWAY} peer {address} dev {link}\n\
                 link set {link} up\nroute add {pods} via {address}\n"
            );
        }
        self.command("ip").args(["-batch", "-"]).read_with(&setup)?;
        // The setting is the namespace's own, and lets one node's pods reach another's.
        self.command("tee")
            .arg("/proc/sys/net/ipv4/ip_forward")
            .read_with("1")
            .map(drop)
    }

    /// A command that runs `program` in the namespace, or fails if the namespace is gone.
    pub(super) fn enter(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = self
            .namespace()
            .unwrap_or_else(|_| "/the-lab-is-down".into());
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={namespace}"))
            .arg("--")
            .arg(program);
        command
    }

    pub(super) fn namespace(&self) -> Result<String> {
        match self
            .state
            .daemons
            .iter()
            .find(|daemon| daemon.name == HOLDER)
        {
            Some(holder) if holder.is_running() => Ok(format!("/proc/{}/ns/net", holder.pid)),
            _ => bail!("the lab's processes are gone: run `cargo xtask lab up`"),
        }
    }
}
